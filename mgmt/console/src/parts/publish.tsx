import type { VNode } from "preact"
import { call, exchangeName, exchangeRoute } from "../api"
import type { Known } from "../entries"
import type { Named } from "../types"
import { Action } from "./dialog"
import { Field, Lines, type Values } from "./form"
import { readTable, TableField } from "./table_field"

const TEXTS = "content_type content_encoding correlation_id reply_to expiration message_id type user_id app_id"
const PROPERTIES: Known[] = [
  ...TEXTS.split(" ").map((name): Known => ({ name, type: "string" })),
  ...["delivery_mode", "priority", "timestamp"].map((name): Known => ({ name, type: "integer", min: 0 })),
]

/** With a `queue`, it goes straight there. */
export function Publish({ exchange, queue }: { exchange: Named; queue?: string }): VNode {
  async function run(value: Values): Promise<string> {
    const { routed } = await call<{ routed: boolean }>("POST", `${exchangeRoute(exchange)}/publish`, {
      routing_key: queue ?? value("key"),
      payload: value("payload"),
      payload_encoding: "string",
      properties: { ...readTable(value, "properties", PROPERTIES), headers: readTable(value, "headers") },
    })
    if (!routed) throw new Error("No queue took the message: no binding matches it.")
    return "The message was published and confirmed."
  }
  return (
    <Action label="Publish" title={`Publish to ${queue ?? exchangeName(exchange.name)}`} run={run}>
      {queue === undefined && <Field name="key" label="Routing key" />}
      <Lines name="payload" label="Body" />
      <TableField name="headers" label="Headers" />
      <TableField name="properties" label="Properties" known={PROPERTIES} value={{ delivery_mode: 2 }} />
    </Action>
  )
}
