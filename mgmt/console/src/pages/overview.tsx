import type { ComponentChildren, VNode } from "preact"
import { useState } from "preact/hooks"
import { compact, count, counted, duration, length, rate, rateOf } from "../format"
import { Charts, history } from "../parts/chart"
import { Alert, Await, Card, Empty, Figures, Gauge, Heading, QueueLink, Series } from "../parts/layout"
import { nodeColumns, Outage } from "../parts/nodes"
import { Rows } from "../parts/table"
import { useApi, useMay } from "../state"
import type { ClusterNode, Overview, Page, Queue } from "../types"

const SPANS = { "10 min": 600, "1 hour": 3600, "1 day": 86400 }
const TOP_COUNT = 5

interface TopProps {
  title: string
  by: "messages_backlog" | "failure_score" | "limit_percent"
  least: number
  calm: string
  figure: (queue: Queue) => ComponentChildren
  remark: (queue: Queue) => ComponentChildren
}

function Top({ title, by, least, calm, figure, remark }: TopProps): VNode {
  const loaded = useApi<Page<Queue>>(`queues?page=1&page_size=${TOP_COUNT}&sort=${by}&sort_reverse=true`, 5000)
  const entry = (queue: Queue): VNode => (
    <li>
      <span>
        <QueueLink {...queue} />
        <small>{remark(queue)}</small>
      </span>
      <b>{figure(queue)}</b>
    </li>
  )
  return (
    <Card title={title}>
      <Await of={loaded}>
        {({ items }) => {
          const top = items.filter((queue) => (queue[by] ?? 0) >= least)
          return top.length ? <ul class="top">{top.map(entry)}</ul> : <Empty>{calm}</Empty>
        }}
      </Await>
    </Card>
  )
}

function trendOf(queue: Queue): ComponentChildren {
  if (queue.stale) return <span class="bad">unavailable</span>
  const growth = rateOf(queue, "messages_ready")
  const trend =
    growth > 0
      ? `growing by ${compact(growth)}/s`
      : growth < 0
        ? `empty in ${duration((queue.messages_ready ?? 0) / -growth)}`
        : "steady"
  return (
    <>
      {trend}
      {queue.consumers === 0 && (
        <>
          {" "}
          · <span class="warn">no consumers</span>
        </>
      )}
    </>
  )
}

function failureOf(queue: Queue): ComponentChildren {
  const { messages_failed_recently: failed, messages_redelivered_recently: redelivered } = queue
  const parts = [
    failed > 0 && `${count(failed)} failed`,
    redelivered > 0 && `${count(redelivered)} redelivered`,
    queue.messages_parked && <span class="warn">{count(queue.messages_parked)} parked</span>,
    queue.paused_groups && <span class="warn">{counted(queue.paused_groups, "paused group")}</span>,
  ]
  return <Series of={parts.filter(Boolean)} />
}

function recentFailures(queue: Queue): string {
  const total = queue.messages_failed_recently + queue.messages_redelivered_recently
  return total ? `${compact(total)} in 1 min` : "stuck"
}

const riskOf = (queue: Queue): string =>
  queue.type === "stream" ? "retention is closing in on a group" : "its oldest messages go at the length limit"

function Attention(): VNode {
  return (
    <div class="columns">
      <Top
        title="Backing up"
        by="messages_backlog"
        least={1}
        calm="No queue has a backlog."
        figure={(queue) => length(queue, "messages_ready")}
        remark={trendOf}
      />
      <Top
        title="Failing"
        by="failure_score"
        least={0.5}
        calm="Nothing has failed or been redelivered in the last minute."
        figure={recentFailures}
        remark={failureOf}
      />
      <Top
        title="About to lose data"
        by="limit_percent"
        least={50}
        calm="Nothing unread is near a limit."
        figure={(queue) => (
          <>
            <Gauge percent={queue.limit_percent} /> {queue.limit_percent}%
          </>
        )}
        remark={riskOf}
      />
    </div>
  )
}

function WithNodes({ children }: { children: ComponentChildren }): VNode {
  const nodes = useApi<ClusterNode[]>("nodes")
  return (
    <>
      {nodes.data && <Outage nodes={nodes.data} />}
      {children}
      <Card title="Nodes">
        <Await of={nodes}>{(rows) => <Rows columns={nodeColumns} rows={rows} empty="" />}</Await>
      </Card>
    </>
  )
}

function Totals({ message_stats: rates, queue_totals: lengths, object_totals: totals }: Overview): VNode {
  const unroutable = rateOf(rates, "drop_unroutable")
  return (
    <>
      {lengths.stale && (
        <Alert tone="warn">Some queues are unavailable, so the counts and the lists below may leave them out.</Alert>
      )}
      {unroutable > 0 && (
        <Alert tone="warn">{compact(unroutable)} messages a second match no queue, and are dropped.</Alert>
      )}
      <Figures
        of={{
          Published: rate(rates, "publish"),
          Delivered: rate(rates, "deliver_get"),
          Stored: length(lengths, "messages"),
          Queues: count(totals.queues),
          Connections: count(totals.connections),
          Consumers: count(totals.consumers),
        }}
      />
      <Attention />
      <Charts rates={rates} lengths={lengths} title="Backlog and streams" />
    </>
  )
}

export function OverviewPage(): VNode {
  const [seconds, setSeconds] = useState(SPANS["10 min"])
  const loaded = useApi<Overview>(`overview?${history(seconds)}`)
  const totals = <Await of={loaded}>{(overview) => <Totals {...overview} />}</Await>
  return (
    <>
      <Heading
        title="Overview"
        about={loaded.data && `${loaded.data.cluster_name} · Leveret ${loaded.data.product_version}`}
      >
        {Object.entries(SPANS).map(([label, span]) => (
          <button aria-pressed={span === seconds} onClick={() => setSeconds(span)}>
            {label}
          </button>
        ))}
      </Heading>
      {useMay("monitoring") ? <WithNodes>{totals}</WithNodes> : totals}
    </>
  )
}
