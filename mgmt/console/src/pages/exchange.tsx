// One exchange, with a picture of its bindings.
import type { VNode } from "preact"
import { useState } from "preact/hooks"
import { call, exchangeName, path } from "../api"
import { count, counted, parseTable, rate, showTable } from "../format"
import { tryRoute } from "../parts/dead_letters"
import { Action, Choice, Field, Form, TableField, type Values } from "../parts/form"
import { Await, Card, Empty, ExchangeLink, Figures, Heading, QueueLink } from "../parts/layout"
import { Publish } from "../parts/messages"
import { type Column, List } from "../parts/table"
import { useApi } from "../state"
import type { Binding, Exchange, Named, Page } from "../types"

const DRAWN_MAX = 40

const routeOf = ({ vhost, name }: Named): string => path`exchanges/${vhost}/${exchangeName(name)}`

const endsOf = ({
  vhost,
  source,
  destination,
  destination_type: type,
}: Omit<Binding, "routing_key" | "arguments" | "properties_key">): string =>
  path`bindings/${vhost}/e/${source}/${type.charAt(0)}/${destination}`

export const keyOf = (binding: Binding): string =>
  [binding.routing_key, showTable(binding.arguments)].filter(Boolean).join(", ") || "(no key)"

export function Unbind({ binding }: { binding: Binding }): VNode {
  const run = (): Promise<string> =>
    call("DELETE", endsOf(binding) + path`/${binding.properties_key}`).then(() => "Removed the binding.")
  return (
    <Action label="Unbind" title="Remove this binding?" danger run={run}>
      <p>
        {binding.destination} will no longer get <code>{keyOf(binding)}</code> from {binding.source}.
      </p>
    </Action>
  )
}

function Bind({ vhost, name }: Named): VNode {
  async function run(value: Values): Promise<string> {
    const type = value("type") === "queue" ? "queue" : "exchange"
    await call("POST", endsOf({ vhost, source: name, destination: value("destination"), destination_type: type }), {
      routing_key: value("key"),
      arguments: parseTable(value("arguments")),
    })
    return "Added the binding."
  }
  return (
    <Action label="Bind" title={`Bind to ${name}`} run={run}>
      <Field name="destination" label="Destination" required />
      <Choice name="type" label="Which is a" options={["queue", "exchange"]} />
      <Field name="key" label="Binding key" />
      <TableField name="arguments" label="Arguments" example="x-match = all" />
    </Action>
  )
}

const Destination = ({ vhost, destination: name, destination_type: type }: Binding): VNode =>
  type === "queue" ? <QueueLink vhost={vhost} name={name} /> : <ExchangeLink vhost={vhost} name={name} />

function Picture({ exchange, reached }: { exchange: Exchange; reached?: string[] }): VNode {
  const [inward, outward] = ["destination", "source"].map(
    (end) => useApi<Page<Binding>>(`${routeOf(exchange)}/bindings/${end}?page=1&page_size=${DRAWN_MAX}`, 10_000).data,
  )
  if (!inward || !outward) return <Empty>Loading…</Empty>
  const outcomeOf = ({ destination, destination_type: type }: Binding): string =>
    !reached || type !== "queue" ? "" : reached.includes(destination) ? "reached" : "missed"
  return (
    <div class="picture">
      {inward.items.length > 0 && (
        <ul class="inward">
          {inward.items.map((binding) => (
            <li>
              <span class="node exchange">
                <ExchangeLink vhost={binding.vhost} name={binding.source} />
              </span>
              <code class="edge">{keyOf(binding)}</code>
            </li>
          ))}
        </ul>
      )}
      <span class="node exchange centre">
        {exchange.name || "(default)"}
        <small>{exchange.type}</small>
      </span>
      <ul class="outward">
        {outward.items.map((binding) => (
          <li class={outcomeOf(binding)}>
            <code class="edge">{keyOf(binding)}</code>
            <span class={`node ${binding.destination_type}`}>
              <Destination {...binding} />
            </span>
          </li>
        ))}
        {outward.filtered_count > DRAWN_MAX && (
          <li>
            <small>and {count(outward.filtered_count - DRAWN_MAX)} more</small>
          </li>
        )}
        {outward.filtered_count === 0 && (
          <li>
            <small>Nothing is bound to it.</small>
          </li>
        )}
      </ul>
    </div>
  )
}

function Routing({ exchange }: { exchange: Exchange }): VNode {
  const [reached, setReached] = useState<string[]>()
  const run = (value: Values): Promise<void> =>
    tryRoute(exchange, { routing_key: value("key"), headers: parseTable(value("headers").replaceAll(",", "\n")) }).then(
      ({ queues }) => setReached(queues),
    )
  const link = (name: string, index: number): VNode => (
    <>
      {index > 0 && ", "}
      <QueueLink vhost={exchange.vhost} name={name} />
    </>
  )
  return (
    <Card title="Routing">
      <Form inline submit="Try" run={run} onInput={() => setReached(undefined)}>
        <Field name="key" label="Where would this routing key go?" />
        <Field name="headers" label="With headers (key = value, …)" />
      </Form>
      <p class="verdict" role="status">
        {reached?.length === 0 && <span class="warn">It would reach no queue.</span>}
        {reached?.length ? (
          <>
            It would reach {counted(reached.length, "queue")}: {reached.slice(0, DRAWN_MAX).map(link)}
          </>
        ) : (
          ""
        )}
      </p>
      <Picture exchange={exchange} reached={reached} />
    </Card>
  )
}

const bindingColumns: Column<Binding>[] = [
  { title: "To", sort: "destination", cell: (binding) => <Destination {...binding} /> },
  { title: "Kind", minor: true, cell: (binding) => binding.destination_type },
  { title: "Key", sort: "routing_key", cell: (binding) => <code>{keyOf(binding)}</code> },
  { title: "", number: true, cell: (binding) => binding.source && <Unbind binding={binding} /> },
]

function Actions({ exchange }: { exchange: Exchange }): VNode {
  async function remove(): Promise<string> {
    await call("DELETE", routeOf(exchange))
    location.hash = "#/exchanges"
    return `Deleted ${exchange.name}.`
  }
  const delayed = exchange.messages_delayed ? ` and ${counted(exchange.messages_delayed, "delayed message")}` : ""
  return (
    <>
      {!exchange.internal && <Publish exchange={exchange} />}
      {exchange.name && <Bind {...exchange} />}
      {exchange.name && !exchange.name.startsWith("amq.") && (
        <Action label="Delete" title={`Delete ${exchange.name}?`} danger run={remove}>
          <p>This removes it for good, with its bindings{delayed}.</p>
        </Action>
      )}
    </>
  )
}

export function ExchangePage(named: Named): VNode {
  const loaded = useApi<Exchange>(routeOf(named))
  const { data } = loaded
  const body = (exchange: Exchange): VNode => (
    <>
      <Figures
        of={{
          In: rate(exchange.message_stats, "publish_in"),
          Out: rate(exchange.message_stats, "publish_out"),
          Delayed: exchange.messages_delayed !== undefined && count(exchange.messages_delayed),
        }}
      />
      <Routing exchange={exchange} />
      <List route={`${routeOf(exchange)}/bindings/source`} noun="bindings" columns={bindingColumns} />
    </>
  )
  return (
    <>
      <Heading
        title={named.name}
        about={
          data && (
            <>
              {data.type} exchange in {data.vhost} <code>{showTable(data.arguments)}</code>
            </>
          )
        }
      >
        {data && <Actions exchange={data} />}
      </Heading>
      <Await of={loaded}>{body}</Await>
    </>
  )
}
