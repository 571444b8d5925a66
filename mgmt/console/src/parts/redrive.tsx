// Sending messages elsewhere: dead letters back to where they died, and any messages to another queue.
import type { VNode } from "preact"
import { call, LONG_JOB, queueRoute } from "../api"
import { count, counted } from "../format"
import type { Named } from "../types"
import { Action } from "./dialog"
import { Choice, Field, optionalInteger, type Values } from "./form"
import { readTable, TableField } from "./table_field"

export interface Holder extends Named {
  parked?: boolean
}

const CountField = (): VNode => <Field name="count" label="At most" type="number" hint="Leave it empty for all." />

interface Moved {
  moved: number
  /** The number of messages that stayed, by cause. */
  skipped?: Record<string, number>
}

const CAUSES: Record<string, string> = {
  queue_missing: "died in a queue that no longer exists",
  refused: "could not go back, as the queue refused one; it may be full",
  from_stream: "died in a stream, which takes no redrive",
  not_selected: "died in another queue, or for another reason",
  not_dead: "had not died, or had been redriven already",
}

const send = (from: Holder, verb: string, body: object): Promise<Moved> =>
  call("POST", `${queueRoute(from)}/${verb}`, { parked: from.parked, ...body }, LONG_JOB)

const explain = ({ skipped = {} }: Moved): string =>
  Object.entries(skipped)
    .map(([cause, total]) => `${count(total)} ${CAUSES[cause] ?? cause}`)
    .join("; ")

interface RedriveProps {
  holder: Holder
  /** The queue where they died. Without it, the user may choose one. */
  origin?: string
  origins?: string[]
  reasons: string[]
}

export function Redrive({ holder, origin, origins, reasons }: RedriveProps): VNode {
  async function run(value: Values): Promise<string> {
    const result = await send(holder, "redrive", {
      queue: origin ?? (value("origin") || undefined),
      reason: value("reason") || undefined,
      count: optionalInteger(value("count")),
    })
    const stayed = explain(result)
    if (result.moved === 0) throw new Error(`Nothing was moved: ${stayed || "no message is ready"}.`)
    return `Redrove ${counted(result.moved, "message")}.${stayed && ` Others stayed: ${stayed}.`}`
  }
  return (
    <Action label="Redrive" title={`Redrive from ${holder.name}`} run={run}>
      <p>They go back to {origin ?? "the queues where they died"}, with a fresh delivery count.</p>
      {origin === undefined && (
        <Field
          name="origin"
          label="Only those that died in"
          suggestions={origins}
          hint="Leave it empty for any queue."
        />
      )}
      <Choice name="reason" label="Reason" none="any" options={reasons} />
      <CountField />
    </Action>
  )
}

export function Move({ from }: { from: Holder }): VNode {
  const noun = from.parked ? "parked" : "ready"
  async function run(value: Values): Promise<string> {
    const headers = readTable(value, "headers")
    const filter = Object.keys(headers).length ? { headers } : {}
    const { moved } = await send(from, "move", { to: value("to"), count: optionalInteger(value("count")), ...filter })
    if (moved === 0) throw new Error(`Nothing was moved: no ${noun} message matches.`)
    return `Moved ${counted(moved, "message")} to ${value("to")}.`
  }
  return (
    <Action label="Move" title={`Move ${noun} messages from ${from.name}`} run={run}>
      <p>They keep their order, properties, exchange and routing key.</p>
      <Field name="to" label="To the queue" required />
      <CountField />
      <TableField name="headers" label="Only those with the headers" />
    </Action>
  )
}
