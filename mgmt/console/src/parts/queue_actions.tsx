// The buttons at the top of a queue's page.
import type { VNode } from "preact"
import { call, queueRoute, request } from "../api"
import { counted, loss } from "../format"
import type { Binding, Queue } from "../types"
import { isPartition, PartitionWarning } from "./bindings"
import { Action } from "./dialog"
import { Publish } from "./publish"
import { Move } from "./redrive"

const andParked = ({ messages_parked: parked }: Queue): string =>
  parked ? ` and ${counted(parked, "parked message")}` : ""

function Pause({ queue }: { queue: Queue }): VNode {
  const route = `${queueRoute(queue)}/pause`
  const pause = (): Promise<string> => call("PUT", route, {}).then(() => `Paused ${queue.name}.`)
  const resume = (): Promise<string> => call("DELETE", route).then(() => `Unpaused ${queue.name}.`)
  return queue.state === "paused" ? (
    <Action key="unpause" label="Unpause" title={`Unpause ${queue.name}?`} run={resume}>
      <p>Its consumers get messages again.</p>
    </Action>
  ) : (
    <Action key="pause" label="Pause" title={`Pause ${queue.name}?`} run={pause}>
      <p>Deliveries stop until it is unpaused, also over a restart. Publishes, limits and expiry go on.</p>
    </Action>
  )
}

function Purge({ queue }: { queue: Queue }): VNode {
  async function run(): Promise<string> {
    const { headers } = await request("DELETE", `${queueRoute(queue)}/contents`)
    return `Purged ${counted(Number(headers.get("X-Message-Count")), "message")}.`
  }
  return (
    <Action label="Purge" title={`Purge ${queue.name}?`} danger run={run}>
      <p>
        This removes {loss(queue, "messages_ready", "ready message")}
        {andParked(queue)} for good.
      </p>
    </Action>
  )
}

function Delete({ queue, bindings }: { queue: Queue; bindings: Binding[] }): VNode {
  async function run(): Promise<string> {
    await call("DELETE", queueRoute(queue))
    location.hash = "#/queues"
    return `Deleted ${queue.name}.`
  }
  return (
    <Action label="Delete" title={`Delete ${queue.name}?`} danger run={run}>
      <p>
        This removes it for good, with its bindings and {loss(queue, "messages", "message")}
        {andParked(queue)}.
      </p>
      {bindings.filter(isPartition).map((binding) => (
        <PartitionWarning {...binding} />
      ))}
    </Action>
  )
}

export const QueueActions = ({ queue, bindings }: { queue: Queue; bindings: Binding[] }): VNode => (
  <>
    <Publish exchange={{ vhost: queue.vhost, name: "" }} queue={queue.name} />
    {queue.type !== "stream" && (
      <>
        <Pause queue={queue} />
        <Move from={queue} />
        <Purge queue={queue} />
      </>
    )}
    <Delete queue={queue} bindings={bindings} />
  </>
)
