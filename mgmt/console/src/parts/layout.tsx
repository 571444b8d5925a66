// The pieces that pages are made of.
import type { ComponentChildren, VNode } from "preact"
import { useEffect } from "preact/hooks"
import { exchangeName, path } from "../api"
import type { Loaded } from "../state"
import type { Named } from "../types"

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
        <h1>{props.title}</h1>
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

const tones: Record<string, Tone> = { running: "good", flow: "warn", blocking: "warn", closing: "warn" }

export const State = ({ of }: { of: string }): VNode => <Badge tone={tones[of] ?? "bad"}>{of}</Badge>

/** From this percentage of a limit on, the console warns. */
export const NEAR_LIMIT = 80

export const toneOf = (percent: number): Tone => (percent >= 100 ? "bad" : percent >= NEAR_LIMIT ? "warn" : "good")

export const Gauge = ({ percent }: { percent: number }): VNode => (
  <span class={`gauge ${toneOf(percent)}`}>
    <span style={{ width: `${Math.min(percent, 100)}%` }} />
  </span>
)

/** Shows the error, the data, or that it is on its way. */
export function Await<T>({ of, children }: { of: Loaded<T>; children: (data: T) => ComponentChildren }): VNode {
  return (
    <>
      {of.error && <Alert>{of.error.status === 404 ? "This does not exist, or no longer." : of.error.message}</Alert>}
      {of.data !== undefined ? children(of.data) : !of.error && <Empty>Loading…</Empty>}
    </>
  )
}

export const QueueLink = ({ vhost, name }: Named): VNode => <a href={path`#/queues/${vhost}/${name}`}>{name}</a>

export const ExchangeLink = ({ vhost, name }: Named): VNode => (
  <a href={path`#/exchanges/${vhost}/${exchangeName(name)}`}>{name || "(default)"}</a>
)

export const ConnectionLink = ({ name, children }: Parent & { name: string }): VNode => (
  <a href={path`#/connections/${name}`}>{children ?? name}</a>
)
