// Looking at messages, and publishing one.
import type { VNode } from "preact"
import { useState } from "preact/hooks"
import { call, exchangeName, path } from "../api"
import { bytes, parseTable, showTable } from "../format"
import type { Message, Named } from "../types"
import { Action, Field, Form, Lines, TableField, type Values } from "./form"
import { Badge, Card, Empty } from "./layout"

const SHOWN_SIZE = 20_000

export const peek = (queue: Named, offset: number, count: number, parked = false): Promise<Message[]> =>
  call("POST", path`queues/${queue.vhost}/${queue.name}/peek`, {
    offset,
    count,
    parked,
    encoding: "auto",
    truncate: SHOWN_SIZE,
  })

export const headerOf = (message: Message, key: string): string | undefined =>
  message.properties.headers?.[key]?.toString()

function MessageRow({ message }: { message: Message }): VNode {
  const { headers = {}, ...properties } = message.properties
  const reason = headerOf(message, "x-last-death-reason")
  const offset = headerOf(message, "x-stream-offset")
  const facts = { exchange: message.exchange, routing_key: message.routing_key, ...properties }
  return (
    <details class="message">
      <summary>
        {offset && <Badge>{offset}</Badge>}
        {reason && <Badge tone="bad">{reason}</Badge>}
        {message.redelivered && <Badge tone="warn">redelivered</Badge>}
        {message.payload_encoding === "base64" && <Badge>base64</Badge>}
        <code>{message.payload.slice(0, 200) || "(empty)"}</code>
        <small>{bytes(message.payload_bytes)}</small>
      </summary>
      <pre>
        {showTable(facts, "\n")}
        {"\n"}
        {showTable(headers, "\n")}
      </pre>
      <pre>
        {message.payload}
        {message.payload_bytes > SHOWN_SIZE && "…"}
      </pre>
    </details>
  )
}

export const Messages = ({ of }: { of: Message[] }): VNode => (
  <div>
    {of.map((message) => (
      <MessageRow message={message} />
    ))}
  </div>
)

export function Peek({ queue, isStream }: { queue: Named; isStream: boolean }): VNode {
  const [messages, setMessages] = useState<Message[]>()
  const run = (value: Values): Promise<void> =>
    peek(queue, Number(value("offset")), Number(value("count"))).then(setMessages)
  return (
    <Card title="Messages">
      <Form inline submit="Peek" run={run}>
        <Field name="offset" label={isStream ? "From offset" : "Skip"} type="number" value={0} required />
        <Field name="count" label="Count" type="number" value={10} required />
      </Form>
      {messages?.length ? (
        <Messages of={messages} />
      ) : (
        <Empty>{messages ? "There are no messages there." : "Peeking takes nothing, and changes nothing."}</Empty>
      )}
    </Card>
  )
}

/** With a `queue`, it goes straight there. */
export function Publish({ exchange, queue }: { exchange: Named; queue?: string }): VNode {
  async function run(value: Values): Promise<string> {
    const route = path`exchanges/${exchange.vhost}/${exchangeName(exchange.name)}/publish`
    const { routed } = await call<{ routed: boolean }>("POST", route, {
      routing_key: queue ?? value("key"),
      payload: value("payload"),
      payload_encoding: "string",
      properties: { delivery_mode: 2, ...parseTable(value("properties")), headers: parseTable(value("headers")) },
    })
    if (!routed) throw new Error("No queue took the message: no binding matches it.")
    return "The message was published and confirmed."
  }
  return (
    <Action label="Publish" title={`Publish to ${queue ?? exchangeName(exchange.name)}`} run={run}>
      {queue === undefined && <Field name="key" label="Routing key" />}
      <Lines name="payload" label="Body" />
      <TableField name="headers" label="Headers" example="customer = ann" />
      <TableField name="properties" label="Properties" example="content_type = application/json" />
    </Action>
  )
}
