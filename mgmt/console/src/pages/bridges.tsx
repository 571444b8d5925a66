// Shovels, federation, stream mirrors and a migration. Monitors see their state, and policymakers their definitions.
import type { ComponentChildren, VNode } from "preact"
import { call, get, path } from "../api"
import { count, visible } from "../format"
import { Action } from "../parts/dialog"
import { Await, Badge, Card, Heading, Name, State } from "../parts/layout"
import { MigrationCard } from "../parts/migration"
import { type Component, DeleteParameter, EditParameter, type Key } from "../parts/parameter_editor"
import { type Column, PagedRows } from "../parts/table"
import { useVhostFilter } from "../parts/vhost_choice"
import { useApi, useMay, usePoll } from "../state"
import type { BridgeStatus, FederationLink, Named, Parameter } from "../types"

const AMQP_HINT = "amqp://USER:PASSWORD@HOST/VHOST, or amqp:///VHOST for this broker. Put spaces between several."
const uris = (name: string, label: string, hint = AMQP_HINT): Key => ({
  name,
  label,
  hint,
  type: "uris",
  required: true,
})
const ackMode: Key = { name: "ack-mode", label: "Acknowledge", words: ["on-confirm", "on-publish", "no-ack"] }
const delay: Key = { name: "reconnect-delay", label: "Seconds between attempts", type: "number" }

const shovels: Component = {
  name: "shovel",
  noun: "shovel",
  effect: "It stops moving messages. Those that it has not moved stay in its source queue.",
  keys: [
    uris("src-uri", "Source"),
    uris("dest-uri", "Destination"),
    { name: "src-queue", label: "From the queue" },
    { name: "dest-queue", label: "To the queue" },
    { name: "src-exchange", label: "Or from the exchange" },
    { name: "dest-exchange", label: "Or to the exchange" },
    { name: "src-exchange-key", label: "With the binding key" },
    { name: "dest-exchange-key", label: "With the routing key" },
    { name: "src-delete-after", label: "Delete it after", type: "number", hint: "never, queue-length, or a count." },
    { name: "src-prefetch-count", label: "Prefetch", type: "number" },
    ackMode,
    delay,
  ],
}

const upstreams: Component = {
  name: "federation-upstream",
  noun: "upstream",
  effect: "Its links stop. A queue that still has messages for them stays on the upstream broker.",
  keys: [
    uris("uri", "URI"),
    { name: "exchange", label: "Upstream exchange", hint: "By default, the same name as here." },
    { name: "queue", label: "Upstream queue", hint: "By default, the same name as here." },
    { name: "max-hops", label: "Most hops", type: "number" },
    { name: "prefetch-count", label: "Prefetch", type: "number" },
    { name: "queue-type", label: "Type of its queue", words: ["classic", "quorum"] },
    { name: "message-ttl", label: "TTL in its queue (ms)", type: "number" },
    ackMode,
    delay,
  ],
}

const mirrors: Component = {
  name: "stream-mirror",
  noun: "mirror",
  effect: "The copy stops following its source, and keeps the messages that it has.",
  keys: [
    uris("src-uri", "Source", "rabbitmq-stream://USER:PASSWORD@HOST/VHOST. Put spaces between several."),
    { name: "src-stream", label: "Stream there", required: true },
    { name: "dest-stream", label: "Stream here", hint: "By default, the same name." },
    delay,
  ],
}

interface Bridge extends Named {
  definition?: Parameter
  status?: BridgeStatus
}

/** A bridge whose node is down has a definition and no status. */
function merge(definitions: Parameter[], statuses: BridgeStatus[]): Bridge[] {
  const all = new Map<string, Bridge>()
  const add = ({ vhost, name }: Named, part: Partial<Bridge>): unknown =>
    all.set(path`${vhost}/${name}`, { vhost, name, ...all.get(path`${vhost}/${name}`), ...part })
  definitions.forEach((definition) => add(definition, { definition }))
  statuses.forEach((status) => add(status, { status }))
  return [...all.values()]
}

const StateWithReason = ({ state, reason, node }: { state: string; reason?: string; node: string }): VNode => (
  <>
    <State of={state} />
    <small class="line">{reason ?? `on ${node}`}</small>
  </>
)

const stateColumn: Column<Bridge> = {
  title: "State",
  cell: ({ status }) => (status ? <StateWithReason {...status} /> : <Badge tone="warn">unknown</Badge>),
}

const End = ({ name, uri }: { name?: string; uri?: string }): VNode => (
  <>
    <Name of={name ?? ""} />
    <small class="line">{uri}</small>
  </>
)

const sourceColumn: Column<Bridge> = {
  title: "From",
  minor: true,
  cell: ({ status: s }) => <End name={s?.src_queue ?? s?.src_exchange ?? s?.src_stream} uri={s?.src_uri} />,
}

const destinationColumn: Column<Bridge> = {
  title: "To",
  minor: true,
  cell: ({ status: s }) => <End name={s?.dest_queue ?? s?.dest_exchange ?? s?.dest_stream} uri={s?.dest_uri} />,
}

interface BridgesProps {
  title: string
  component: Component
  suffix: string
  /** The route of their status, and the columns that show it. */
  status?: { route: string; columns: Column<Bridge>[] }
  action?: (bridge: Bridge) => ComponentChildren
}

function Bridges({ title, component, suffix, status, action }: BridgesProps): VNode {
  const mayChange = useMay("policymaker")
  const shown = useMay("monitoring") ? status : undefined
  const loaded = usePoll(component.name + suffix, async () =>
    merge(
      mayChange ? await get<Parameter[]>(`parameters/${component.name}${suffix}`) : [],
      shown ? await get<BridgeStatus[]>(shown.route + suffix) : [],
    ),
  )
  const columns: Column<Bridge>[] = [
    { title: "Name", cell: ({ name, vhost }) => <End name={name} uri={`in ${visible(vhost)}`} /> },
    ...(shown?.columns ?? []),
    {
      title: "",
      number: true,
      cell: (bridge) =>
        bridge.definition && (
          <>
            {action?.(bridge)} <EditParameter component={component} given={bridge.definition} />{" "}
            <DeleteParameter component={component} named={bridge} />
          </>
        ),
    },
  ]
  return (
    <Card title={title} actions={mayChange && <EditParameter component={component} />}>
      <Await of={loaded}>{(rows) => <PagedRows columns={columns} rows={rows} empty="There are none." />}</Await>
    </Card>
  )
}

function Restart({ name, vhost, route }: Named & { route: string }): VNode {
  const run = (): Promise<string> => call("DELETE", route).then(() => `Restarting ${visible(name)}.`)
  return (
    <Action label="Restart" title={`Restart ${visible(name)}?`} vhost={vhost} run={run}>
      <p>It settles what it holds, and connects again. One that is stopped starts.</p>
    </Action>
  )
}

function Promote({ name, vhost, status }: Bridge): VNode {
  const run = (): Promise<string> =>
    call("POST", path`stream-mirrors/${vhost}/${name}/promote`).then(() => `Promoted ${visible(name)}.`)
  return (
    <Action label="Promote" title={`Promote ${visible(name)}?`} vhost={vhost} danger run={run}>
      <p>
        The copy becomes an ordinary stream, and cannot follow its source again. What it has not copied stays missing:
        its last known lag is {count(status?.lag)}.
      </p>
    </Action>
  )
}

function Links({ suffix }: { suffix: string }): VNode {
  const mayChange = useMay("policymaker")
  const nameOf = (link: FederationLink): string => link[link.type] ?? ""
  const restartRoute = ({ vhost, id, node }: FederationLink): string =>
    path`federation-links/vhost/${vhost}/${id}/${node}/restart`
  const columns: Column<FederationLink>[] = [
    { title: "Federated", cell: (link) => <End name={nameOf(link)} uri={`${link.type} in ${visible(link.vhost)}`} /> },
    { title: "State", cell: (link) => <StateWithReason state={link.status} reason={link.error} node={link.node} /> },
    { title: "Upstream", minor: true, cell: (link) => <End name={link.upstream} uri={link.uri} /> },
    { title: "Moved", number: true, minor: true, cell: (link) => count(link.forwarded) },
    {
      title: "",
      number: true,
      cell: (link) => mayChange && <Restart name={nameOf(link)} vhost={link.vhost} route={restartRoute(link)} />,
    },
  ]
  return (
    <Card title="Federation links">
      <Await of={useApi<FederationLink[]>(`federation-links${suffix}`)}>
        {(rows) => <PagedRows columns={columns} rows={rows} empty="No running node has one. Policies make them." />}
      </Await>
    </Card>
  )
}

const moved: Column<Bridge> = {
  title: "Moved",
  number: true,
  minor: true,
  cell: ({ status }) => count(status?.forwarded),
}
const lag: Column<Bridge> = { title: "Lag", number: true, cell: ({ status }) => count(status?.lag) }
const ends = [stateColumn, sourceColumn, destinationColumn]

export function BridgesPage(): VNode {
  const { suffix, filter } = useVhostFilter()
  const [maySee, mayChange] = [useMay("monitoring"), useMay("policymaker")]
  return (
    <>
      <Heading title="Bridges" about="They move messages between this broker and others.">
        {filter}
      </Heading>
      {maySee && <MigrationCard />}
      <Bridges
        title="Shovels"
        component={shovels}
        suffix={suffix}
        status={{ route: "shovels", columns: [...ends, moved] }}
        action={({ vhost, name }) => (
          <Restart vhost={vhost} name={name} route={path`shovels/vhost/${vhost}/${name}/restart`} />
        )}
      />
      {mayChange && <Bridges title="Federation upstreams" component={upstreams} suffix={suffix} />}
      {maySee && <Links suffix={suffix} />}
      <Bridges
        title="Stream mirrors"
        component={mirrors}
        suffix={suffix}
        status={{ route: "stream-mirrors", columns: [...ends, lag] }}
        action={(bridge) => <Promote {...bridge} />}
      />
    </>
  )
}
