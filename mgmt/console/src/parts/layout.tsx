// The pieces that pages are made of.
import type { ComponentChildren, VNode } from "preact"
import { useEffect } from "preact/hooks"
import { exchangeName, path } from "../api"
import { clock, visible } from "../format"
import type { Loaded } from "../state"
import type { Named, Queue } from "../types"

export interface Parent {
  children?: ComponentChildren
}

export type Tone = "good" | "warn" | "bad" | "plain"

export function Heading(props: Parent & { title: string; about?: ComponentChildren }): VNode {
  useEffect(() => {
    document.title = `${props.title} · Leveret`
  }, [props.title])
  return (
    <header class="heading">
      <div>
        <h1>{visible(props.title)}</h1>
        {props.about && <p class="about">{props.about}</p>}
      </div>
      <div class="buttons">{props.children}</div>
    </header>
  )
}

export function Card(props: Parent & { title: string; actions?: ComponentChildren }): VNode {
  return (
    <section class="card" aria-label={props.title}>
      <header>
        <h2>{props.title}</h2>
        <div class="buttons">{props.actions}</div>
      </header>
      {props.children}
    </section>
  )
}

export function Figures({ of }: { of: Record<string, string | false | undefined> }): VNode {
  const shown = Object.entries(of).filter(([, value]) => value)
  return (
    <dl class="figures">
      {shown.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  )
}

export const Empty = ({ children }: Parent): VNode => <p class="empty">{children}</p>

export const Badge = ({ tone = "plain", children }: Parent & { tone?: Tone }): VNode => (
  <span class={`badge ${tone}`}>{children}</span>
)

export const Alert = ({ tone = "bad", children }: Parent & { tone?: Tone }): VNode => (
  <p class={`alert ${tone}`} role="alert">
    {children}
  </p>
)

const tones: Record<string, Tone> = {
  running: "good",
  flow: "warn",
  blocking: "warn",
  closing: "warn",
  starting: "warn",
  paused: "warn",
  maintenance: "warn",
}

export const State = ({ of }: { of: string }): VNode => <Badge tone={tones[of] ?? "bad"}>{of}</Badge>

/** How many more of its members may fail before it loses its majority. */
export const sparesOf = ({ members = [], online = [] }: Queue): number =>
  online.length - Math.floor(members.length / 2) - 1

export function QueueState({ queue }: { queue: Queue }): VNode {
  const isServed = queue.state === "running" || queue.state === "paused"
  if (!isServed) return <State of={queue.state} />
  if (queue.stale || (queue.members && sparesOf(queue) < 0)) return <State of="unavailable" />
  if (!queue.degraded) return <State of={queue.state} />
  return (
    <>
      {queue.state === "paused" && <State of="paused" />}
      <Badge tone="warn">{sparesOf(queue) > 0 ? "degraded" : "at risk"}</Badge>
    </>
  )
}

/** From this percentage of a limit on, the console warns. */
export const NEAR_LIMIT = 80

export const toneOf = (percent: number): Tone => (percent >= 100 ? "bad" : percent >= NEAR_LIMIT ? "warn" : "good")

export const Gauge = ({ percent }: { percent: number }): VNode => (
  <span class={`gauge ${toneOf(percent)}`}>
    <span style={{ width: `${Math.min(percent, 100)}%` }} />
  </span>
)

/** Dims what is no longer current. Its elements stay the same either way, so that open dialogs last. */
export const Dated = ({ isOld, children }: Parent & { isOld: boolean }): VNode => (
  <div class={isOld ? "dated old" : "dated"}>{children}</div>
)

/** Shows the error, the data, or that it is on its way. Data that could not be renewed is dimmed and dated. */
export function Await<T>({ of, children }: { of: Loaded<T>; children: (data: T) => ComponentChildren }): VNode {
  const { data, at = 0, error } = of
  if (data === undefined && !error) return <Empty>Loading…</Empty>
  if (data === undefined)
    return <Alert>{error?.status === 404 ? "This does not exist, or no longer." : error?.message}</Alert>
  return (
    <>
      {error ? (
        <small class="warn">
          As of {clock(at)}. {error.message}
        </small>
      ) : null}
      <Dated isOld={Boolean(error)}>{children(data)}</Dated>
    </>
  )
}

/** Lets a narrow column break a name after its separators, and so not inside a word. */
export function Name({ of }: { of: string }): VNode {
  const parts = visible(of).split(/(?<=[._/])(?=\D)/)
  return <>{parts.flatMap((part, index) => (index ? [<wbr />, part] : [part]))}</>
}

/** Joins the items with commas. */
export const Series = ({ of }: { of: ComponentChildren[] }): VNode => (
  <>{of.flatMap((item, index) => (index ? [", ", item] : [item]))}</>
)

export const QueueLink = ({ vhost, name }: Named): VNode => (
  <a href={path`#/queues/${vhost}/${name}`}>
    <Name of={name} />
  </a>
)

export const ExchangeLink = ({ vhost, name }: Named): VNode => (
  <a href={path`#/exchanges/${vhost}/${exchangeName(name)}`}>
    <Name of={name || "(default)"} />
  </a>
)

export const ConnectionLink = ({ name, children }: Parent & { name: string }): VNode => (
  <a href={path`#/connections/${name}`}>{children ?? name}</a>
)

export const PolicyLink = ({ name }: { name: string }): VNode => (
  <a href={path`#/policies?search=${name}&operator-search=${name}`}>{name}</a>
)
