// The progress of a migration from another broker.
import type { VNode } from "preact"
import { find } from "../api"
import { count, duration, visible } from "../format"
import { usePoll } from "../state"
import type { MigratedQueue, Migration } from "../types"
import { Alert, Await, Card, Figures, Name } from "./layout"
import { type Column, PagedRows } from "./table"

const columns: Column<MigratedQueue>[] = [
  {
    title: "Queue",
    cell: (queue) => (
      <>
        <Name of={queue.name} /> <small>in {visible(queue.vhost)}</small>
        {queue.error && <small class="line warn">{queue.error}</small>}
        {queue.reason && <small class="line">Left alone: {queue.reason}.</small>}
      </>
    ),
  },
  { title: "On the old broker", number: true, cell: (queue) => count(queue.left) },
]

function Progress(migration: Migration): VNode {
  const isOver = migration.state === "finished"
  return (
    <>
      <p>From {migration.source}</p>
      {migration.error && <Alert>{migration.error}</Alert>}
      <Figures
        of={{
          State: migration.state,
          Moved: count(migration.moved),
          Left: count(migration.left),
          Rate: !isOver && `${count(migration.rate)}/s`,
          "Time left": !isOver && duration(migration.seconds_left),
        }}
      />
      {migration.waits_for.length > 0 && <p>It has yet to finish: {migration.waits_for.join("; ")}.</p>}
      {migration.left_out.map((text) => (
        <Alert tone="warn">Left out: {text}</Alert>
      ))}
      <PagedRows columns={columns} rows={[...migration.queues, ...migration.left_alone]} empty="Nothing is left." />
    </>
  )
}

export function MigrationCard(): VNode | null {
  const loaded = usePoll("migration", () => find<Migration>("migration"))
  return loaded.data || loaded.error ? (
    <Card title="Migration">
      <Await of={loaded}>{(migration) => migration && <Progress {...migration} />}</Await>
    </Card>
  ) : null
}
