// A change that can destroy messages: its dry run is shown first, and is repeated just before it is made.
import type { ComponentChildren, VNode } from "preact"
import { useRef, useState } from "preact/hooks"
import { bytes, count, counted, duration, visible } from "../format"
import { announce } from "../state"
import type { DryRun, Effect, PolicyNames } from "../types"
import { Form, type Values } from "./form"
import { Alert, Name, type Parent, type Tone } from "./layout"
import { type Column, PagedRows } from "./table"

const PAGE_SIZE = 8
// Under traffic a loss may grow at every look. Once the user has been told so, this much more is taken as agreed.
const GROWTH_ALLOWED = 1.1

const effectsOf = ({ streams, queues }: DryRun): Effect[] => [...streams, ...queues]

const dangerOf = (effect: Effect): number =>
  effect.error ? Number.MAX_SAFE_INTEGER : (effect.messages ?? 0) + (effect.messages_at_risk ?? 0)

const isHarmful = (effect: Effect): boolean =>
  dangerOf(effect) > 0 || Boolean(effect.compacts) || effect.queue_expires !== undefined

function hasGrown(seen: DryRun, now: DryRun, factor: number): boolean {
  const keyOf = ({ vhost, name }: Effect): string => JSON.stringify([vhost, name])
  const agreed = new Map(effectsOf(seen).map((effect) => [keyOf(effect), effect]))
  return effectsOf(now).some((effect) => {
    const before = agreed.get(keyOf(effect))
    if (!before) return isHarmful(effect)
    const exceeds = (figure: "messages" | "messages_at_risk"): boolean =>
      (effect[figure] ?? 0) > factor * (before[figure] ?? 0)
    return effect.error ? !before.error : exceeds("messages") || exceeds("messages_at_risk")
  })
}

function changeOf({ before, after }: Effect): string {
  const describe = (kind: keyof PolicyNames): string | false => {
    const noun = kind.replace("_", " ")
    if (before[kind] === after[kind]) return false
    if (after[kind] === null) return `loses the ${noun} ${before[kind]}`
    return `gets the ${noun} ${after[kind]}${before[kind] === null ? "" : ` in place of ${before[kind]}`}`
  }
  return [describe("policy"), describe("operator_policy")].filter(Boolean).join(", ") || "its policy changes"
}

function fateOf({ dead_letters, dead_letter_exchange: name, dead_letter_exchange_exists: exists }: Effect): string {
  if (name === undefined) return "removed messages are dropped"
  if (dead_letters) return "removed messages are dead-lettered"
  return `removed messages are not dead-lettered, as the exchange “${name}” ${exists ? "leads to no queue" : "does not exist"}`
}

function remarksOn(effect: Effect): string {
  const { message_ttl: ttl, queue_expires: expiry } = effect
  const loses = Boolean(effect.messages) || ttl !== undefined
  return [
    effect.error && `its loss is unknown: ${effect.error}`,
    ...(effect.groups ?? []).map((group) => `${group.name} would lose ${counted(group.unread, "unread message")}`),
    ttl !== undefined && `messages expire after ${duration(ttl / 1000)}`,
    loses && !effect.groups && fateOf(effect),
    expiry !== undefined && `the queue is deleted, with all its messages, once unused for ${duration(expiry / 1000)}`,
    effect.compacts && "compaction keeps only the latest message of each key",
  ]
    .filter(Boolean)
    .join("; ")
}

const effectColumns: Column<Effect>[] = [
  {
    title: "Queue",
    cell: (effect) => (
      <>
        <Name of={effect.name} /> <small>in {visible(effect.vhost)}</small>
        <small class="line">{changeOf(effect)}</small>
        <small class="line bad">{remarksOn(effect)}</small>
      </>
    ),
  },
  { title: "Deleted", number: true, cell: (effect) => count(effect.messages) },
  {
    title: "At risk",
    number: true,
    cell: (effect) => count(effect.error ? undefined : (effect.messages_at_risk ?? 0)),
  },
]

function summaryOf(report: DryRun): [Tone, string] {
  const effects = effectsOf(report)
  const unknown = effects.filter((effect) => effect.error).length
  if (effects.length === 0) return ["plain", "It would change the policy of no queue."]
  const now = report.messages
    ? `, and delete ${counted(report.messages, "message")}, of ${bytes(report.bytes)}, at once.`
    : effects.some(isHarmful)
      ? "."
      : ", and delete nothing now."
  const sentences = [
    `It would change the policy of ${counted(effects.length, "queue")}${now}`,
    report.messages_at_risk > 0 && `${counted(report.messages_at_risk, "message")} may then expire.`,
    unknown > 0 && `What ${counted(unknown, "unavailable queue")} would lose is unknown.`,
  ]
  const tone = effects.some(dangerOf) ? "bad" : effects.some(isHarmful) ? "warn" : "good"
  return [tone, sentences.filter(Boolean).join(" ")]
}

function Report({ report, children }: Parent & { report: DryRun }): VNode {
  const effects = effectsOf(report).sort((a, b) => dangerOf(b) - dangerOf(a) || a.name.localeCompare(b.name))
  const [tone, summary] = summaryOf(report)
  return (
    <section aria-label="Dry run" class="report">
      {children}
      <Alert tone={tone}>{summary}</Alert>
      {effects.length > 0 && <PagedRows columns={effectColumns} rows={effects} pageSize={PAGE_SIZE} empty="" />}
    </section>
  )
}

export interface Change<R> {
  check: () => Promise<R>
  /** Returns a notice of what was done. */
  commit: (report: R) => Promise<string>
}

interface CheckedProps<R> extends Parent {
  confirm: string
  prepare: (value: Values) => Change<R> | Promise<Change<R>>
  /** What the report has besides its queues. */
  details?: (report: R) => ComponentChildren
  checksAtOnce?: boolean
  close: () => void
}

export function CheckedForm<R extends DryRun>(props: CheckedProps<R>): VNode {
  const [seen, setSeen] = useState<{ change: Change<R>; report: R; hasGrown?: boolean }>()
  // A report that comes after the next keystroke is about something else.
  const edits = useRef(0)
  function edit(): void {
    edits.current++
    setSeen(undefined)
  }
  async function check(value: Values): Promise<void> {
    const editsBefore = edits.current
    const change = await props.prepare(value)
    const report = await change.check()
    if (edits.current === editsBefore) setSeen({ change, report })
  }
  async function commit(): Promise<void> {
    const editsBefore = edits.current
    const report = await seen?.change.check()
    if (!seen || !report || edits.current !== editsBefore) return
    if (hasGrown(seen.report, report, seen.hasGrown ? GROWTH_ALLOWED : 1))
      return setSeen({ ...seen, report, hasGrown: true })
    announce(await seen.change.commit(report))
    props.close()
  }
  return (
    <Form
      submit="Check"
      run={check}
      onlyChecks
      submitsAtOnce={props.checksAtOnce}
      confirm={seen && { label: props.confirm, danger: effectsOf(seen.report).some(isHarmful), run: commit }}
      cancel={props.close}
      onInput={edit}
    >
      {props.children}
      {seen && (
        <Report report={seen.report}>
          {seen.hasGrown && <Alert>The loss has grown since the check, so nothing was changed. Look again.</Alert>}
          {props.details?.(seen.report)}
        </Report>
      )}
    </Form>
  )
}
