// The sessions of an AMQP 1.0 connection, each with its links.
import type { VNode } from "preact"
import { count, show } from "../format"
import { useApi } from "../state"
import type { Link, Session } from "../types"
import { Await, Card, Figures, Name } from "./layout"
import { type Column, Rows } from "./table"

const linkColumns: Column<Link>[] = [
  { title: "Link", cell: (link) => <Name of={link.link_name} /> },
  { title: "Direction", cell: (link) => (link.queue_name === undefined ? "publishes to" : "consumes from") },
  { title: "Address", cell: (link) => <Name of={link.source_address ?? link.target_address ?? "any"} /> },
  {
    title: "Settlement",
    minor: true,
    cell: (link) => link.snd_settle_mode ?? (link.send_settled ? "settled" : "unsettled"),
  },
  {
    title: "Filters",
    minor: true,
    cell: (link) => <Name of={(link.filter ?? []).map(({ name, value }) => `${name}: ${show(value)}`).join(", ")} />,
  },
  { title: "Deliveries", number: true, cell: (link) => count(link.delivery_count) },
  { title: "Credit", number: true, cell: (link) => count(link.credit) },
  { title: "Unconfirmed", number: true, minor: true, cell: (link) => count(link.unconfirmed_messages ?? 0) },
]

function SessionCard({ session }: { session: Session }): VNode {
  return (
    <Card title={`Session ${session.channel_number}`}>
      <Figures
        of={{
          Unsettled: count(session.outgoing_unsettled_deliveries),
          "Broker's window": count(session.incoming_window),
          "Client's window": count(session.remote_incoming_window),
        }}
      />
      <Rows columns={linkColumns} rows={[...session.incoming_links, ...session.outgoing_links]} empty="No links." />
    </Card>
  )
}

export function Sessions({ route }: { route: string }): VNode {
  const cards = (sessions: Session[]): VNode => (
    <>
      {sessions.map((session) => (
        <SessionCard key={session.channel_number} session={session} />
      ))}
    </>
  )
  return <Await of={useApi<Session[]>(route)}>{cards}</Await>
}
