import type { VNode } from "preact"
import { call, IF_NEW, LONG_JOB, path } from "../api"
import { count, length, loss, visible } from "../format"
import { Action } from "../parts/dialog"
import { Choice, Field, NameField, type Values } from "../parts/form"
import { Heading, Name } from "../parts/layout"
import { type Column, List } from "../parts/table"
import type { Vhost } from "../types"

function Delete(vhost: Vhost): VNode {
  const { name } = vhost
  async function run(value: Values): Promise<string> {
    if (value("name") !== name) throw new Error("That is not its name.")
    await call("DELETE", path`vhosts/${name}`, undefined, LONG_JOB)
    return `Deleted ${visible(name)}.`
  }
  return (
    <Action label="Delete" title={`Delete ${visible(name)}?`} danger run={run}>
      <p>This removes its queues, exchanges and policies, and {loss(vhost, "messages", "message")}, for good.</p>
      <Field name="name" label="Type its name to go on" required />
    </Action>
  )
}

const columns: Column<Vhost>[] = [
  {
    title: "Name",
    sort: "name",
    cell: (vhost) => (
      <>
        <Name of={vhost.name} />
        <small class="line">{vhost.description}</small>
      </>
    ),
  },
  {
    title: "Holds",
    cell: ({ name }) => (
      <>
        <a href={path`#/queues?vhost=${name}`}>queues</a>, <a href={path`#/exchanges?vhost=${name}`}>exchanges</a>
      </>
    ),
  },
  { title: "Default queue type", minor: true, cell: (vhost) => vhost.default_queue_type },
  { title: "Messages", sort: "messages", number: true, minor: true, cell: (vhost) => length(vhost, "messages") },
  {
    title: "MQTT",
    minor: true,
    cell: ({ mqtt_retained_messages: retained, mqtt_sessions: sessions }) =>
      retained !== undefined && `retained: ${count(retained)}, sessions: ${count(sessions)}`,
  },
  { title: "", number: true, cell: (vhost) => <Delete {...vhost} /> },
]

async function add(value: Values): Promise<string> {
  await call(
    "PUT",
    path`vhosts/${value("name")}`,
    { description: value("description"), default_queue_type: value("type") },
    IF_NEW,
  )
  return `Added the virtual host ${visible(value("name"))}.`
}

export function VhostsPage(): VNode {
  return (
    <>
      <Heading title="Virtual hosts">
        <Action label="Add virtual host" run={add}>
          <NameField />
          <Field name="description" label="Description" />
          <Choice name="type" label="Default queue type" options={["classic", "quorum", "stream"]} />
        </Action>
      </Heading>
      <List route="vhosts" noun="virtual hosts" columns={columns} />
    </>
  )
}
