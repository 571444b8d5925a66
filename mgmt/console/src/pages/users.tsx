// Users and their permissions.
import type { VNode } from "preact"
import { call, followPassword, get, IF_NEW, path } from "../api"
import { visible } from "../format"
import { CloseAll } from "../parts/close"
import { Action } from "../parts/dialog"
import { Field, NameField, type Values, warnOfSpaces } from "../parts/form"
import { Alert, Await, Badge, Card, Heading, Name } from "../parts/layout"
import { type Column, List, Rows } from "../parts/table"
import { VhostChoice } from "../parts/vhost_choice"
import { useApi, useOwnName } from "../state"
import type { Permission, User } from "../types"

const ACCESSES = ["configure", "write", "read"] as const
const TAGS = ["management", "policymaker", "monitoring", "administrator", "impersonator"]

const tagsOf = (user: User): VNode[] => user.tags.map((tag) => <Badge>{tag}</Badge>)

const splitTags = (text: string): string[] => text.split(/[, ]+/).filter(Boolean)

function warnOfTags(text: string): string | false {
  const unknown = splitTags(text).filter((tag) => !TAGS.includes(tag))
  return (
    unknown.length > 0 &&
    `The broker knows no tag ${unknown.map((tag) => `“${tag}”`).join(" or ")}, so it allows nothing.`
  )
}

function warnOfName(name: string): string | false {
  if (name.includes(":")) return "A name with a colon cannot log in to this console or to the HTTP API."
  if (name === "guest") return "By default, guest can log in only from the broker's own machine."
  return warnOfSpaces(name)
}

/** Refuses to take the last administrator away. Only those who can log in here count. */
async function checkOtherAdministrators({ name, tags }: User): Promise<void> {
  if (!tags.includes("administrator")) return
  const users = await get<User[]>("users?columns=name,tags,password_hash")
  const canAdminister = (user: User): boolean =>
    user.tags.includes("administrator") && Boolean(user.password_hash) && !user.name.includes(":")
  if (!users.some((user) => user.name !== name && canAdminister(user)))
    throw new Error(`${name} is the last administrator. Make another user one first.`)
}

const TagsField = ({ user }: { user?: User }): VNode => (
  <Field
    name="tags"
    label="Tags"
    value={user?.tags.join(", ")}
    warn={warnOfTags}
    hint="For this console: management, policymaker, monitoring or administrator. Clients need none."
  />
)

const userColumns: Column<User>[] = [
  {
    title: "Name",
    sort: "name",
    cell: (user) => (
      <a href={path`#/users/${user.name}`}>
        <Name of={user.name} />
      </a>
    ),
  },
  { title: "Tags", cell: tagsOf },
]

async function add(value: Values): Promise<string> {
  const route = path`users/${value("name")}`
  await call("PUT", route, { password: value("password"), tags: value("tags") }, IF_NEW)
  location.hash = `#/${route}`
  return `Added ${value("name")}, who needs a permission next.`
}

export function UsersPage(): VNode {
  return (
    <>
      <Heading title="Users">
        <Action label="Add user" run={add}>
          <NameField warn={warnOfName} />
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
      given ? {} : IF_NEW,
    )
    return `Set the permission of ${user}.`
  }
  return (
    <Action label={given ? "Change" : "Add permission"} title={`What ${user} may do`} vhost={given?.vhost} run={run}>
      {!given && <VhostChoice />}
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
    <Action label="Revoke" title={`Shut ${user} out of ${visible(vhost)}?`} danger run={run}>
      <p>Their consumers there stop at once.</p>
    </Action>
  )
}

const permissionColumns: Column<Permission>[] = [
  { title: "Virtual host", cell: (permission) => visible(permission.vhost) },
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
  const isSelf = useOwnName() === user.name
  async function change(value: Values): Promise<string> {
    const password = value("password") || undefined
    if (!splitTags(value("tags")).includes("administrator")) await checkOtherAdministrators(user)
    const saved = call("PATCH", route, { tags: value("tags"), password })
    await (isSelf && password ? followPassword(saved, user.name, password) : saved)
    return `Saved ${user.name}${password ? ", with the new password" : ""}.`
  }
  async function remove(): Promise<string> {
    await checkOtherAdministrators(user)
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
      <CloseAll user={user.name} />
      <Action label="Delete" title={`Delete ${user.name}?`} danger run={remove}>
        <p>Their connections close, and their permissions go.</p>
        {isSelf && <Alert>This is your own user, so you will be logged out.</Alert>}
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
