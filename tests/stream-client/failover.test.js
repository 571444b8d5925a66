// RabbitMQ's JavaScript stream client across the death of a stream's leader.
import assert from "node:assert/strict"
import { test } from "node:test"
import rabbit from "rabbitmq-stream-js-client"

import { host, startCluster } from "./cluster.js"
import { bodyOf, connect, declarePublisher, eventually, numberOf, publishConfirmed, range, readUntil } from "./support.js"

const stream = "orders"
const relay = { stream, publisherRef: "relay" }

// The port of the leader, once it has that many replicas and is not on `formerPort`.
function leaderPort(client, replicaCount, formerPort) {
  return eventually(async () => {
    const [{ leader, replicas }] = await client.queryMetadata({ streams: [stream] })
    return replicas.length >= replicaCount && leader.port !== formerPort && leader.port
  })
}

test("carries on across the leader's death, and loses nothing that was confirmed", async (t) => {
  const nodes = await startCluster(t)
  const creator = await connect(host, nodes[0].port)
  await creator.createStream({ stream })
  const port = await leaderPort(creator, 2)
  await creator.close()
  const leader = nodes.find((node) => node.port === port)
  const survivor = nodes.find((node) => node !== leader)

  // This client is abandoned with its connection to the leader, as an application would.
  const before = await connect(host, survivor.port)
  const first = await declarePublisher(before, relay)
  await publishConfirmed(first, range(1, 1000))
  const reader = await before.declareConsumer({ stream, consumerRef: "reader", offset: rabbit.Offset.next() }, () => {})
  await reader.storeOffset(500n)
  await eventually(async () => (await before.queryOffset({ reference: "reader", stream })) === 500n)

  for (const number of range(1001, 5000)) await first.publisher.basicSend(BigInt(number), bodyOf(number))
  await leader.stop("SIGKILL")

  const client = await connect(host, survivor.port)
  await leaderPort(client, 1, port)
  const second = await eventually(() => declarePublisher(client, relay))
  const stored = Number(await second.publisher.getLastPublishingId())
  assert.ok(stored >= Math.max(...first.confirmed), `the new leader has only ${stored} messages`)
  assert.equal(await client.queryOffset({ reference: "reader", stream }), 500n)

  // Only the unconfirmed are sent again, so a loss would leave a gap, and a failure to deduplicate a repeat.
  await publishConfirmed(second, range(Math.max(...first.confirmed) + 1, 6000))
  await leader.start()
  await leaderPort(client, 2, port)
  assert.deepEqual((await readUntil(client, { stream }, 6000)).map(numberOf), range(1, 6000))
  await client.close()
})
