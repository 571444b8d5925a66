// Connections and channels.
import type { VNode } from "preact"
import { path } from "../api"
import { asText, bytes, count, duration, rate, rateOf, show, showTable, visible } from "../format"
import { Close, CloseAll } from "../parts/close"
import { consumerColumns } from "../parts/consumers"
import { Await, Card, ConnectionLink, Figures, Heading, Name, QueueLink, State } from "../parts/layout"
import { Sessions } from "../parts/sessions"
import { type Column, List, Rows } from "../parts/table"
import { useVhostFilter } from "../parts/vhost_choice"
import { useApi } from "../state"
import type { Channel, Connection, Consumer, Measure, Subscription, Table } from "../types"

const SEARCHED = { search_in: "user_provided_name,client_properties.product,client_id,user,vhost" }

const traffic = (connection: Connection, name: Measure): string => `${bytes(rateOf(connection, name))}/s`

function clientOf({ client_properties: properties, container_id: container }: Connection): string {
  return asText(properties.connection_name ?? properties.client_id ?? properties.product ?? container ?? "")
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
  { title: "Virtual host", sort: "vhost", minor: true, cell: (connection) => visible(connection.vhost) },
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
    cell: (channel) => (
      <>
        <ConnectionLink name={channel.connection_details.name}>{channel.name}</ConnectionLink>
        <small class="line">{channel.user_provided_name}</small>
      </>
    ),
  },
  {
    title: "User",
    sort: "user",
    minor: true,
    cell: (channel) => (
      <>
        {channel.user}
        <small class="line">in {visible(channel.vhost)}</small>
      </>
    ),
  },
  {
    title: "State",
    sort: "state",
    cell: (channel) => (
      <>
        <State of={channel.state} />
        <small class="line">{channel.confirm ? "confirms" : channel.transactional && "transactions"}</small>
      </>
    ),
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
  {
    title: "Value",
    cell: ([, value]) => (
      <code class="lines">
        <Name of={value instanceof Object ? showTable(value as Table, "\n") : show(value)} />
      </code>
    ),
  },
]

const ownConsumerColumns: Column<Consumer>[] = [
  { title: "Queue", cell: (consumer) => <QueueLink {...consumer.queue} /> },
  ...consumerColumns,
]

const mqttColumns: Column<Subscription>[] = [
  { title: "Topic filter", cell: (subscription) => <Name of={subscription.topic_filter ?? ""} /> },
  { title: "QoS", number: true, cell: (subscription) => subscription.qos },
]

const stompColumns: Column<Subscription>[] = [
  { title: "Destination", cell: (subscription) => <Name of={subscription.destination ?? ""} /> },
  { title: "Id", cell: (subscription) => <Name of={subscription.id ?? ""} /> },
  { title: "Ack mode", cell: (subscription) => subscription.ack },
]

function Subscriptions({ client_id: id, session_expiry_interval: expiry, subscriptions = [] }: Connection): VNode {
  return (
    <Card title="Subscriptions">
      {id !== undefined && (
        <p>
          The session of the client id <Name of={id} /> ends {expiry ? `${duration(expiry)} after` : "with"} the
          connection.
        </p>
      )}
      <Rows columns={id === undefined ? stompColumns : mqttColumns} rows={subscriptions} empty="It has none." />
    </Card>
  )
}

function ClientsPage<T extends object>({ title, columns }: { title: string; columns: Column<T>[] }): VNode {
  const { suffix, filter } = useVhostFilter()
  const noun = title.toLowerCase()
  return (
    <>
      <Heading title={title} about="Search by address, client name, user or virtual host.">
        {filter}
      </Heading>
      <List route={suffix ? `vhosts${suffix}/${noun}` : noun} noun={noun} columns={columns} query={SEARCHED} />
    </>
  )
}

export const ConnectionsPage = (): VNode => <ClientsPage title="Connections" columns={connectionColumns} />

export const ChannelsPage = (): VNode => <ClientsPage title="Channels" columns={channelColumns} />

export function ConnectionPage({ name }: { name: string }): VNode {
  const route = path`connections/${name}`
  const loaded = useApi<Connection>(route)
  const { data } = loaded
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
      {connection.protocol === "AMQP 0-9-1" && (
        <List route={`${route}/channels`} noun="channels" columns={channelColumns} />
      )}
      {connection.container_id !== undefined && <Sessions route={`${route}/sessions`} />}
      {connection.subscriptions && <Subscriptions {...connection} />}
      <List
        route={path`consumers/${connection.vhost}`}
        noun="consumers"
        columns={ownConsumerColumns}
        query={{ where: `channel_details.connection_name=${name}` }}
        prefix="consumer-"
      />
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
              <State of={data.state} /> {data.protocol}, as {data.user} in {visible(data.vhost)}, on {data.node}
            </>
          )
        }
      >
        {data && <Close connection={data} />}
        {data && <CloseAll user={data.user} />}
      </Heading>
      <Await of={loaded}>{body}</Await>
    </>
  )
}
