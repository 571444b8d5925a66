// A queue's dead letters, wherever they have gone; the dead letters of others that it holds; and its parked messages.
import type { ComponentChildren, VNode } from "preact"
import { queueRoute } from "../api"
import { count } from "../format"
import { useApi, usePoll } from "../state"
import type { DeadLetterReport, DeadLetterTarget, Message, Named, Queue } from "../types"
import { Alert, Await, Badge, Card, Empty, ExchangeLink, type Parent, QueueLink, Series } from "./layout"
import { headerOf, isDeadLetter, Messages, peek, SCAN_LIMIT } from "./messages"
import { type Holder, Move, Redrive } from "./redrive"

const SAMPLE_SIZE = 100
const SHOWN_COUNT = 10
const SAMPLE_INTERVAL = 10_000

type Counts = Record<string, number>

function countBy(letters: Message[], header: string): Counts {
  const counts = new Map<string, number>()
  for (const value of letters.map((letter) => headerOf(letter, header) ?? ""))
    counts.set(value, (counts.get(value) ?? 0) + 1)
  return Object.fromEntries(counts)
}

function Summary({ place, reasons, children }: Parent & { place: ComponentChildren; reasons: Counts }): VNode {
  return (
    <div class="buttons summary">
      <span>{place}</span>
      {Object.entries(reasons).map(([reason, total]) => (
        <Badge tone="bad">
          {count(total)} {reason}
        </Badge>
      ))}
      <span class="buttons">{children}</span>
    </div>
  )
}

function Target({ origin, target }: { origin: Named; target: DeadLetterTarget }): VNode {
  const holder = { vhost: origin.vhost, name: target.queue }
  const { by_reason: reasons } = target
  const selection = { count: SHOWN_COUNT, headers: { "x-last-death-queue": origin.name } }
  const loaded = usePoll(String(target.messages), () => peek(holder, selection), SAMPLE_INTERVAL)
  const place = (
    <>
      In <QueueLink {...holder} />
    </>
  )
  return (
    <>
      <Summary place={place} reasons={reasons}>
        <Redrive holder={holder} origin={origin.name} reasons={Object.keys(reasons)} />
      </Summary>
      <Await of={loaded}>
        {(letters) =>
          letters.length ? (
            <Messages queue={holder} of={letters} />
          ) : (
            <Empty>A consumer holds them, or they lie behind the first {count(SCAN_LIMIT)} messages.</Empty>
          )
        }
      </Await>
    </>
  )
}

function Whereabouts({ queue, report }: { queue: Queue; report: DeadLetterReport }): VNode {
  const { exchange, targets } = report
  const lost = "What dies here is dropped or, by the queue's settings, parked."
  if (exchange === null) return <Empty>It has no dead-letter exchange. {lost}</Empty>
  const link = <ExchangeLink vhost={queue.vhost} name={exchange} />
  if (!report.exchange_exists || targets.length === 0)
    return (
      <Alert>
        Its dead-letter exchange {report.exchange_exists ? <>{link} leads to no queue</> : `${exchange} does not exist`}
        . {lost}
      </Alert>
    )
  const linksOf = (some: DeadLetterTarget[]): VNode[] =>
    some.map((target) => <QueueLink vhost={queue.vhost} name={target.queue} />)
  const holding = targets.filter((target) => target.messages)
  const unknown = targets.filter((target) => target.messages === null)
  return (
    <>
      {unknown.map((target) => (
        <Alert tone="warn">
          They can go to <QueueLink vhost={queue.vhost} name={target.queue} />, where they cannot be counted:{" "}
          {target.error}.
        </Alert>
      ))}
      {holding.map((target) => (
        <Target key={target.queue} origin={queue} target={target} />
      ))}
      {holding.length + unknown.length === 0 && (
        <Empty>
          None are waiting in <Series of={linksOf(targets.slice(0, SHOWN_COUNT))} />
          {targets.length > SHOWN_COUNT && ", or in the other queues that it reaches"}.
        </Empty>
      )}
    </>
  )
}

export function DeadLetters({ queue }: { queue: Queue }): VNode {
  const loaded = useApi<DeadLetterReport>(`${queueRoute(queue)}/dead-letters`, 5000)
  return (
    <Card title="Dead letters">
      <Await of={loaded}>{(report) => <Whereabouts queue={queue} report={report} />}</Await>
    </Card>
  )
}

/** The dead letters among the first of a queue's `total` messages. It shows nothing if there are none. */
function Sample({ title, holder, total }: { title: string; holder: Holder; total: number }): VNode | null {
  const load = (): Promise<Message[]> => peek(holder, { count: SAMPLE_SIZE, parked: holder.parked })
  const loaded = usePoll(String(total === 0), load, SAMPLE_INTERVAL)
  const letters = loaded.data?.filter(isDeadLetter)
  if (!letters?.length) return null
  const reasons = countBy(letters, "x-last-death-reason")
  const origins = Object.keys(countBy(letters, "x-last-death-queue"))
  const place = (
    <>
      From{" "}
      <Series
        of={origins.map((name) => (
          <QueueLink vhost={holder.vhost} name={name} />
        ))}
      />
      {total > SAMPLE_SIZE && `, among the first ${SAMPLE_SIZE} of ${count(total)}`}
    </>
  )
  return (
    <Card title={title}>
      <Await of={loaded}>
        {() => (
          <>
            <Summary place={place} reasons={reasons}>
              <Redrive
                {...{ holder, origins }}
                origin={holder.parked ? holder.name : undefined}
                reasons={Object.keys(reasons)}
              />
              {holder.parked && <Move from={holder} />}
            </Summary>
            <Messages queue={holder} of={letters} />
          </>
        )}
      </Await>
    </Card>
  )
}

export const HeldLetters = ({ queue }: { queue: Queue }): VNode => (
  <Sample title="Dead letters held here" holder={queue} total={queue.messages_ready ?? 0} />
)

export const Parked = ({ queue: { vhost, name, messages_parked: total = 0 } }: { queue: Queue }): VNode => (
  <Sample title="Parked messages" holder={{ vhost, name, parked: true }} total={total} />
)
