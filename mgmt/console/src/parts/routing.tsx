// The picture of an exchange's bindings, and the trial of where a message would go.
import type { VNode } from "preact"
import { useState } from "preact/hooks"
import { call, exchangeRoute } from "../api"
import { count, counted, duration } from "../format"
import { toJson } from "../json"
import { useApi, usePoll } from "../state"
import type { Binding, Exchange, Page, Route, Step } from "../types"
import { Destination, keyOf } from "./bindings"
import { Field, Form, type Values } from "./form"
import { Await, Card, ExchangeLink, Name, QueueLink, Series } from "./layout"
import { type Column, PagedRows } from "./table"
import { readTable, TableField } from "./table_field"

const DRAWN_MAX = 40
const STEPS_PER_PAGE = 10

const identityOf = (of: Step | Binding): string =>
  toJson([of.source, of.destination_type, of.destination, of.routing_key, of.arguments])

function Picture({ exchange, route }: { exchange: Exchange; route?: Route }): VNode {
  const query = `?page=1&page_size=${DRAWN_MAX}`
  const inward = useApi<Page<Binding>>(`${exchangeRoute(exchange)}/bindings/destination${query}`).data
  const outward = useApi<Page<Binding>>(`${exchangeRoute(exchange)}/bindings/source${query}`)
  const matched = new Set(route?.steps.filter((step) => !step.alternate).map(identityOf))
  const outcomeOf = (binding: Binding): string => {
    if (matched.has(identityOf(binding))) return "reached"
    return route && route.steps.length === route.step_count ? "missed" : ""
  }
  const rest = ({ filtered_count: total }: Page<Binding>): VNode | false =>
    (total > DRAWN_MAX || total === 0) && (
      <li>
        <small>{total ? `and ${count(total - DRAWN_MAX)} more` : "Nothing is bound to it."}</small>
      </li>
    )
  const draw = (bindings: Page<Binding>): VNode => (
    <div class="picture">
      {inward && inward.items.length > 0 && (
        <ul class="inward">
          {inward.items.map((binding) => (
            <li>
              <span class="node exchange">
                <ExchangeLink vhost={binding.vhost} name={binding.source} />
              </span>
              <code class="edge">{keyOf(binding)}</code>
            </li>
          ))}
          {rest(inward)}
        </ul>
      )}
      <span class="node exchange centre">
        <Name of={exchange.name || "(default)"} />
        <small>{exchange.type}</small>
      </span>
      <ul class="outward">
        {bindings.items.map((binding) => (
          <li class={outcomeOf(binding)}>
            <code class="edge">{keyOf(binding)}</code>
            <span class={`node ${binding.destination_type}`}>
              <Destination {...binding} />
            </span>
          </li>
        ))}
        {rest(bindings)}
      </ul>
    </div>
  )
  return <Await of={outward}>{draw}</Await>
}

function Verdict({ exchange: { vhost }, route }: { exchange: Exchange; route: Route }): VNode {
  const { queues, steps } = route
  const columns: Column<Step>[] = [
    { title: "From", cell: (step) => <ExchangeLink vhost={vhost} name={step.source} /> },
    { title: "By", cell: (step) => (step.alternate ? "its alternate exchange" : <code>{keyOf(step)}</code>) },
    { title: "To", cell: (step) => <Destination vhost={vhost} {...step} /> },
  ]
  const links = queues.slice(0, DRAWN_MAX).map((name) => <QueueLink vhost={vhost} name={name} />)
  return (
    <>
      <p role="status" class={queues.length ? "" : "warn"}>
        {route.delay > 0 &&
          `It would be held for ${duration(route.delay / 1000)}, and then routed by the bindings of that time. `}
        It would reach {queues.length ? `${counted(queues.length, "queue")}: ` : "no queue."}
        <Series of={links} />
        {queues.length > DRAWN_MAX && ", …"}
      </p>
      {steps.some((step) => step.destination_type === "exchange") && (
        <PagedRows columns={columns} rows={steps} pageSize={STEPS_PER_PAGE} empty="" byPosition />
      )}
      {route.step_count > steps.length && <small>These are the first of {count(route.step_count)} steps.</small>}
    </>
  )
}

// The trial is repeated, so that it follows the bindings.
function Trial({ exchange, message }: { exchange: Exchange; message: object }): VNode {
  const load = (): Promise<Route> => call("POST", `${exchangeRoute(exchange)}/route`, message, { onlyReads: true })
  const loaded = usePoll(toJson(message), load)
  return (
    <>
      <Await of={loaded}>{(route) => <Verdict exchange={exchange} route={route} />}</Await>
      <Picture exchange={exchange} route={loaded.data} />
    </>
  )
}

export function Routing({ exchange }: { exchange: Exchange }): VNode {
  const [message, setMessage] = useState<object>()
  const run = async (value: Values): Promise<void> =>
    setMessage({ routing_key: value("key"), headers: readTable(value, "with") })
  return (
    <Card title="Routing">
      <Form inline submit="Try" run={run} onInput={() => setMessage(undefined)}>
        <Field name="key" label="Where would this routing key go?" />
        <TableField name="with" label="With headers" />
      </Form>
      {message ? <Trial exchange={exchange} message={message} /> : <Picture exchange={exchange} />}
    </Card>
  )
}
