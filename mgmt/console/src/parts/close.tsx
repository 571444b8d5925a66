// Closing connections, with a reason that their clients are told.
import type { VNode } from "preact"
import { call, get, headerText, path } from "../api"
import { counted } from "../format"
import { useMay, useOwnName } from "../state"
import type { Connection, Page } from "../types"
import { Action } from "./dialog"
import { Field, type Values } from "./form"

// AMQP's reply text has 255 bytes, and begins with the name of the error.
const REASON_SIZE_MAX = 230

function close(route: string, value: Values): Promise<unknown> {
  const reason = headerText(value("reason"))
  if (reason.length > REASON_SIZE_MAX) throw new Error(`A reason may have at most ${REASON_SIZE_MAX} bytes.`)
  return call("DELETE", route, undefined, { headers: reason ? { "X-Reason": reason } : {} })
}

const Fields = (): VNode => (
  <>
    <p>What is not acknowledged goes back to the queues. Most clients connect again by themselves.</p>
    <Field name="reason" label="Reason" hint="The client is told it." />
  </>
)

function useMayClose(user: string): boolean {
  const ownName = useOwnName()
  return useMay() || user === ownName
}

export function Close({ connection }: { connection: Connection }): VNode | null {
  async function run(value: Values): Promise<string> {
    await close(path`connections/${connection.name}`, value)
    location.hash = "#/connections"
    return "Closed the connection."
  }
  if (!useMayClose(connection.user)) return null
  return (
    <Action label="Close" title="Close this connection?" vhost={connection.vhost} danger run={run}>
      <Fields />
    </Action>
  )
}

export function CloseAll({ user }: { user: string }): VNode | null {
  const route = path`connections/username/${user}`
  async function run(value: Values): Promise<string> {
    const { filtered_count: total } = await get<Page<unknown>>(`${route}?page=1&page_size=1`)
    if (total === 0) throw new Error(`${user} has no connections.`)
    await close(route, value)
    return `Closed ${counted(total, "connection")}.`
  }
  if (!useMayClose(user)) return null
  return (
    <Action
      label="Close user's connections"
      title={`Close ${user}'s connections, in all virtual hosts?`}
      danger
      run={run}
    >
      <Fields />
    </Action>
  )
}
