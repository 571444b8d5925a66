// The messages of a queue that are held up: by a paused group, or by a consumer that has not acknowledged them.
import type { VNode } from "preact"
import { call, queueRoute } from "../api"
import { count, duration, visible } from "../format"
import { useApi } from "../state"
import type { Queue, Unacked } from "../types"
import { Action } from "./dialog"
import { Await, Badge, Card, ConnectionLink, Name } from "./layout"
import { type Column, PagedRows } from "./table"

const PAGE_SIZE = 10

interface PausedGroup {
  group: string
  group_base64: string
  messages: number
}

const isBinary = ({ group }: PausedGroup): boolean => group.includes("\ufffd")
const nameOf = (row: PausedGroup): string => (isBinary(row) ? row.group_base64 : visible(row.group))

const Shortened = ({ shown, total = 0 }: { shown: number; total?: number }): VNode | null =>
  shown >= PAGE_SIZE && total > shown ? (
    <small>
      The list has {count(shown)} of {count(total)}.
    </small>
  ) : null

export function PausedGroups({ queue }: { queue: Queue }): VNode {
  const loaded = useApi<PausedGroup[]>(`${queueRoute(queue)}/paused-groups`, 5000)
  const resume = (row: PausedGroup): Promise<string> =>
    call("POST", `${queueRoute(queue)}/resume`, { group_base64: row.group_base64 }).then(
      () => `Resumed ${nameOf(row)}.`,
    )
  const columns: Column<PausedGroup>[] = [
    {
      title: "Group",
      cell: (row) => (
        <>
          {nameOf(row)} {isBinary(row) && <Badge>base64</Badge>}
        </>
      ),
    },
    { title: "Waiting", number: true, cell: (row) => count(row.messages) },
    {
      title: "",
      number: true,
      cell: (row) => (
        <Action label="Resume" title={`Resume ${nameOf(row)}?`} danger run={() => resume(row)}>
          <p>Its messages go on without the one that died. Redrive that instead to keep their order.</p>
        </Action>
      ),
    },
  ]
  return (
    <Card title="Paused groups">
      <Await of={loaded}>
        {(rows) => (
          <>
            <PagedRows columns={columns} rows={rows} pageSize={PAGE_SIZE} empty="None." />
            <Shortened shown={rows.length} total={queue.paused_groups} />
          </>
        )}
      </Await>
    </Card>
  )
}

const unackedColumns: Column<Unacked>[] = [
  { title: "Held by", cell: (row) => (row.connection ? <ConnectionLink name={row.connection} /> : "the broker") },
  { title: "Consumer", minor: true, cell: (row) => <Name of={row.consumer_tag || "(a get)"} /> },
  { title: "User", minor: true, cell: (row) => row.user },
  { title: "Message", number: true, minor: true, cell: (row) => row.id },
  { title: "For", number: true, cell: (row) => duration(row.held_ms / 1000) },
]

export function UnackedMessages({ queue }: { queue: Queue }): VNode {
  const loaded = useApi<Unacked[]>(`${queueRoute(queue)}/unacked`, 5000)
  return (
    <Card title="Unacked messages">
      <Await of={loaded}>
        {(rows) => (
          <>
            <PagedRows
              columns={unackedColumns}
              rows={rows.toSorted((a, b) => b.held_ms - a.held_ms)}
              pageSize={PAGE_SIZE}
              empty="None."
            />
            <Shortened shown={rows.length} total={queue.messages_unacknowledged} />
          </>
        )}
      </Await>
    </Card>
  )
}
