import type { VNode } from "preact"
import { call, path } from "../api"
import { parseTable, rate, showTable } from "../format"
import { Action, Choice, Field, TableField, type Values, VhostChoice } from "../parts/form"
import { ExchangeLink, Heading } from "../parts/layout"
import { type Column, List } from "../parts/table"
import type { Exchange } from "../types"

const TYPES = ["topic", "direct", "fanout", "headers", "x-consistent-hash", "x-delayed-message"]

const columns: Column<Exchange>[] = [
  { title: "Name", sort: "name", cell: (exchange) => <ExchangeLink {...exchange} /> },
  { title: "Virtual host", sort: "vhost", minor: true, cell: (exchange) => exchange.vhost },
  { title: "Type", sort: "type", cell: (exchange) => exchange.type },
  { title: "Arguments", minor: true, cell: (exchange) => <code>{showTable(exchange.arguments)}</code> },
  {
    title: "In",
    sort: "message_stats.publish_in_details.rate",
    number: true,
    cell: (exchange) => rate(exchange.message_stats, "publish_in"),
  },
  {
    title: "Out",
    sort: "message_stats.publish_out_details.rate",
    number: true,
    cell: (exchange) => rate(exchange.message_stats, "publish_out"),
  },
]

async function add(value: Values): Promise<string> {
  await call("PUT", path`exchanges/${value("vhost")}/${value("name")}`, {
    type: value("type"),
    durable: true,
    arguments: parseTable(value("arguments")),
  })
  return `Added the exchange ${value("name")}.`
}

export function ExchangesPage({ vhost }: { vhost?: string }): VNode {
  return (
    <>
      <Heading title="Exchanges" about={vhost && `In ${vhost}`}>
        <Action label="Add exchange" run={add}>
          <Field name="name" label="Name" required />
          <VhostChoice value={vhost} />
          <Choice name="type" label="Type" options={TYPES} />
          <TableField name="arguments" label="Arguments" example="alternate-exchange = unrouted" />
        </Action>
      </Heading>
      <List route={vhost ? path`exchanges/${vhost}` : "exchanges"} noun="exchanges" columns={columns} />
    </>
  )
}
