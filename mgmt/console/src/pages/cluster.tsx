// The nodes, the queues that depend on them, and what was found damaged.
import type { VNode } from "preact"
import { call, path } from "../api"
import { count, counted, dateTime, visible } from "../format"
import { Action } from "../parts/dialog"
import { Await, Card, Heading, QueueLink, QueueState } from "../parts/layout"
import { nodeColumns, Outage } from "../parts/nodes"
import { type Column, List, PagedRows, Rows } from "../parts/table"
import { useApi, useMay } from "../state"
import type { ClusterNode, Damage, Queue } from "../types"

function Maintenance({ node }: { node: ClusterNode }): VNode {
  const route = path`node/maintenance?node=${node.name}`
  const revive = (): Promise<string> => call("DELETE", route).then(() => `${node.name} takes clients again.`)
  const drain = (): Promise<string> => call("PUT", route, {}).then(() => `${node.name} is being drained.`)
  return node.being_drained ? (
    <Action key="revive" label="Revive" title={`Revive ${node.name}?`} run={revive}>
      <p>It takes clients and leaders again. Rebalance afterwards to move leaders back.</p>
    </Action>
  ) : (
    <Action key="drain" label="Drain" title={`Drain ${node.name}?`} danger run={drain}>
      <p>
        Its clients are disconnected and new ones refused, and its leaders move to other nodes. Exclusive queues go with
        their connections. This lasts until it is revived or restarted.
      </p>
    </Action>
  )
}

function Rebalance(): VNode {
  const run = (): Promise<string> => call("POST", "rebalance/queues", {}).then(() => "The leaders are being moved.")
  return (
    <Action label="Rebalance" title="Rebalance the leaders?" run={run}>
      <p>
        The leaders of quorum queues and streams are spread evenly over the running nodes. Messages that are unacked
        when a leader moves may be delivered again.
      </p>
    </Action>
  )
}

function membersOf(queue: Queue): VNode {
  const { members, online = [] } = queue
  if (!members) return <>only on {queue.node}</>
  const down = members.filter((member) => !online.includes(member))
  return (
    <>
      {online.length} of {members.length} up
      <small class="line">{down.length > 0 && `down: ${down.join(", ")}`}</small>
    </>
  )
}

const queueColumns: Column<Queue>[] = [
  { title: "Queue", sort: "name", cell: (queue) => <QueueLink {...queue} /> },
  { title: "Virtual host", sort: "vhost", minor: true, cell: (queue) => visible(queue.vhost) },
  { title: "Type", sort: "type", minor: true, cell: (queue) => queue.type },
  { title: "State", cell: (queue) => <QueueState queue={queue} /> },
  { title: "Members", cell: membersOf },
]

const lagColumns: Column<Queue>[] = [
  ...queueColumns.slice(0, 3),
  { title: "Leader", minor: true, cell: (queue) => queue.node },
  { title: "Entries behind", number: true, cell: (queue) => count(queue.replica_lag) },
]

function placeOf({ vhost, queue }: Damage): VNode {
  if (vhost === null || queue === null) return <>Unknown, or deleted</>
  return (
    <>
      <QueueLink vhost={vhost} name={queue} /> <small>in {visible(vhost)}</small>
    </>
  )
}

const offsetsOf = ({ first_offset: first, last_offset: last }: Damage): string =>
  first === null || last === null ? "–" : `${count(first)} to ${count(last)}`

const damageColumns: Column<Damage>[] = [
  {
    title: "Queue",
    cell: (damage) => (
      <>
        {placeOf(damage)}
        <small class="line">
          {damage.node}, {dateTime(damage.time)}
        </small>
      </>
    ),
  },
  { title: "Offsets", minor: true, cell: offsetsOf },
  { title: "File", minor: true, cell: (damage) => <code>{damage.file}</code> },
  { title: "Messages lost", number: true, cell: ({ messages }) => (messages === null ? "unknown" : count(messages)) },
]

function DamageReports(): VNode {
  const loaded = useApi<Damage[]>("damage")
  const total = loaded.data?.length ?? 0
  const run = (): Promise<string> => call("DELETE", "damage").then(() => "Acknowledged the damage.")
  const acknowledge = useMay() && total > 0 && (
    <Action label="Acknowledge" title={`Acknowledge ${counted(total, "report")}?`} danger run={run}>
      <p>The reports go, and the health check passes again. Queues that have stopped go on without what was lost.</p>
    </Action>
  )
  return (
    <Card title="Damage" actions={acknowledge}>
      <Await of={loaded}>
        {(rows) => <PagedRows columns={damageColumns} rows={rows} empty="The running nodes report none." byPosition />}
      </Await>
    </Card>
  )
}

export function ClusterPage(): VNode {
  const nodes = useApi<ClusterNode[]>("nodes")
  const isAdministrator = useMay()
  const isCluster = (nodes.data?.length ?? 0) > 1
  const actions: Column<ClusterNode> = {
    title: "",
    number: true,
    cell: (node) => isAdministrator && node.running && <Maintenance node={node} />,
  }
  const queuesWith = (where: string): Parameters<typeof List<Queue>>[0] => ({
    route: "queues",
    noun: "queues",
    columns: queueColumns,
    query: { where, disable_stats: "true" },
    prefix: `${where}-`,
  })
  return (
    <>
      <Heading title="Cluster">{isAdministrator && isCluster && <Rebalance />}</Heading>
      {nodes.data && <Outage nodes={nodes.data} />}
      <Card title="Nodes">
        <Await of={nodes}>{(rows) => <Rows columns={[...nodeColumns, actions]} rows={rows} empty="" />}</Await>
      </Card>
      <List {...queuesWith("stale")} title="Unavailable" empty="Every queue is available." />
      {isCluster && (
        <>
          <List
            {...queuesWith("degraded")}
            title="Short of members"
            empty="Every quorum queue and stream has all its members, and can lose one."
          />
          <List
            {...queuesWith("replica_lag")}
            columns={lagColumns}
            query={{ where: "replica_lag", disable_stats: "true", sort: "replica_lag", sort_reverse: "true" }}
            title="Replica lag"
            empty="No leader reports a replica that is behind."
          />
        </>
      )}
      <DamageReports />
    </>
  )
}
