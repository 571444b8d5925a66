// Connections and channels.
import type { VNode } from "preact"
import { call, path } from "../api"
import { bytes, count, duration, rate, rateOf, show } from "../format"
import { Action } from "../parts/form"
import { Await, Card, ConnectionLink, Figures, Heading, State } from "../parts/layout"
import { type Column, List, Rows } from "../parts/table"
import { useApi } from "../state"
import type { Channel, Connection, Measure } from "../types"

const traffic = (connection: Connection, name: Measure): string => `${bytes(rateOf(connection, name))}/s`

function clientOf({ client_properties: properties }: Connection): string {
  return String(properties.connection_name ?? properties.product ?? "")
}

const connectionColumns: Column<Connection>[] = [
  {
    title: "Connection",
    sort: "name",
    cell: (connection) => (
      <>
        <ConnectionLink name={connection.name} />
        <small class="line">{clientOf(connection)}</small>
      </>
    ),
  },
  { title: "User", sort: "user", cell: (connection) => connection.user },
  { title: "Virtual host", sort: "vhost", minor: true, cell: (connection) => connection.vhost },
  { title: "Protocol", sort: "protocol", minor: true, cell: ({ protocol, ssl }) => protocol + (ssl ? ", TLS" : "") },
  { title: "State", sort: "state", cell: (connection) => <State of={connection.state} /> },
  { title: "Channels", sort: "channels", number: true, minor: true, cell: (connection) => count(connection.channels) },
  {
    title: "Sends",
    sort: "recv_oct_details.rate",
    number: true,
    minor: true,
    cell: (connection) => traffic(connection, "recv_oct"),
  },
  {
    title: "Receives",
    sort: "send_oct_details.rate",
    number: true,
    minor: true,
    cell: (connection) => traffic(connection, "send_oct"),
  },
]

const channelColumns: Column<Channel>[] = [
  {
    title: "Channel",
    sort: "name",
    cell: (channel) => <ConnectionLink name={channel.connection_details.name}>{channel.name}</ConnectionLink>,
  },
  { title: "User", sort: "user", minor: true, cell: (channel) => channel.user },
  {
    title: "Mode",
    minor: true,
    cell: (channel) => (channel.confirm ? "confirms" : channel.transactional && "transactions"),
  },
  {
    title: "Consumers",
    sort: "consumer_count",
    number: true,
    minor: true,
    cell: (channel) => count(channel.consumer_count),
  },
  {
    title: "Prefetch",
    sort: "prefetch_count",
    number: true,
    minor: true,
    cell: (channel) => count(channel.prefetch_count),
  },
  {
    title: "Unacked",
    sort: "messages_unacknowledged",
    number: true,
    cell: (channel) => count(channel.messages_unacknowledged),
  },
  {
    title: "Unconfirmed",
    sort: "messages_unconfirmed",
    number: true,
    minor: true,
    cell: (channel) => count(channel.messages_unconfirmed),
  },
  {
    title: "Publishes",
    sort: "message_stats.publish_details.rate",
    number: true,
    minor: true,
    cell: (channel) => rate(channel.message_stats, "publish"),
  },
  {
    title: "Gets",
    sort: "message_stats.deliver_get_details.rate",
    number: true,
    minor: true,
    cell: (channel) => rate(channel.message_stats, "deliver_get"),
  },
]

const propertyColumns: Column<[string, unknown]>[] = [
  { title: "Property", cell: ([key]) => key },
  { title: "Value", cell: ([, value]) => <code>{show(value)}</code> },
]

export const ConnectionsPage = (): VNode => (
  <>
    <Heading title="Connections" />
    <List route="connections" noun="connections" columns={connectionColumns} />
  </>
)

export const ChannelsPage = (): VNode => (
  <>
    <Heading title="Channels" />
    <List route="channels" noun="channels" columns={channelColumns} />
  </>
)

export function ConnectionPage({ name }: { name: string }): VNode {
  const route = path`connections/${name}`
  const loaded = useApi<Connection>(route)
  const { data } = loaded
  async function close(): Promise<string> {
    await call("DELETE", route)
    location.hash = "#/connections"
    return "Closed the connection."
  }
  const body = (connection: Connection): VNode => (
    <>
      <Figures
        of={{
          Sends: traffic(connection, "recv_oct"),
          Receives: traffic(connection, "send_oct"),
          "Open for": duration((Date.now() - connection.connected_at) / 1000),
          Heartbeat: connection.timeout ? duration(connection.timeout) : "none",
        }}
      />
      {connection.protocol !== "stream" && (
        <List route={`${route}/channels`} noun="channels" columns={channelColumns} />
      )}
      <Card title="Client">
        <Rows columns={propertyColumns} rows={Object.entries(connection.client_properties)} empty="It has not said." />
      </Card>
    </>
  )
  return (
    <>
      <Heading
        title={name}
        about={
          data && (
            <>
              <State of={data.state} /> {data.protocol}, as {data.user} in {data.vhost}, on {data.node}
            </>
          )
        }
      >
        <Action label="Close" title="Close this connection?" danger run={close}>
          <p>What it has not acknowledged goes back to the queues. Most clients connect again by themselves.</p>
        </Action>
      </Heading>
      <Await of={loaded}>{body}</Await>
    </>
  )
}
