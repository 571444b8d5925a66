import type { ComponentChildren, VNode } from "preact"
import { useState } from "preact/hooks"
import { bytes, compact, count, counted, duration, length, rate, rateOf } from "../format"
import { Charts, history } from "../parts/chart"
import { Alert, Await, Badge, Card, Empty, Figures, Gauge, Heading, QueueLink, State } from "../parts/layout"
import { type Column, Rows } from "../parts/table"
import { useApi, useMay } from "../state"
import type { ClusterNode, Overview, Page, Queue } from "../types"

const SPANS = { "10 min": 600, "1 hour": 3600, "1 day": 86400 }
const TOP_COUNT = 5

interface TopProps {
  title: string
  by: "messages_backlog" | "messages_failed" | "limit_percent"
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
  const paused = queue.paused_groups ? (
    <>
      {" "}
      · <span class="warn">{counted(queue.paused_groups, "paused group")}</span>
    </>
  ) : (
    ""
  )
  return (
    <>
      {rate(queue.message_stats, "redeliver")} redelivered{paused}
    </>
  )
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
        figure={(queue) => count(queue.messages_ready)}
        remark={trendOf}
      />
      <Top
        title="Failing"
        by="messages_failed"
        least={1}
        calm="No message has died or been refused."
        figure={(queue) => `${count(queue.messages_failed)} failed`}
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

const usage = (used = 0, limit = 1, text: string): VNode => (
  <>
    <Gauge percent={(100 * used) / limit} /> {text}
  </>
)

const nodeColumns: Column<ClusterNode>[] = [
  { title: "Node", cell: (node) => node.name },
  {
    title: "State",
    cell: (node) =>
      node.being_drained ? <Badge tone="warn">maintenance</Badge> : <State of={node.running ? "running" : "down"} />,
  },
  { title: "Memory", cell: (node) => usage(node.mem_used, node.mem_limit, bytes(node.mem_used)) },
  { title: "Open files", minor: true, cell: (node) => usage(node.fd_used, node.fd_total, count(node.fd_used)) },
  { title: "Free disk", number: true, cell: (node) => bytes(node.disk_free) },
  { title: "Up for", number: true, minor: true, cell: (node) => duration(node.uptime && node.uptime / 1000) },
]

function alarmsOf(node: ClusterNode): string[] {
  const blocked = "Publishers are blocked until that passes."
  return [
    !node.running && `${node.name} is down.`,
    node.mem_alarm && `${node.name} is low on memory. ${blocked}`,
    node.disk_free_alarm && `${node.name} is low on disk space. ${blocked}`,
  ].filter((alarm) => typeof alarm === "string")
}

function WithNodes({ children }: { children: ComponentChildren }): VNode {
  const nodes = useApi<ClusterNode[]>("nodes")
  return (
    <>
      {nodes.data?.flatMap(alarmsOf).map((alarm) => (
        <Alert>{alarm}</Alert>
      ))}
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
