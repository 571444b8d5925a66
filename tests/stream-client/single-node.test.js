// RabbitMQ's JavaScript stream client against one broker, at CONFORMANCE_HOST and CONFORMANCE_STREAM_PORT.
import assert from "node:assert/strict"
import { randomUUID } from "node:crypto"
import { env } from "node:process"
import { test } from "node:test"
import rabbit from "rabbitmq-stream-js-client"

import { bodyOf, connect, declarePublisher, eventually, numberOf, publishConfirmed, range, readUntil } from "./support.js"

const GZIP = 1
const open = () => connect(env.CONFORMANCE_HOST ?? "127.0.0.1", Number(env.CONFORMANCE_STREAM_PORT ?? 5552))

function streamTest(name, body) {
  test(name, async () => {
    const client = await open()
    const stream = randomUUID()
    try {
      await client.createStream({ stream })
      await body(client, stream)
    } finally {
      await client.close()
      const cleaner = await open()
      await cleaner.deleteStream({ stream }).finally(() => cleaner.close())
    }
  })
}

streamTest("publishes, and reads back in order with properties", async (client, stream) => {
  const options = { messageProperties: { messageId: "id" }, applicationProperties: { colour: "red" } }
  await publishConfirmed(await declarePublisher(client, { stream }), range(1, 2000), options)

  const messages = await readUntil(client, { stream }, 2000)
  assert.deepEqual(messages.map(numberOf), range(1, 2000))
  assert.equal(messages[7].messageProperties.messageId, "id")
  assert.deepEqual(messages[7].applicationProperties, { colour: "red" })
  assert.equal((await client.streamStatsRequest(stream)).firstChunkId, 0n)
})

streamTest("reads back a compressed batch", async (client, stream) => {
  const { publisher } = await declarePublisher(client, { stream })
  await publisher.sendSubEntries(range(1, 50).map((number) => ({ content: bodyOf(number) })), GZIP)
  assert.deepEqual((await readUntil(client, { stream }, 50)).map(numberOf), range(1, 50))
})

streamTest("a relay that restarts writes nothing twice", async (client, stream) => {
  const crashed = await open()
  await publishConfirmed(await declarePublisher(crashed, { stream, publisherRef: "relay" }), range(1, 100))
  await crashed.close()

  const relay = await declarePublisher(client, { stream, publisherRef: "relay" })
  assert.equal(await relay.publisher.getLastPublishingId(), 100n)
  await publishConfirmed(relay, range(51, 150))
  assert.deepEqual((await readUntil(client, { stream }, 150)).map(numberOf), range(1, 150))
})

streamTest("a consumer resumes after its stored offset", async (client, stream) => {
  await publishConfirmed(await declarePublisher(client, { stream }), range(1, 100))
  const { offset } = (await readUntil(client, { stream }, 100))[39]
  await assert.rejects(client.queryOffset({ reference: "reader", stream }), /19/)

  const consumer = await client.declareConsumer({ stream, consumerRef: "reader", offset: rabbit.Offset.next() }, () => {})
  await consumer.storeOffset(offset)
  const stored = await eventually(() => client.queryOffset({ reference: "reader", stream }))
  const rest = await readUntil(client, { stream, offset: rabbit.Offset.offset(stored + 1n) }, 100)
  assert.deepEqual(rest.map(numberOf), range(41, 100))
})

streamTest("the broker leaves out chunks that a filter does not want", async (client, stream) => {
  const writer = await declarePublisher(client, { stream }, (message) => message.applicationProperties.colour)
  for (const [index, colour] of ["red", "green", "blue", "red"].entries())
    await publishConfirmed(writer, range(index * 10 + 1, index * 10 + 10), { applicationProperties: { colour } })

  const filter = { values: ["red"], matchUnfiltered: false, postFilterFunc: () => true }
  assert.deepEqual((await readUntil(client, { stream, filter }, 40)).map(numberOf), [...range(1, 10), ...range(31, 40)])
})

test("a group shares a super stream's partitions, and takes over those of a member that leaves", async (t) => {
  const superStream = randomUUID()
  const [client, ...members] = [await open(), await open(), await open()]
  t.after(async () => {
    for (const each of [...members, client]) await each.close()
    const cleaner = await open()
    await cleaner.deleteSuperStream({ streamName: superStream }).finally(() => cleaner.close())
  })
  await client.createSuperStream({ streamName: superStream }, undefined, 3)
  const publisher = await client.declareSuperStreamPublisher({ superStream }, (body) => `key-${Number(body) % 20}`)
  const publish = async (numbers) => {
    for (const number of numbers) await publisher.send(bodyOf(number), {})
  }

  const seen = [[], []]
  for (const [index, member] of members.entries())
    await member.declareSuperStreamConsumer({ superStream, consumerRef: "group" }, (m) => seen[index].push(numberOf(m)))
  await publish(range(1, 200))
  await eventually(() => new Set(seen.flat()).size === 200 && seen[1].length > 0)

  // The hand-over is behind them now, so each message goes to one member, and each key's in order.
  const keysOf = (numbers) => new Set(numbers.map((number) => number % 20))
  const later = () => seen.map((numbers) => numbers.filter((number) => number > 200))
  await publish(range(201, 400))
  await eventually(() => later().flat().length >= 200)
  assert.ok(later().every((numbers) => numbers.length > 0))
  assert.equal(keysOf(later()[0]).size + keysOf(later()[1]).size, 20)
  for (const key of range(0, 19)) {
    const ofKey = (numbers) => numbers.filter((number) => number % 20 === key)
    assert.deepEqual(ofKey(later().flat()), ofKey(range(201, 400)))
  }

  await members.shift().close()
  await publish(range(401, 600))
  await eventually(() => range(401, 600).every((number) => seen[1].includes(number)))
})
