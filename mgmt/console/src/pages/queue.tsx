// One queue or stream.
import type { ComponentChildren, VNode } from "preact"
import { call, path, request } from "../api"
import { count, counted, length, rate, show } from "../format"
import { Charts, history } from "../parts/chart"
import { DeadLetters, Parked } from "../parts/dead_letters"
import { Action } from "../parts/form"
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
  State,
} from "../parts/layout"
import { Peek, Publish } from "../parts/messages"
import { type Column, Rows } from "../parts/table"
import { useApi } from "../state"
import type { Binding, Consumer, Named, Queue, Setting, Stream } from "../types"
import { keyOf, Unbind } from "./exchange"
import { StreamParts } from "./stream"

const routeOf = ({ vhost, name }: Named): string => path`queues/${vhost}/${name}`

const andParked = ({ messages_parked: parked }: Queue): string =>
  parked ? ` and ${counted(parked, "parked message")}` : ""

function Actions({ queue }: { queue: Queue }): VNode {
  async function purge(): Promise<string> {
    const { headers } = await request("DELETE", `${routeOf(queue)}/contents`)
    return `Purged ${counted(Number(headers.get("X-Message-Count")), "message")}.`
  }
  async function remove(): Promise<string> {
    await call("DELETE", routeOf(queue))
    location.hash = "#/queues"
    return `Deleted ${queue.name}.`
  }
  return (
    <>
      <Publish exchange={{ vhost: queue.vhost, name: "" }} queue={queue.name} />
      {queue.type !== "stream" && (
        <Action label="Purge" title={`Purge ${queue.name}?`} danger run={purge}>
          <p>
            This removes {counted(queue.messages_ready, "ready message")}
            {andParked(queue)} for good.
          </p>
        </Action>
      )}
      <Action label="Delete" title={`Delete ${queue.name}?`} danger run={remove}>
        <p>
          This removes it for good, with its bindings and {counted(queue.messages, "message")}
          {andParked(queue)}.
        </p>
      </Action>
    </>
  )
}

function sourceOf({ source, policy }: Pick<Setting, "source" | "policy">): ComponentChildren {
  return (
    <>
      {source.replaceAll("_", " ")} {policy !== undefined && <a href="#/policies">{policy}</a>}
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

const consumerColumns: Column<Consumer>[] = [
  {
    title: "Channel",
    cell: ({ channel_details: channel }) => (
      <ConnectionLink name={channel.connection_name}>{channel.name}</ConnectionLink>
    ),
  },
  { title: "Tag", minor: true, cell: (consumer) => consumer.consumer_tag },
  { title: "User", minor: true, cell: (consumer) => consumer.channel_details.user },
  { title: "State", cell: (consumer) => <Badge>{consumer.activity_status.replace("_", " ")}</Badge> },
  {
    title: "Prefetch",
    number: true,
    cell: (consumer) =>
      !consumer.ack_required ? "no acks" : consumer.prefetch_count ? count(consumer.prefetch_count) : "no limit",
  },
]

const bindingColumns: Column<Binding>[] = [
  { title: "From", cell: (binding) => <ExchangeLink vhost={binding.vhost} name={binding.source} /> },
  { title: "Key", cell: (binding) => <code>{keyOf(binding)}</code> },
  { title: "", number: true, cell: (binding) => binding.source && <Unbind binding={binding} /> },
]

interface PausedGroup {
  group: string
  messages: number
}

function PausedGroups({ queue }: { queue: Named }): VNode {
  const loaded = useApi<PausedGroup[]>(`${routeOf(queue)}/paused-groups`)
  const resume = (group: string): Promise<string> =>
    call("POST", `${routeOf(queue)}/resume`, { group }).then(() => `Resumed ${group}.`)
  const columns: Column<PausedGroup>[] = [
    { title: "Group", cell: ({ group }) => group },
    { title: "Waiting", number: true, cell: ({ messages }) => count(messages) },
    {
      title: "",
      number: true,
      cell: ({ group }) => (
        <Action key={group} label="Resume" title={`Resume ${group}?`} danger run={() => resume(group)}>
          <p>Its messages go on without the one that died. Redrive that instead to keep their order.</p>
        </Action>
      ),
    },
  ]
  return (
    <Card title="Paused groups">
      <div class="short">
        <Await of={loaded}>{(rows) => <Rows columns={columns} rows={rows} empty="None." />}</Await>
      </div>
    </Card>
  )
}

function QueueParts({ queue, settings }: { queue: Queue; settings?: Setting[] }): VNode {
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
          Failed: count(queue.messages_failed),
          In: rate(queue.message_stats, "publish"),
          Out: rate(queue.message_stats, "deliver_get"),
        }}
      />
      <Charts rates={queue.message_stats} lengths={queue} title="Backlog" />
      {Boolean(queue.messages_parked) && <Parked queue={queue} />}
      {settings && <DeadLetters queue={queue} settings={settings} />}
      {Boolean(queue.paused_groups) && <PausedGroups queue={queue} />}
    </>
  )
}

function aboutOf(queue: Queue): VNode {
  const members = queue.members ? `, ${queue.online?.length} of ${counted(queue.members.length, "member")} up` : ""
  const kind = queue.type === "stream" ? "Stream" : `${queue.durable ? "Durable" : "Transient"} ${queue.type} queue`
  return (
    <>
      <State of={queue.state} /> {kind} in {queue.vhost}, on {queue.node}
      {members}
    </>
  )
}

export function QueuePage(named: Named): VNode {
  const loaded = useApi<Queue>(`${routeOf(named)}?${history(600)}`)
  const settings = useApi<Setting[]>(`${routeOf(named)}/settings`, 10_000).data
  const bindings = useApi<Binding[]>(`${routeOf(named)}/bindings`, 10_000).data
  const body = (queue: Queue): VNode => (
    <>
      {queue.stale && <Alert>It is unavailable. Any counts here are the last known ones.</Alert>}
      {queue.type === "stream" ? (
        <StreamParts stream={queue as Stream} />
      ) : (
        <QueueParts queue={queue} settings={settings} />
      )}
      <Peek queue={queue} isStream={queue.type === "stream"} />
      <Card title="Consumers">
        <Rows columns={consumerColumns} rows={queue.consumer_details ?? []} empty="It has no AMQP consumers." />
      </Card>
      <div class="columns">
        <Card title="Settings">
          <Rows columns={settingColumns} rows={settings ?? []} empty="It has none." />
        </Card>
        <Card title="Bindings">
          <Rows columns={bindingColumns} rows={bindings ?? []} empty="" />
        </Card>
      </div>
    </>
  )
  return (
    <>
      <Heading title={named.name} about={loaded.data && aboutOf(loaded.data)}>
        {loaded.data && <Actions queue={loaded.data} />}
      </Heading>
      <Await of={loaded}>{body}</Await>
    </>
  )
}
