import type { VNode } from "preact"
import { dateTime, showTable, visible } from "../format"
import { Heading, Name } from "../parts/layout"
import { type Column, List } from "../parts/table"
import type { AuditEvent } from "../types"

const SEARCHED = { search_in: "event,user,source,vhost,details.name" }

const columns: Column<AuditEvent>[] = [
  {
    title: "When",
    cell: (event) => (
      <>
        {dateTime(event.time)}
        <small class="line">{event.node}</small>
      </>
    ),
  },
  {
    title: "What",
    cell: (event) => (
      <>
        <Name of={event.event} /> {event.vhost && <small>in {visible(event.vhost)}</small>}
        <small class="line">
          by {event.user}
          {event.source && `, from ${event.source}`}
        </small>
        <code class="line">
          <Name of={showTable(event.details)} />
        </code>
      </>
    ),
  },
]

export const AuditPage = (): VNode => (
  <>
    <Heading title="Audit" about="The recent events that the running nodes remember. Their logs have all of them." />
    <List route="audit-events" noun="events" columns={columns} query={SEARCHED} byPosition />
  </>
)
