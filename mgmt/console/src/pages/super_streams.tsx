// Super streams. The broker keeps each as an exchange and its partitions, and these pages put them together again.
import type { VNode } from "preact"
import { call, exchangeRoute, find, get, path, queueRoute } from "../api"
import { bytes, count, counted, duration, length, loss, rate, visible } from "../format"
import { keyOf } from "../parts/bindings"
import { Action } from "../parts/dialog"
import { Choice, Field, NameField, optionalInteger, type Values } from "../parts/form"
import { Alert, Await, Card, ExchangeLink, Figures, Heading, Name, QueueLink, QueueState } from "../parts/layout"
import { readSettings, SettingsField } from "../parts/settings_field"
import { type Column, List, PagedRows } from "../parts/table"
import { useVhostFilter, VhostChoice } from "../parts/vhost_choice"
import { usePoll } from "../state"
import type { Binding, Exchange, Group, Lengths, Named, Stream } from "../types"

const CONCURRENT_READS = 4
const ROUTINGS = { "binding key": "key", "hash of the routing key": "hash" }

const routeOf = ({ vhost, name }: Named): string => path`stream/super-streams/${vhost}/${name}`

/* ---- The list ---- */

function Add(): VNode {
  const use = { name: "arguments", user: "stream" }
  async function run(value: Values): Promise<string> {
    const named = { vhost: value("vhost"), name: value("name") }
    if (await find(exchangeRoute(named))) throw new Error("An exchange has that name already. Nothing was changed.")
    const settings = Object.entries(await readSettings(value, use))
    await call("PUT", routeOf(named), {
      partitions: optionalInteger(value("partitions")),
      "binding-keys": value("keys") || undefined,
      routing: ROUTINGS[value("routing") as keyof typeof ROUTINGS],
      arguments: Object.fromEntries(settings.map(([key, setting]) => [key, String(setting)])),
    })
    return `Added the super stream ${visible(named.name)}.`
  }
  return (
    <Action label="Add super stream" run={run}>
      <NameField />
      <VhostChoice />
      <div class="pairs">
        <Field name="partitions" label="Number of partitions" type="number" />
        <Field name="keys" label="Or their binding keys" hint="Separated by commas." />
      </div>
      <Choice name="routing" label="AMQP publishes are routed by" options={Object.keys(ROUTINGS)} />
      <SettingsField {...use} label="Settings of each partition" />
    </Action>
  )
}

const columns: Column<Exchange>[] = [
  {
    title: "Name",
    sort: "name",
    cell: ({ vhost, name }) => (
      <a href={path`#/super-streams/${vhost}/${name}`}>
        <Name of={name} />
      </a>
    ),
  },
  { title: "Virtual host", sort: "vhost", cell: (exchange) => visible(exchange.vhost) },
  { title: "Routed by", cell: (exchange) => (exchange.type === "x-super-stream" ? "hash" : "binding key") },
]

export function SuperStreamsPage(): VNode {
  const { suffix, filter } = useVhostFilter()
  const query = { where: "arguments.x-super-stream" }
  return (
    <>
      <Heading title="Super streams">
        {filter}
        <Add />
      </Heading>
      <List route={`exchanges${suffix}`} noun="super streams" columns={columns} query={query} />
    </>
  )
}

/* ---- One super stream ---- */

interface Partition extends Stream {
  binding: Binding
  /** Undefined if the partition could not be asked. */
  groups?: Group[]
}

async function loadPartition(binding: Binding): Promise<Partition> {
  const { vhost, destination: name } = binding
  const stream = await get<Stream>(queueRoute({ vhost, name }))
  const isReadable = stream.type === "stream" && !stream.stale
  const groups = isReadable
    ? await get<Group[]>(path`stream/groups/${vhost}/${name}`).catch(() => undefined)
    : undefined
  return { ...stream, binding, groups }
}

async function loadPartitions(exchange: Named): Promise<Partition[]> {
  await get(`${exchangeRoute(exchange)}?columns=name`)
  const orderOf = (binding: Binding): number => Number(binding.arguments["x-stream-partition-order"] ?? Infinity)
  const bindings = (await get<Binding[]>(`${exchangeRoute(exchange)}/bindings/source`))
    .filter((binding) => binding.destination_type === "queue")
    .sort((a, b) => orderOf(a) - orderOf(b))
  const partitions = new Map<string, Partition>()
  while (bindings.length)
    for (const partition of await Promise.all(bindings.splice(0, CONCURRENT_READS).map(loadPartition)))
      if (partition.type === "stream") partitions.set(partition.name, partition)
  return [...partitions.values()]
}

const sum = (values: (number | undefined)[]): number => values.reduce((total: number, value) => total + (value ?? 0), 0)

const lengthsOf = (partitions: Partition[]): Lengths => ({
  messages: sum(partitions.map((partition) => partition.messages)),
  stale: partitions.some((partition) => partition.stale),
})

interface SpreadGroup {
  name: string
  parts: (Group & { partition: Partition })[]
}

function groupsOf(partitions: Partition[]): SpreadGroup[] {
  const groups = new Map<string, SpreadGroup>()
  for (const partition of partitions)
    for (const group of partition.groups ?? []) {
      const spread = groups.get(group.name) ?? { name: group.name, parts: [] }
      spread.parts.push({ ...group, partition })
      groups.set(group.name, spread)
    }
  return [...groups.values()].sort((a, b) => a.name.localeCompare(b.name))
}

function furthestOf({ parts }: SpreadGroup): VNode | string {
  const worst = parts.reduce((a, b) => (b.lag > a.lag ? b : a))
  if (worst.lag === 0) return "–"
  return (
    <>
      <QueueLink {...worst.partition} />
      <small class="line">
        {count(worst.lag)} behind, by {duration(worst.lag_seconds)}
      </small>
    </>
  )
}

const groupColumns = (total: number): Column<SpreadGroup>[] => [
  {
    title: "Group",
    cell: ({ name, parts }) => (
      <>
        <Name of={name} />
        <small class={parts.length < total ? "line warn" : "line"}>
          on {parts.length} of {counted(total, "partition")}
        </small>
      </>
    ),
  },
  { title: "Furthest behind", cell: furthestOf },
  { title: "Skipped", number: true, minor: true, cell: ({ parts }) => count(sum(parts.map((part) => part.skipped))) },
  { title: "Lag", number: true, cell: ({ parts }) => count(sum(parts.map((part) => part.lag))) },
]

const partitionColumns: Column<Partition>[] = [
  { title: "Partition", cell: (partition) => <QueueLink {...partition} /> },
  { title: "Key", minor: true, cell: ({ binding }) => <code>{keyOf({ ...binding, arguments: {} })}</code> },
  { title: "State", cell: (partition) => <QueueState queue={partition} /> },
  { title: "Leader", minor: true, cell: (partition) => (partition.stale ? "–" : partition.node) },
  { title: "In", number: true, minor: true, cell: (partition) => rate(partition.message_stats, "publish") },
  { title: "Retained", number: true, cell: (partition) => length(partition, "messages") },
]

function Parts({ partitions }: { partitions: Partition[] }): VNode {
  const unread = partitions.filter((partition) => !partition.groups).length
  const lengths = lengthsOf(partitions)
  return (
    <>
      <Figures
        of={{
          Partitions: count(partitions.length),
          Retained: length(lengths, "messages"),
          Size: lengths.stale ? "–" : bytes(sum(partitions.map((partition) => partition.message_bytes_retained))),
        }}
      />
      <Card title="Groups">
        {unread > 0 && (
          <Alert tone="warn">These leave out {counted(unread, "partition")} whose groups could not be read.</Alert>
        )}
        <PagedRows
          columns={groupColumns(partitions.length)}
          rows={groupsOf(partitions)}
          empty={unread ? "" : "It has no groups."}
        />
      </Card>
      <Card title="Partitions">
        <PagedRows columns={partitionColumns} rows={partitions} empty="It has none." />
      </Card>
    </>
  )
}

export function SuperStreamPage(named: Named): VNode {
  const loaded = usePoll("partitions", () => loadPartitions(named), 5000)
  const { data: partitions } = loaded
  async function remove(): Promise<string> {
    await call("DELETE", routeOf(named))
    location.hash = "#/super-streams"
    return `Deleted ${named.name} and its partitions.`
  }
  const about = (
    <>
      Super stream in {visible(named.vhost)}, with the exchange <ExchangeLink {...named} />
    </>
  )
  return (
    <>
      <Heading title={named.name} about={about}>
        {partitions && (
          <Action label="Delete" title={`Delete ${named.name}?`} danger run={remove}>
            <p>
              This removes its exchange and {counted(partitions.length, "partition")} for good, with their groups and{" "}
              {loss(lengthsOf(partitions), "messages", "message")}.
            </p>
          </Action>
        )}
      </Heading>
      <Await of={loaded}>{(rows) => <Parts partitions={rows} />}</Await>
    </>
  )
}
