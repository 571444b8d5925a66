// The columns of a list of consumers, for a queue's page and for a connection's.
import { count } from "../format"
import type { Consumer } from "../types"
import { Badge, Name } from "./layout"
import type { Column } from "./table"

function prefetchOf({ ack_required: acks, prefetch_count: prefetch }: Consumer): string {
  if (!acks) return "no acks"
  return prefetch ? count(prefetch) : "no limit"
}

export const consumerColumns: Column<Consumer>[] = [
  { title: "Tag", minor: true, cell: (consumer) => <Name of={consumer.consumer_tag} /> },
  { title: "User", minor: true, cell: (consumer) => consumer.channel_details.user },
  { title: "State", cell: (consumer) => <Badge>{consumer.activity_status.replace("_", " ")}</Badge> },
  { title: "Prefetch", number: true, cell: prefetchOf },
]
