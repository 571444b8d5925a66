// Users and their permissions.
import type { VNode } from "preact"
import { call, path } from "../api"
import { Action, Field, type Values, VhostChoice } from "../parts/form"
import { Await, Badge, Card, Heading } from "../parts/layout"
import { type Column, List, Rows } from "../parts/table"
import { useApi } from "../state"
import type { Permission, User } from "../types"

const ACCESSES = ["configure", "write", "read"] as const

const tagsOf = (user: User): VNode[] => user.tags.map((tag) => <Badge>{tag}</Badge>)

const TagsField = ({ user }: { user?: User }): VNode => (
  <Field
    name="tags"
    label="Tags"
    value={user?.tags.join(", ")}
    hint="For this console: management, policymaker, monitoring or administrator. Clients need none."
  />
)

const userColumns: Column<User>[] = [
  { title: "Name", sort: "name", cell: (user) => <a href={path`#/users/${user.name}`}>{user.name}</a> },
  { title: "Tags", cell: tagsOf },
]

async function add(value: Values): Promise<string> {
  const route = path`users/${value("name")}`
  if (await call("GET", route).catch(() => false)) throw new Error("A user has that name already.")
  await call("PUT", route, { password: value("password"), tags: value("tags") })
  location.hash = `#/${route}`
  return `Added ${value("name")}, who needs a permission next.`
}

export function UsersPage(): VNode {
  return (
    <>
      <Heading title="Users">
        <Action label="Add user" run={add}>
          <Field name="name" label="Name" required />
          <Field name="password" label="Password" type="password" autoComplete="new-password" required />
          <TagsField />
        </Action>
      </Heading>
      <List route="users" noun="users" columns={userColumns} />
    </>
  )
}

function Permit({ user, given }: { user: string; given?: Permission }): VNode {
  async function run(value: Values): Promise<string> {
    await call(
      "PUT",
      path`permissions/${given?.vhost ?? value("vhost")}/${user}`,
      Object.fromEntries(ACCESSES.map((access) => [access, value(access)])),
    )
    return `Set the permission of ${user}.`
  }
  return (
    <Action label={given ? "Change" : "Add permission"} title={`What ${user} may do`} run={run}>
      {given ? <p>In {given.vhost}</p> : <VhostChoice />}
      {ACCESSES.map((access) => (
        <Field name={access} label={`May ${access}`} value={given?.[access] ?? ".*"} />
      ))}
      <small>Each is a regular expression for names of queues and exchanges. An empty one allows nothing.</small>
    </Action>
  )
}

function Revoke({ user, vhost }: Permission): VNode {
  const run = (): Promise<string> => call("DELETE", path`permissions/${vhost}/${user}`).then(() => "Revoked.")
  return (
    <Action label="Revoke" title={`Shut ${user} out of ${vhost}?`} danger run={run}>
      <p>Their consumers there stop at once.</p>
    </Action>
  )
}

const permissionColumns: Column<Permission>[] = [
  { title: "Virtual host", cell: (permission) => permission.vhost },
  ...ACCESSES.map((access) => ({
    title: `May ${access}`,
    cell: (row: Permission) => (row[access] ? <code>{row[access]}</code> : <small>nothing</small>),
  })),
  {
    title: "",
    number: true,
    cell: (row) => (
      <>
        <Permit user={row.user} given={row} /> <Revoke {...row} />
      </>
    ),
  },
]

function UserActions({ user }: { user: User }): VNode {
  const route = path`users/${user.name}`
  const change = (value: Values): Promise<string> =>
    call("PATCH", route, { tags: value("tags"), password: value("password") || undefined }).then(() => "Saved.")
  async function remove(): Promise<string> {
    await call("DELETE", route)
    location.hash = "#/users"
    return `Deleted ${user.name}.`
  }
  return (
    <>
      <Action label="Edit" title={`Edit ${user.name}`} run={change}>
        <Field
          name="password"
          label="New password"
          type="password"
          autoComplete="new-password"
          hint="Leave it empty to keep the old one."
        />
        <TagsField user={user} />
      </Action>
      <Action label="Delete" title={`Delete ${user.name}?`} danger run={remove}>
        <p>Their connections close, and their permissions go.</p>
      </Action>
    </>
  )
}

export function UserPage({ name }: { name: string }): VNode {
  const user = useApi<User>(path`users/${name}`).data
  const permissions = useApi<Permission[]>(path`users/${name}/permissions`)
  return (
    <>
      <Heading title={name} about={user && tagsOf(user)}>
        {user && <UserActions user={user} />}
      </Heading>
      <Card title="Permissions" actions={user && <Permit user={name} />}>
        <Await of={permissions}>
          {(rows) => <Rows columns={permissionColumns} rows={rows} empty="None, so this user cannot connect." />}
        </Await>
      </Card>
    </>
  )
}
