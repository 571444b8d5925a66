// What the tests share: a client, and waiting for conditions.
import { Buffer } from "node:buffer"
import { setTimeout as sleep } from "node:timers/promises"
import rabbit from "rabbitmq-stream-js-client"

// Only a failing test waits this long.
const PATIENCE_MS = 60_000

export const range = (from, to) => Array.from({ length: to - from + 1 }, (_, i) => from + i)
export const bodyOf = (number) => Buffer.from(String(number))
export const numberOf = (message) => Number(message.content.toString())

export function connect(hostname, port) {
  return rabbit.connect({ hostname, port, username: "guest", password: "guest", vhost: "/" })
}

// Returns the first true value of `attempt`. Throwing counts as false.
export async function eventually(attempt) {
  let cause
  for (const since = Date.now(); Date.now() - since < PATIENCE_MS; await sleep(20)) {
    try {
      const value = await attempt()
      if (value) return value
    } catch (error) {
      cause = error
    }
  }
  throw new Error(`never became true: ${attempt}`, { cause })
}

// Returns the publisher, and the set of ids that have been confirmed to it.
export async function declarePublisher(client, params, filter) {
  const publisher = await client.declarePublisher(params, filter)
  const confirmed = new Set()
  publisher.on("publish_confirm", (error, ids) => error || ids.forEach((id) => confirmed.add(Number(id))))
  return { publisher, confirmed }
}

// Each number is both a body and its publishing id.
export async function publishConfirmed({ publisher, confirmed }, numbers, options) {
  confirmed.clear()
  for (const number of numbers) await publisher.basicSend(BigInt(number), bodyOf(number), options)
  await eventually(() => numbers.every((number) => confirmed.has(number)))
}

// Returns the messages from `params.offset`, or the first, up to the one whose body is `last`.
export async function readUntil(client, params, last) {
  const messages = []
  const consumer = await client.declareConsumer({ offset: rabbit.Offset.first(), ...params }, (m) => messages.push(m))
  await eventually(() => messages.some((message) => numberOf(message) === last))
  await client.closeConsumer(consumer.extendedId)
  return messages
}
