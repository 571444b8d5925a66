// What only a stream's page has: its retained range, and where each group is in it.
import type { VNode } from "preact"
import { call, path } from "../api"
import { bytes, count, counted, duration, length, rate } from "../format"
import { Charts } from "../parts/chart"
import { Action } from "../parts/dialog"
import { Field, type Values } from "../parts/form"
import { Alert, Await, Card, ConnectionLink, Empty, Figures, Name, NEAR_LIMIT, toneOf } from "../parts/layout"
import { type Column, PagedRows, usePages } from "../parts/table"
import { hasTiers, InheritedObjects, percentOf, Tiers } from "../parts/tiers"
import { useApi } from "../state"
import type { Group, NativeConsumer, Setting, Stream } from "../types"

const GROUPS_PER_PAGE = 20
const UNIT_SECONDS: Record<string, number> = { s: 1, m: 60, h: 3600, D: 86_400, M: 30 * 86_400, Y: 365 * 86_400 }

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
  const at = group.offset === null ? "no offset yet" : `at ${count(group.offset)}`
  return (
    <li>
      <span>
        <Name of={group.name} />
        <small class="line">
          {counted(group.members, "member")}, {at}
        </small>
      </span>
      <div class={`track ${toneOf(group.limit_percent)}`}>
        <span style={{ left: `${percentOf(stream, group.offset ?? stream.next_offset)}%` }} />
      </div>
      <span>
        {group.lag ? `${count(group.lag)} behind` : "up to date"}
        <small class="line">{group.lag > 0 && `by ${duration(group.lag_seconds)}`}</small>
      </span>
      <GroupActions stream={stream} group={group} />
    </li>
  )
}

function Warning({ group }: { group: Group }): VNode {
  if (group.skipped)
    return (
      <Alert>
        Retention has taken {counted(group.skipped, "message")} that {group.name} had not read.
      </Alert>
    )
  return (
    <Alert tone="warn">
      Retention is near {group.name}: its oldest unread message is at {group.limit_percent}% of the limit.
    </Alert>
  )
}

function Timeline({ stream, groups }: { stream: Stream; groups: Group[] }): VNode {
  // The order is by name, so that a row stays on its page. The warnings cover all pages.
  const [shown, pager] = usePages(
    groups.toSorted((a, b) => a.name.localeCompare(b.name)),
    GROUPS_PER_PAGE,
  )
  const [warned, warningPager] = usePages(
    groups.filter((group) => group.skipped || group.limit_percent >= NEAR_LIMIT),
    5,
  )
  return (
    <>
      {warned.map((group) => (
        <Warning group={group} />
      ))}
      {warningPager}
      <ul class="timeline">
        <li>
          <small>Retained</small>
          <small class="ends">
            <span>
              {count(stream.first_offset)}
              <br />
              {stream.messages ? `${duration(stream.oldest_message_age_seconds)} ago` : "empty"}
            </span>
            <span>
              {count(stream.next_offset)}
              <br />
              now
            </span>
          </small>
        </li>
        {hasTiers(stream) && <Tiers stream={stream} />}
        {shown.map((group) => (
          <Position key={group.name} stream={stream} group={group} />
        ))}
      </ul>
      {groups.length === 0 && <Empty>It has no groups. A consumer makes one with the argument x-stream-group.</Empty>}
      {pager}
    </>
  )
}

const nativeColumns: Column<NativeConsumer>[] = [
  { title: "Connection", cell: (consumer) => <ConnectionLink name={consumer.connection_details.name} /> },
  { title: "State", minor: true, cell: (consumer) => consumer.activity_status.replace("_", " ") },
  { title: "Offset", number: true, cell: (consumer) => count(consumer.offset) },
  { title: "Behind", number: true, cell: (consumer) => count(consumer.offset_lag) },
]

/** Says why a stream is over a limit and still has its oldest messages. */
function explainRetention(stream: Stream, settings: Setting[]): string | undefined {
  const valueOf = (key: string): unknown => settings.find((setting) => setting.key === key)?.value
  const [, number, unit = ""] = /^(\d+)(\D)$/.exec(String(valueOf("max-age"))) ?? []
  const isTooOld = stream.oldest_message_age_seconds > Number(number) * (UNIT_SECONDS[unit] ?? NaN)
  const isTooLarge = stream.message_bytes_retained > Number(valueOf("max-length-bytes"))
  if (stream.stale || !(isTooOld || isTooLarge)) return undefined
  const pieces = stream.remote_bytes ? "objects and segments" : "segments"
  const start = `It is over its ${isTooLarge ? "max-length-bytes" : "max-age"}, but retention removes only whole ${pieces}`
  if (!stream.remote_bytes && stream.message_bytes_retained < (stream.segment_size ?? 0))
    return `${start}, and never the newest. It holds less than one segment, which closes at ${bytes(stream.segment_size)}.`
  if (isTooLarge) return `${start}, and never the one with the newest message.`
  const hold = valueOf("retention-hold") === true ? ", and every group has acknowledged it (retention-hold)" : ""
  return `${start}. The oldest goes when its newest message is that old${hold}.`
}

function Groups({ stream }: { stream: Stream }): VNode {
  const groups = useApi<Group[]>(groupsOf(stream))
  return (
    <Card title={hasTiers(stream) ? "Tiers and groups" : "Groups"}>
      <Await of={groups}>{(rows) => <Timeline stream={stream} groups={rows} />}</Await>
    </Card>
  )
}

export function StreamParts({ stream, settings }: { stream: Stream; settings: Setting[] }): VNode {
  const natives = useApi<NativeConsumer[]>(
    path`stream/consumers/${stream.vhost}?where=${`queue.name=${stream.name}`}`,
    5000,
  )
  const retention = explainRetention(stream, settings)
  return (
    <>
      <Figures
        of={{
          Retained: length(stream, "messages_ready"),
          Size: bytes(stream.message_bytes_retained),
          "Segment size": bytes(stream.stale ? undefined : stream.segment_size),
          Oldest: duration(stream.stale || !stream.messages ? undefined : stream.oldest_message_age_seconds),
          In: rate(stream.message_stats, "publish"),
          Out: rate(stream.message_stats, "deliver_get"),
        }}
      />
      {retention && <Alert tone="plain">{retention}</Alert>}
      {stream.remote_inherited_epochs > 0 && <InheritedObjects />}
      {!stream.stale && <Groups stream={stream} />}
      <Charts rates={stream.message_stats} lengths={stream} title="Length" isStream />
      {natives.data?.length ? (
        <Card title="Native consumers">
          <Await of={natives}>{(rows) => <PagedRows columns={nativeColumns} rows={rows} empty="" />}</Await>
        </Card>
      ) : null}
    </>
  )
}
