import type { VNode } from "preact"
import { call, path } from "../api"
import { counted, length } from "../format"
import { Action, Choice, Field, type Values } from "../parts/form"
import { Heading } from "../parts/layout"
import { type Column, List } from "../parts/table"
import type { Vhost } from "../types"

function Delete({ name, messages }: Vhost): VNode {
  async function run(value: Values): Promise<string> {
    if (value("name") !== name) throw new Error("That is not its name.")
    await call("DELETE", path`vhosts/${name}`)
    return `Deleted ${name}.`
  }
  return (
    <Action label="Delete" title={`Delete ${name}?`} danger run={run}>
      <p>This removes its queues, exchanges and policies, and {counted(messages, "message")}, for good.</p>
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
        {vhost.name}
        <small class="line">{vhost.description}</small>
      </>
    ),
  },
  {
    title: "Holds",
    cell: ({ name }) => (
      <>
        <a href={path`#/queues/${name}`}>queues</a>, <a href={path`#/exchanges/${name}`}>exchanges</a>
      </>
    ),
  },
  { title: "Default queue type", minor: true, cell: (vhost) => vhost.default_queue_type },
  { title: "Messages", sort: "messages", number: true, minor: true, cell: (vhost) => length(vhost, "messages") },
  { title: "", number: true, cell: (vhost) => <Delete {...vhost} /> },
]

async function add(value: Values): Promise<string> {
  await call("PUT", path`vhosts/${value("name")}`, {
    description: value("description"),
    default_queue_type: value("type"),
  })
  return `Added the virtual host ${value("name")}.`
}

export function VhostsPage(): VNode {
  return (
    <>
      <Heading title="Virtual hosts">
        <Action label="Add virtual host" run={add}>
          <Field name="name" label="Name" required />
          <Field name="description" label="Description" />
          <Choice name="type" label="Default queue type" options={["classic", "quorum", "stream"]} />
        </Action>
      </Heading>
      <List route="vhosts" noun="virtual hosts" columns={columns} />
    </>
  )
}
