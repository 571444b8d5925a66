import type { VNode } from "preact"
import { call, path } from "../api"
import { count, length, parseTable, rate } from "../format"
import { Action, Choice, Field, TableField, type Values, VhostChoice } from "../parts/form"
import { Heading, QueueLink, State } from "../parts/layout"
import { type Column, List } from "../parts/table"
import type { Queue } from "../types"

const columns: Column<Queue>[] = [
  { title: "Name", sort: "name", cell: (queue) => <QueueLink {...queue} /> },
  { title: "Virtual host", sort: "vhost", minor: true, cell: (queue) => queue.vhost },
  { title: "Type", sort: "type", minor: true, cell: (queue) => queue.type },
  { title: "State", sort: "state", minor: true, cell: (queue) => <State of={queue.state} /> },
  { title: "Ready", sort: "messages_ready", number: true, cell: (queue) => length(queue, "messages_ready") },
  {
    title: "Unacked",
    sort: "messages_unacknowledged",
    number: true,
    minor: true,
    cell: (queue) => length(queue, "messages_unacknowledged"),
  },
  { title: "Consumers", sort: "consumers", number: true, cell: (queue) => count(queue.consumers) },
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

async function add(value: Values): Promise<string> {
  await call("PUT", path`queues/${value("vhost")}/${value("name")}`, {
    durable: true,
    arguments: { "x-queue-type": value("type"), ...parseTable(value("arguments")) },
  })
  return `Added the queue ${value("name")}.`
}

export function QueuesPage({ vhost }: { vhost?: string }): VNode {
  return (
    <>
      <Heading title="Queues and streams" about={vhost && `In ${vhost}`}>
        <Action label="Add queue" run={add}>
          <Field name="name" label="Name" required />
          <VhostChoice value={vhost} />
          <Choice name="type" label="Type" options={["quorum", "classic", "stream"]} />
          <TableField name="arguments" label="Arguments" example="x-max-length = 100000" />
        </Action>
      </Heading>
      <List route={vhost ? path`queues/${vhost}` : "queues"} noun="queues" columns={columns} />
    </>
  )
}
