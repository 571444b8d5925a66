// What only a stream's page has: its retained range, and where each group is in it.
import type { VNode } from "preact"
import { call, path } from "../api"
import { bytes, count, counted, duration, length, rate } from "../format"
import { Charts } from "../parts/chart"
import { Action, Field, type Values } from "../parts/form"
import { Alert, Await, Card, ConnectionLink, Empty, Figures, NEAR_LIMIT, toneOf } from "../parts/layout"
import { type Column, Rows } from "../parts/table"
import { useApi } from "../state"
import type { Group, NativeConsumer, Stream } from "../types"

const SHOWN_MAX = 100

const groupsOf = ({ vhost, name }: Stream): string => path`stream/groups/${vhost}/${name}`

interface GroupProps {
  stream: Stream
  group: Group
}

function GroupActions({ stream, group }: GroupProps): VNode {
  const route = groupsOf(stream) + path`/${group.name}`
  const seek = (value: Values): Promise<string> =>
    call("PUT", route, { offset: value("offset").trim() }).then(() => `Moved ${group.name}.`)
  const forget = (): Promise<string> => call("DELETE", route).then(() => `Deleted ${group.name}.`)
  return (
    <div class="buttons">
      <Action label="Seek" title={`Move ${group.name}?`} danger run={seek}>
        <p>Its members move too. Going back repeats messages, and going forward leaves them unread.</p>
        <Field
          name="offset"
          label="To"
          required
          hint={`first, last, next, an offset, or a time such as ${new Date().toISOString().slice(0, 19)}Z`}
        />
      </Action>
      <Action label="Delete" title={`Delete ${group.name}?`} danger run={forget}>
        <p>Its offset is forgotten, and its members are cut off.</p>
      </Action>
    </div>
  )
}

function Position({ stream, group }: GroupProps): VNode {
  const { first_offset: first, next_offset: next } = stream
  const share = Math.min(Math.max(((group.offset ?? next) - first) / Math.max(next - first, 1), 0), 1)
  const at = group.offset === null ? "no offset yet" : `at ${count(group.offset)}`
  return (
    <li>
      <span>
        {group.name}
        <small class="line">
          {counted(group.members, "member")}, {at}
        </small>
      </span>
      <div class={`track ${toneOf(group.limit_percent)}`}>
        <span style={{ left: `${100 * share}%` }} />
      </div>
      <span>
        {group.lag ? `${count(group.lag)} behind` : "up to date"}
        <small class="line">{group.lag > 0 && `by ${duration(group.lag_seconds)}`}</small>
      </span>
      <GroupActions stream={stream} group={group} />
    </li>
  )
}

function Warning({ group }: { group: Group }): VNode | null {
  if (group.skipped)
    return (
      <Alert>
        Retention has taken {counted(group.skipped, "message")} that {group.name} had not read.
      </Alert>
    )
  if (group.limit_percent < NEAR_LIMIT) return null
  return (
    <Alert tone="warn">
      Retention is near {group.name}: its oldest unread message is at {group.limit_percent}% of the limit.
    </Alert>
  )
}

function Timeline({ stream, groups }: { stream: Stream; groups: Group[] }): VNode {
  const shown = groups
    .toSorted((a, b) => b.lag - a.lag)
    .slice(0, SHOWN_MAX)
    .sort((a, b) => a.name.localeCompare(b.name))
  return (
    <>
      {shown.map((group) => (
        <Warning group={group} />
      ))}
      <ul class="timeline">
        <li>
          <small>Retained</small>
          <small class="ends">
            <span>
              {count(stream.first_offset)}
              <br />
              {duration(stream.oldest_message_age_seconds)} ago
            </span>
            <span>
              {count(stream.next_offset)}
              <br />
              now
            </span>
          </small>
        </li>
        {shown.map((group) => (
          <Position key={group.name} stream={stream} group={group} />
        ))}
      </ul>
      {groups.length === 0 && <Empty>It has no groups. A consumer makes one with the argument x-stream-group.</Empty>}
      {groups.length > SHOWN_MAX && <Empty>These are the furthest behind, of {count(groups.length)}.</Empty>}
    </>
  )
}

const nativeColumns: Column<NativeConsumer>[] = [
  { title: "Connection", cell: (consumer) => <ConnectionLink name={consumer.connection_details.name} /> },
  { title: "State", minor: true, cell: (consumer) => consumer.activity_status.replace("_", " ") },
  { title: "Offset", number: true, cell: (consumer) => count(consumer.offset) },
  { title: "Behind", number: true, cell: (consumer) => count(consumer.offset_lag) },
]

export function StreamParts({ stream }: { stream: Stream }): VNode {
  const groups = useApi<Group[]>(groupsOf(stream))
  const natives = useApi<NativeConsumer[]>(path`stream/consumers/${stream.vhost}`, 5000).data?.filter(
    (consumer) => consumer.queue.name === stream.name,
  )
  return (
    <>
      <Figures
        of={{
          Retained: length(stream, "messages_ready"),
          Size: bytes(stream.message_bytes_retained),
          Oldest: duration(stream.oldest_message_age_seconds),
          In: rate(stream.message_stats, "publish"),
          Out: rate(stream.message_stats, "deliver_get"),
        }}
      />
      {!stream.stale && (
        <Card title="Groups">
          <Await of={groups}>{(rows) => <Timeline stream={stream} groups={rows} />}</Await>
        </Card>
      )}
      <Charts rates={stream.message_stats} lengths={stream} title="Length" isStream />
      {natives?.length ? (
        <Card title="Native consumers">
          <Rows columns={nativeColumns} rows={natives} empty="" />
        </Card>
      ) : null}
    </>
  )
}
