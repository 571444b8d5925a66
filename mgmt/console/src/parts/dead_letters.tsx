// A queue's dead letters, wherever they have gone, and the dead letters of others that it holds.
import type { VNode } from "preact"
import { call, exchangeName, get, path } from "../api"
import { counted } from "../format"
import { usePoll } from "../state"
import type { Binding, Message, Named, Setting } from "../types"
import { Action, Choice, Field, type Values } from "./form"
import { Await, Badge, Card, Empty, QueueLink } from "./layout"
import { headerOf, Messages, peek } from "./messages"

const SAMPLE_SIZE = 100
const SHOWN_COUNT = 10
const HOLDERS_MAX = 5
const ANY_REASON = "any"

interface Holding {
  holder: Named
  /** The queue where they died, unless it is any. */
  origin?: string
  letters: Message[]
  isAll: boolean
  parked?: boolean
}

export const tryRoute = (exchange: Named, body: object): Promise<{ queues: string[] }> =>
  call("POST", path`exchanges/${exchange.vhost}/${exchangeName(exchange.name)}/route`, body)

async function findTargets(vhost: string, exchange?: string, key?: string): Promise<string[]> {
  if (exchange === undefined || (exchange === "" && key === undefined)) return []
  if (key !== undefined) return (await tryRoute({ vhost, name: exchange }, { routing_key: key })).queues
  const bindings = await get<Binding[]>(path`exchanges/${vhost}/${exchange}/bindings/source`)
  return bindings.filter((binding) => binding.destination_type === "queue").map((binding) => binding.destination)
}

async function sample(holder: Named, origin?: string): Promise<Holding> {
  const messages = await peek(holder, 0, SAMPLE_SIZE)
  const letters = messages.filter((message) => {
    const diedIn = headerOf(message, "x-last-death-queue")
    return diedIn !== undefined && diedIn === (origin ?? diedIn)
  })
  return { holder, origin, letters, isAll: messages.length < SAMPLE_SIZE }
}

async function findHoldings({ vhost, name }: Named, exchange?: string, key?: string): Promise<Holding[]> {
  const targets = new Set(await findTargets(vhost, exchange, key).catch(() => []))
  targets.delete(name)
  const others = [...targets].slice(0, HOLDERS_MAX).map((target) => sample({ vhost, name: target }, name))
  return (await Promise.all([sample({ vhost, name }), ...others])).filter(({ letters }) => letters.length > 0)
}

function countReasons(letters: Message[]): Map<string, number> {
  const counts = new Map<string, number>()
  for (const reason of letters.map((letter) => headerOf(letter, "x-last-death-reason") ?? ""))
    counts.set(reason, (counts.get(reason) ?? 0) + 1)
  return counts
}

function Redrive({ holder, origin, parked, reasons }: Holding & { reasons: string[] }): VNode {
  async function run(value: Values): Promise<string> {
    const { moved } = await call<{ moved: number }>("POST", path`queues/${holder.vhost}/${holder.name}/redrive`, {
      parked,
      queue: origin,
      reason: value("reason") === ANY_REASON ? undefined : value("reason"),
      count: value("count") ? Number(value("count")) : undefined,
    })
    return `Redrove ${counted(moved, "message")}.`
  }
  return (
    <Action label="Redrive" title={`Redrive from ${holder.name}`} run={run}>
      <p>They go back to {origin ?? "the queues where they died"}, with a fresh delivery count.</p>
      <Choice name="reason" label="Reason" options={[ANY_REASON, ...reasons]} />
      <Field name="count" label="At most" type="number" hint="Leave it empty for all." />
    </Action>
  )
}

function HoldingPart(holding: Holding): VNode {
  const reasons = countReasons(holding.letters)
  return (
    <div class="holding">
      <div class="buttons">
        <span>
          {holding.origin === undefined ? (
            "Held here"
          ) : (
            <>
              In <QueueLink {...holding.holder} />
            </>
          )}
        </span>
        {[...reasons].map(([reason, count]) => (
          <Badge tone="bad">
            {count} {reason}
          </Badge>
        ))}
        <small>{!holding.isAll && `among the first ${SAMPLE_SIZE}`}</small>
        <Redrive {...holding} reasons={[...reasons.keys()]} />
      </div>
      <Messages of={holding.letters.slice(0, SHOWN_COUNT)} />
    </div>
  )
}

async function sampleParked({ vhost, name }: Named): Promise<Holding> {
  const letters = await peek({ vhost, name }, 0, SAMPLE_SIZE, true)
  return { holder: { vhost, name }, letters, isAll: letters.length < SAMPLE_SIZE, parked: true }
}

export function Parked({ queue }: { queue: Named }): VNode {
  const loaded = usePoll("parked", () => sampleParked(queue), 10_000)
  return (
    <Card title="Parked messages">
      <Await of={loaded}>{(holding) => <HoldingPart {...holding} />}</Await>
    </Card>
  )
}

export function DeadLetters({ queue, settings }: { queue: Named; settings: Setting[] }): VNode {
  const [exchange, key] = ["dead-letter-exchange", "dead-letter-routing-key"].map((wanted) =>
    settings.find((setting) => setting.key === wanted)?.value?.toString(),
  )
  const loaded = usePoll(JSON.stringify([exchange, key]), () => findHoldings(queue, exchange, key), 10_000)
  const none =
    exchange === undefined
      ? "It has no dead-letter exchange, so what dies here is dropped, unless it is parked at the delivery limit."
      : "None are waiting."
  return (
    <Card title="Dead letters">
      <Await of={loaded}>
        {(holdings) =>
          holdings.length === 0 ? (
            <Empty>{none}</Empty>
          ) : (
            holdings.map((holding) => <HoldingPart key={holding.holder.name} {...holding} />)
          )
        }
      </Await>
    </Card>
  )
}
