// Choosing a vhost: for a new object, and as the filter of a list.
import type { VNode } from "preact"
import { parameter, useParameter } from "../address"
import { path } from "../api"
import { useApi } from "../state"
import { Choice } from "./form"

export function useVhostNames(): string[] {
  return useApi<{ name: string }[]>("vhosts?columns=name", 30_000).data?.map(({ name }) => name) ?? []
}

export function VhostChoice(): VNode {
  return <Choice name="vhost" label="Virtual host" options={useVhostNames()} value={parameter("vhost")} required />
}

interface VhostFilter {
  /** The chosen vhost as a further part of a path, or nothing. */
  suffix: string
  filter: VNode
}

export function useVhostFilter(): VhostFilter {
  const [vhost, setVhost] = useParameter("vhost")
  // A link may name a vhost that has gone, and the filter must still show what it is set to.
  const options = [...new Set([...useVhostNames(), vhost])].filter(Boolean)
  return {
    suffix: vhost && path`/${vhost}`,
    filter: (
      <span class="filter">
        <Choice name="filter" label="In" none="All virtual hosts" options={options} value={vhost} onChange={setVhost} />
      </span>
    ),
  }
}
