// One queue or stream.
import type { ComponentChildren, VNode } from "preact"
import { queueRoute } from "../api"
import { count, counted, length, rate, show, visible } from "../format"
import { keyOf, Unbind } from "../parts/bindings"
import { Charts, history } from "../parts/chart"
import { consumerColumns } from "../parts/consumers"
import { DeadLetters, HeldLetters, Parked } from "../parts/dead_letters"
import { PausedGroups, UnackedMessages } from "../parts/held_messages"
import {
  Alert,
  Await,
  Badge,
  Card,
  ConnectionLink,
  ExchangeLink,
  Figures,
  Heading,
  NEAR_LIMIT,
  PolicyLink,
  QueueState,
  sparesOf,
  State,
} from "../parts/layout"
import { Peek } from "../parts/messages"
import { QueueActions } from "../parts/queue_actions"
import { type Column, PagedRows, Rows } from "../parts/table"
import { useApi } from "../state"
import type { Binding, Consumer, Member, Named, Queue, Setting, Stream } from "../types"
import { StreamParts } from "./stream"

function sourceOf({ source, policy }: Pick<Setting, "source" | "policy">): ComponentChildren {
  return (
    <>
      {source.replaceAll("_", " ")} {policy !== undefined && <PolicyLink name={policy} />}
    </>
  )
}

const settingColumns: Column<Setting>[] = [
  { title: "Setting", cell: (setting) => setting.key },
  { title: "Value", cell: (setting) => <code>{show(setting.value)}</code> },
  {
    title: "From",
    cell: (setting) => (
      <>
        {sourceOf(setting)}
        {setting.overrules.map((other) => (
          <small class="line">
            over {show(other.value)} from {sourceOf(other)}
          </small>
        ))}
      </>
    ),
  },
]

const ownConsumerColumns: Column<Consumer>[] = [
  {
    title: "Channel",
    cell: ({ channel_details: channel }) => (
      <ConnectionLink name={channel.connection_name}>{channel.name || channel.connection_name}</ConnectionLink>
    ),
  },
  ...consumerColumns,
]

const bindingColumns: Column<Binding>[] = [
  { title: "From", cell: (binding) => <ExchangeLink vhost={binding.vhost} name={binding.source} /> },
  { title: "Key", cell: (binding) => <code>{keyOf(binding)}</code> },
  { title: "", number: true, cell: (binding) => binding.source && <Unbind binding={binding} /> },
]

function Members({ queue }: { queue: Queue }): VNode {
  const loaded = useApi<Member[]>(`${queueRoute(queue)}/members`)
  function table(running: Member[]): VNode {
    const newest = Math.max(...running.map((member) => member.last_index))
    const rows = (queue.members ?? []).map((name) => ({ name, member: running.find(({ node }) => node === name) }))
    const columns: Column<(typeof rows)[number]>[] = [
      { title: "Node", cell: ({ name }) => name },
      {
        title: "Role",
        cell: ({ name, member }) => {
          if (!member) return <State of={queue.online?.includes(name) ? "not answering" : "down"} />
          return <Badge>{member.membership === "voter" ? member.state : "catching up"}</Badge>
        },
      },
      { title: "Entries behind", number: true, cell: ({ member }) => count(member && newest - member.last_index) },
    ]
    return <Rows columns={columns} rows={rows} empty="" />
  }
  return (
    <Card title="Members">
      <Await of={loaded}>{table}</Await>
    </Card>
  )
}

function QueueParts({ queue }: { queue: Queue }): VNode {
  return (
    <>
      {queue.limit_percent >= NEAR_LIMIT && (
        <Alert tone="warn">It is at {queue.limit_percent}% of its limit, where the oldest messages go.</Alert>
      )}
      <Figures
        of={{
          Ready: length(queue, "messages_ready"),
          Unacked: length(queue, "messages_unacknowledged"),
          "Waiting to retry": Boolean(queue.messages_delayed) && count(queue.messages_delayed),
          Blocked: Boolean(queue.messages_blocked) && count(queue.messages_blocked),
          Parked: Boolean(queue.messages_parked) && count(queue.messages_parked),
          "Failed since start": count(queue.stale ? undefined : queue.messages_failed),
          In: rate(queue.message_stats, "publish"),
          Out: rate(queue.message_stats, "deliver_get"),
        }}
      />
      <Charts rates={queue.message_stats} lengths={queue} title="Backlog" />
      {!queue.stale && (
        <>
          {Boolean(queue.messages_parked) && <Parked queue={queue} />}
          <DeadLetters queue={queue} />
          <HeldLetters queue={queue} />
          {Boolean(queue.paused_groups) && <PausedGroups queue={queue} />}
        </>
      )}
    </>
  )
}

function aboutOf(queue: Queue): VNode {
  const members = queue.members ? `, ${queue.online?.length} of ${counted(queue.members.length, "member")} up` : ""
  const kind = queue.type === "stream" ? "Stream" : `${queue.durable ? "Durable" : "Transient"} ${queue.type} queue`
  const place = queue.members && queue.stale ? "" : `, on ${queue.node}`
  return (
    <>
      <QueueState queue={queue} /> {kind} in {visible(queue.vhost)}
      {place}
      {members}
    </>
  )
}

const isInUse = (queue: Queue): boolean =>
  queue.type !== "stream" && !queue.stale && Boolean(queue.consumers || queue.messages_unacknowledged)

function Availability({ queue }: { queue: Queue }): VNode | null {
  if (queue.stale) return <Alert>It is unavailable. Any counts here are the last known ones.</Alert>
  if (queue.degraded && sparesOf(queue) === 0)
    return <Alert tone="warn">If one more of its members fails, it is unavailable.</Alert>
  return null
}

export function QueuePage(named: Named): VNode {
  const loaded = useApi<Queue>(`${queueRoute(named)}?${history(600)}`)
  const settings = useApi<Setting[]>(`${queueRoute(named)}/settings`, 10_000)
  const bindings = useApi<Binding[]>(`${queueRoute(named)}/bindings`, 10_000)
  const body = (queue: Queue): VNode => (
    <>
      <Availability queue={queue} />
      {queue.type === "stream" ? (
        <StreamParts stream={queue as Stream} settings={settings.data ?? []} />
      ) : (
        <QueueParts queue={queue} />
      )}
      <Peek queue={queue} />
      <Card title="Consumers">
        <PagedRows
          columns={ownConsumerColumns}
          rows={queue.consumer_details ?? []}
          empty={queue.stale ? "They are unknown." : "It has no consumers."}
        />
      </Card>
      {isInUse(queue) && <UnackedMessages queue={queue} />}
      {(queue.members?.length ?? 0) > 1 && <Members queue={queue} />}
      <div class="columns">
        <Card title="Settings">
          <Await of={settings}>{(rows) => <Rows columns={settingColumns} rows={rows} empty="It has none." />}</Await>
        </Card>
        <Card title="Bindings">
          <Await of={bindings}>{(rows) => <PagedRows columns={bindingColumns} rows={rows} empty="" />}</Await>
        </Card>
      </div>
    </>
  )
  // While the broker is away, a dialog must not give the old counts as what it would destroy.
  const target = loaded.data && { ...loaded.data, stale: loaded.data.stale || Boolean(loaded.error) }
  return (
    <>
      <Heading title={named.name} about={loaded.data && aboutOf(loaded.data)}>
        {target && bindings.data && <QueueActions queue={target} bindings={bindings.data} />}
      </Heading>
      <Await of={loaded}>{body}</Await>
    </>
  )
}
