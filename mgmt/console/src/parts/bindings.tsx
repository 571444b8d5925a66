// Adding and removing bindings.
import type { VNode } from "preact"
import { call, get, path, request } from "../api"
import { showTable } from "../format"
import type { Binding, Exchange } from "../types"
import { Action } from "./dialog"
import { Choice, Field, type Values } from "./form"
import { Alert, ExchangeLink, QueueLink } from "./layout"
import { readTable, TableField } from "./table_field"

type Ends = Pick<Binding, "vhost" | "source" | "destination" | "destination_type">

const routeOf = ({ vhost, source, destination, destination_type: type }: Ends): string =>
  path`bindings/${vhost}/e/${source}/${type.charAt(0)}/${destination}`

export const keyOf = (binding: Pick<Binding, "routing_key" | "arguments">): string =>
  [binding.routing_key, showTable(binding.arguments)].filter(Boolean).join(", ") || "(no key)"

export const isPartition = (binding: Binding): boolean => "x-stream-partition-order" in binding.arguments

export const isSuperStream = (exchange: Exchange): boolean => exchange.arguments["x-super-stream"] === true

export const Destination = ({ vhost, destination: name, destination_type: type }: Omit<Ends, "source">): VNode =>
  type === "queue" ? <QueueLink vhost={vhost} name={name} /> : <ExchangeLink vhost={vhost} name={name} />

export const PartitionWarning = ({ source, destination }: Binding): VNode => (
  <Alert>
    {destination} is a partition of the super stream {source}. Without it, keys go to other partitions or to none, which
    breaks their order, and the super stream's consumers no longer read it.
  </Alert>
)

export function Unbind({ binding }: { binding: Binding }): VNode {
  const run = (): Promise<string> =>
    call("DELETE", routeOf(binding) + path`/${binding.properties_key}`).then(() => "Removed the binding.")
  return (
    <Action label="Unbind" title="Remove this binding?" danger run={run}>
      <p>
        {binding.destination} will no longer get <code>{keyOf(binding)}</code> from {binding.source}.
      </p>
      {isPartition(binding) && <PartitionWarning {...binding} />}
    </Action>
  )
}

export function Bind({ exchange }: { exchange: Exchange }): VNode {
  const byHeaders = (exchange.arguments["x-delayed-type"] ?? exchange.type) === "headers"
  async function run(value: Values): Promise<string> {
    const route = routeOf({
      vhost: exchange.vhost,
      source: exchange.name,
      destination: value("destination"),
      destination_type: value("type") as Ends["destination_type"],
    })
    const before = await get<Binding[]>(route)
    const body = { routing_key: value("key"), arguments: readTable(value, "arguments") }
    // The broker answers alike for a binding that exists, but its location tells which one it is.
    const key = decodeURIComponent((await request("POST", route, body)).headers.get("Location")?.split("/").pop() ?? "")
    if (before.some((binding) => binding.properties_key === key)) throw new Error("That binding exists already.")
    return "Added the binding."
  }
  return (
    <Action label="Bind" title={`Bind to ${exchange.name}`} run={run}>
      <Field name="destination" label="Destination" required />
      <Choice name="type" label="Which is a" options={["queue", "exchange"]} />
      {!byHeaders && <Field name="key" label="Binding key" />}
      {byHeaders && <TableField name="arguments" label="Headers to match" value={{ "x-match": "all" }} />}
      {isSuperStream(exchange) && <TableField name="arguments" label="Arguments" />}
    </Action>
  )
}
