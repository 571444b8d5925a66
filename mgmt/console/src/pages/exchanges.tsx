import type { VNode } from "preact"
import { useState } from "preact/hooks"
import { declare, exchangeRoute } from "../api"
import type { Known } from "../entries"
import { rate, showTable, visible } from "../format"
import { Action } from "../parts/dialog"
import { Choice, NameField, type Values } from "../parts/form"
import { ExchangeLink, Heading, PolicyLink } from "../parts/layout"
import { type Column, List } from "../parts/table"
import { readTable, TableField } from "../parts/table_field"
import { useVhostFilter, VhostChoice } from "../parts/vhost_choice"
import type { Exchange } from "../types"

const ROUTING_TYPES = ["topic", "direct", "fanout", "headers", "x-consistent-hash", "x-local-random"]
const DELAYED = "x-delayed-message"

function argumentsOf(type: string): Known[] {
  const text = (name: string): Known => ({ name, type: "string" })
  const hashing = [text("hash-header"), text("hash-property")]
  const own: Record<string, Known[]> = {
    "x-consistent-hash": hashing,
    [DELAYED]: [{ ...text("x-delayed-type"), words: ROUTING_TYPES }, ...hashing],
  }
  return [text("alternate-exchange"), ...(own[type] ?? [])]
}

const columns: Column<Exchange>[] = [
  { title: "Name", sort: "name", cell: (exchange) => <ExchangeLink {...exchange} /> },
  { title: "Virtual host", sort: "vhost", minor: true, cell: (exchange) => visible(exchange.vhost) },
  { title: "Type", sort: "type", cell: (exchange) => exchange.type },
  { title: "Policy", minor: true, cell: ({ policy }) => policy && <PolicyLink name={policy} /> },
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
    minor: true,
    cell: (exchange) => rate(exchange.message_stats, "publish_out"),
  },
]

async function add(value: Values): Promise<string> {
  await declare(exchangeRoute({ vhost: value("vhost"), name: value("name") }), {
    type: value("type"),
    durable: true,
    arguments: readTable(value, "arguments", argumentsOf(value("type"))),
  })
  return `Added the exchange ${visible(value("name"))}.`
}

function Fields(): VNode {
  const [type, setType] = useState("topic")
  return (
    <>
      <NameField />
      <VhostChoice />
      <Choice name="type" label="Type" options={[...ROUTING_TYPES, DELAYED]} value={type} onChange={setType} />
      <TableField name="arguments" label="Arguments" known={argumentsOf(type)} />
    </>
  )
}

export function ExchangesPage(): VNode {
  const { suffix, filter } = useVhostFilter()
  return (
    <>
      <Heading title="Exchanges">
        {filter}
        <Action label="Add exchange" run={add}>
          <Fields />
        </Action>
      </Heading>
      <List route={`exchanges${suffix}`} noun="exchanges" columns={columns} />
    </>
  )
}
