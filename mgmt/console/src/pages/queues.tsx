import type { VNode } from "preact"
import { useState } from "preact/hooks"
import { declare, queueRoute } from "../api"
import { count, length, rate, visible } from "../format"
import { Action } from "../parts/dialog"
import { Choice, NameField, type Values } from "../parts/form"
import { Heading, QueueLink, QueueState } from "../parts/layout"
import { readSettings, SettingsField } from "../parts/settings_field"
import { type Column, List } from "../parts/table"
import { useVhostFilter, VhostChoice } from "../parts/vhost_choice"
import type { Queue } from "../types"

const columns: Column<Queue>[] = [
  { title: "Name", sort: "name", cell: (queue) => <QueueLink {...queue} /> },
  { title: "Virtual host", sort: "vhost", minor: true, cell: (queue) => visible(queue.vhost) },
  { title: "Type", sort: "type", minor: true, cell: (queue) => queue.type },
  { title: "State", sort: "state", cell: (queue) => <QueueState queue={queue} /> },
  { title: "Ready", sort: "messages_ready", number: true, cell: (queue) => length(queue, "messages_ready") },
  {
    title: "Unacked",
    sort: "messages_unacknowledged",
    number: true,
    minor: true,
    cell: (queue) => length(queue, "messages_unacknowledged"),
  },
  {
    title: "Consumers",
    sort: "consumers",
    number: true,
    minor: true,
    cell: (queue) => count(queue.stale ? undefined : queue.consumers),
  },
  {
    title: "In",
    sort: "message_stats.publish_details.rate",
    number: true,
    minor: true,
    cell: (queue) => rate(queue.message_stats, "publish"),
  },
  {
    title: "Out",
    sort: "message_stats.deliver_get_details.rate",
    number: true,
    minor: true,
    cell: (queue) => rate(queue.message_stats, "deliver_get"),
  },
]

const ARGUMENTS = { name: "arguments", prefix: "x-" }

async function add(value: Values): Promise<string> {
  const given = await readSettings(value, { ...ARGUMENTS, user: value("type") })
  await declare(queueRoute({ vhost: value("vhost"), name: value("name") }), {
    durable: true,
    arguments: { "x-queue-type": value("type"), ...given },
  })
  return `Added the queue ${visible(value("name"))}.`
}

function Fields(): VNode {
  const [type, setType] = useState("quorum")
  return (
    <>
      <NameField />
      <VhostChoice />
      <Choice name="type" label="Type" options={["quorum", "classic", "stream"]} value={type} onChange={setType} />
      <SettingsField {...ARGUMENTS} user={type} label="Arguments" />
    </>
  )
}

export function QueuesPage(): VNode {
  const { suffix, filter } = useVhostFilter()
  return (
    <>
      <Heading title="Queues and streams">
        {filter}
        <Action label="Add queue" run={add}>
          <Fields />
        </Action>
      </Heading>
      <List route={`queues${suffix}`} noun="queues" columns={columns} />
    </>
  )
}
