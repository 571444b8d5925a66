// Looking at messages, searching them, and deleting one.
import type { VNode } from "preact"
import { useState } from "preact/hooks"
import { call, path, queueRoute } from "../api"
import { asText, bytes, clock, count, showTable } from "../format"
import { usePoll } from "../state"
import type { Message, Named, Queue, Table } from "../types"
import { Action } from "./dialog"
import { Field, Form, type Values } from "./form"
import { Await, Badge, Card, Empty } from "./layout"
import { usePages } from "./table"
import { readTable, TableField } from "./table_field"

const SHOWN_SIZE = 20_000
const PAGE_SIZE = 20
export const SCAN_LIMIT = 100_000

export interface Selection {
  count: number
  offset?: bigint
  parked?: boolean
  headers?: Table
  contains?: string
}

const isSearch = ({ headers = {}, contains }: Selection): boolean => Boolean(contains || Object.keys(headers).length)

export function peek(queue: Named, selection: Selection): Promise<Message[]> {
  const { headers, contains, ...range } = selection
  const search = isSearch(selection) ? { headers, contains, scan_limit: SCAN_LIMIT } : {}
  const body = { ...range, ...search, encoding: "auto", truncate: SHOWN_SIZE }
  return call("POST", `${queueRoute(queue)}/peek`, body, { onlyReads: true })
}

export function headerOf(message: Message, key: string): string | undefined {
  const value = message.properties.headers?.[key]
  return value === undefined || value === null ? undefined : asText(value)
}

export const isDeadLetter = (message: Message): boolean =>
  !message.redriven && headerOf(message, "x-last-death-queue") !== undefined

function Delete({ queue, id, summary }: { queue: Named; id: string; summary: string }): VNode {
  const run = (): Promise<string> =>
    call("DELETE", queueRoute(queue) + path`/messages/${id}`).then(() => "Deleted the message.")
  return (
    <Action label="Delete message" title={`Delete this message from ${queue.name}?`} danger run={run}>
      <p>
        <code>{summary}</code>
      </p>
      <p>It is removed for good, and is not dead-lettered.</p>
    </Action>
  )
}

type Source = Named & Partial<Pick<Queue, "type">>

function MessageRow({ queue, message }: { queue: Source; message: Message }): VNode {
  const { headers = {}, ...properties } = message.properties
  const reason = headerOf(message, "x-last-death-reason")
  // A message keeps this header when it is copied from a stream into a queue.
  const offset = queue.type === "stream" && headerOf(message, "x-stream-offset")
  const facts = { exchange: message.exchange, routing_key: message.routing_key, ...properties }
  const summary = [...message.payload.slice(0, 400)].slice(0, 200).join("") || "(empty)"
  return (
    <details class="message">
      <summary>
        {offset && <Badge>{offset}</Badge>}
        {isDeadLetter(message) && <Badge tone="bad">{reason}</Badge>}
        {message.redriven && <Badge>redriven</Badge>}
        {message.redelivered && <Badge tone="warn">redelivered</Badge>}
        {message.payload_encoding === "base64" && <Badge>base64</Badge>}
        <code>{summary}</code>
        <small>{bytes(message.payload_bytes)}</small>
      </summary>
      <pre>
        {showTable(facts, "\n")}
        {"\n"}
        {showTable(headers, "\n")}
      </pre>
      <pre>
        {message.payload}
        {message.payload_bytes > SHOWN_SIZE && `… (the first ${bytes(SHOWN_SIZE)} of ${bytes(message.payload_bytes)})`}
      </pre>
      {message.id !== undefined && !offset && <Delete queue={queue} id={message.id} summary={summary} />}
    </details>
  )
}

export function Messages({ queue, of }: { queue: Source; of: Message[] }): VNode {
  const [shown, pager] = usePages(of, PAGE_SIZE)
  return (
    <div>
      {shown.map((message, index) => (
        <MessageRow key={message.id ?? index} queue={queue} message={message} />
      ))}
      {pager}
    </div>
  )
}

// The result holds still while it is read. It is taken again after the user's own changes, and when the queue empties.
function Result({ queue, selection }: { queue: Queue; selection: Selection }): VNode {
  const loaded = usePoll(String(queue.messages_ready === 0), () => peek(queue, selection), Infinity)
  const none = isSearch(selection) ? "None match." : "There are no messages there."
  return (
    <Await of={loaded}>
      {(messages) => (
        <>
          <small>
            As of {clock(loaded.at ?? 0)}. Peek again to see what has changed since.
            {isSearch(selection) && ` A search looks at up to ${count(SCAN_LIMIT)} messages.`}
          </small>
          {messages.length ? <Messages queue={queue} of={messages} /> : <Empty>{none}</Empty>}
        </>
      )}
    </Await>
  )
}

export function Peek({ queue }: { queue: Queue }): VNode {
  const [asked, setAsked] = useState<{ selection: Selection; number: number }>()
  const isStream = queue.type === "stream"
  async function run(value: Values): Promise<void> {
    const selection = {
      offset: BigInt(value("offset")),
      count: Number(value("count")),
      contains: value("contains") || undefined,
      headers: readTable(value, "wanted"),
    }
    setAsked({ selection, number: (asked?.number ?? 0) + 1 })
  }
  return (
    <Card title="Messages">
      <Form inline submit="Peek" run={run}>
        <Field name="offset" label={isStream ? "From offset" : "Skip"} type="number" value={0} required />
        <Field name="count" label="Count" type="number" value={10} required />
        <Field name="contains" label="Body contains" />
        <TableField name="wanted" label="Has headers" />
      </Form>
      {asked ? (
        <Result key={asked.number} queue={queue} selection={asked.selection} />
      ) : (
        <Empty>Peeking takes nothing, and changes nothing.</Empty>
      )}
    </Card>
  )
}
