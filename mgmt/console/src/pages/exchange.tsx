// One exchange.
import type { VNode } from "preact"
import { call, exchangeRoute, path } from "../api"
import { count, counted, rate, showTable, visible } from "../format"
import { Bind, Destination, isSuperStream, keyOf, Unbind } from "../parts/bindings"
import { Action } from "../parts/dialog"
import { Alert, Await, Figures, Heading, PolicyLink } from "../parts/layout"
import { Publish } from "../parts/publish"
import { Routing } from "../parts/routing"
import { type Column, List } from "../parts/table"
import { useApi } from "../state"
import type { Binding, Exchange, Named } from "../types"

const bindingColumns: Column<Binding>[] = [
  { title: "To", sort: "destination", cell: (binding) => <Destination {...binding} /> },
  { title: "Kind", minor: true, cell: (binding) => binding.destination_type },
  { title: "Key", sort: "routing_key", cell: (binding) => <code>{keyOf(binding)}</code> },
  { title: "", number: true, cell: (binding) => binding.source && <Unbind binding={binding} /> },
]

const delays = (exchange: Exchange): boolean => exchange.type === "x-delayed-message"

const SuperStreamLink = ({ vhost, name }: Named): VNode => (
  <a href={path`#/super-streams/${vhost}/${name}`}>super stream</a>
)

function Delete({ exchange }: { exchange: Exchange }): VNode {
  async function run(): Promise<string> {
    await call("DELETE", exchangeRoute(exchange))
    location.hash = "#/exchanges"
    return `Deleted ${exchange.name}.`
  }
  const delayed = counted(exchange.stale ? undefined : exchange.messages_delayed, "delayed message")
  return (
    <Action label="Delete" title={`Delete ${exchange.name}?`} danger run={run}>
      <p>This removes it for good, with its bindings{delays(exchange) && ` and ${delayed}`}.</p>
      {isSuperStream(exchange) && (
        <Alert>
          This breaks up a <SuperStreamLink {...exchange} />, and leaves its partitions behind as plain streams.
        </Alert>
      )}
    </Action>
  )
}

const Actions = ({ exchange }: { exchange: Exchange }): VNode => (
  <>
    {!exchange.internal && <Publish exchange={exchange} />}
    {exchange.name && <Bind exchange={exchange} />}
    {exchange.name && !exchange.name.startsWith("amq.") && <Delete exchange={exchange} />}
  </>
)

const aboutOf = (exchange: Exchange): VNode => (
  <>
    {exchange.type} exchange{" "}
    {isSuperStream(exchange) && (
      <>
        of a <SuperStreamLink {...exchange} />
      </>
    )}{" "}
    in {visible(exchange.vhost)}, with{" "}
    {exchange.policy ? (
      <>
        the policy <PolicyLink name={exchange.policy} />
      </>
    ) : (
      "no policy"
    )}{" "}
    <code>{showTable(exchange.arguments)}</code>
  </>
)

export function ExchangePage(named: Named): VNode {
  const loaded = useApi<Exchange>(exchangeRoute(named))
  const { data } = loaded
  const body = (exchange: Exchange): VNode => (
    <>
      {exchange.stale && <Alert>Its store of delayed messages is unavailable.</Alert>}
      <Figures
        of={{
          In: rate(exchange.message_stats, "publish_in"),
          Out: rate(exchange.message_stats, "publish_out"),
          Delayed: delays(exchange) && count(exchange.stale ? undefined : exchange.messages_delayed),
        }}
      />
      <Routing exchange={exchange} />
      <List
        route={`${exchangeRoute(exchange)}/bindings/source`}
        noun="bindings"
        columns={bindingColumns}
        query={{ search_in: "routing_key" }}
      />
    </>
  )
  return (
    <>
      <Heading title={named.name} about={data && aboutOf(data)}>
        {data && <Actions exchange={data} />}
      </Heading>
      <Await of={loaded}>{body}</Await>
    </>
  )
}
