// The table of nodes, and what follows from those that are down.
import type { VNode } from "preact"
import { bytes, count, duration } from "../format"
import type { ClusterNode } from "../types"
import { Alert, Gauge, State } from "./layout"
import type { Column } from "./table"

function usage(used: number | undefined, limit: number | undefined, text: string): VNode {
  return (
    <span class="whole">
      {used !== undefined && limit !== undefined && <Gauge percent={(100 * used) / limit} />} {text}
    </span>
  )
}

function stateOf(node: ClusterNode): string {
  if (!node.running) return "down"
  if (node.uptime === undefined) return "not answering"
  if (node.mem_alarm || node.disk_free_alarm) return "alarm"
  return node.being_drained ? "maintenance" : "running"
}

export const nodeColumns: Column<ClusterNode>[] = [
  { title: "Node", cell: (node) => node.name },
  { title: "State", cell: (node) => <State of={stateOf(node)} /> },
  { title: "Memory", minor: true, cell: (node) => usage(node.mem_used, node.mem_limit, bytes(node.mem_used)) },
  { title: "Open files", minor: true, cell: (node) => usage(node.fd_used, node.fd_total, count(node.fd_used)) },
  { title: "Free disk", number: true, minor: true, cell: (node) => bytes(node.disk_free) },
  { title: "Up for", number: true, minor: true, cell: (node) => duration(node.uptime && node.uptime / 1000) },
]

export function Outage({ nodes }: { nodes: ClusterNode[] }): VNode | null {
  const down = nodes.filter((node) => !node.running).map((node) => node.name)
  const spares = nodes.length - down.length - Math.floor(nodes.length / 2) - 1
  if (down.length === 0) return null
  return (
    <Alert>
      {down.join(", ")} {down.length === 1 ? "is" : "are"} down.{" "}
      {spares === 0 && "One more failure loses the majority."}
      {spares < 0 && "The majority is lost: nothing can be declared or changed, and replicated queues are unavailable."}
    </Alert>
  )
}
