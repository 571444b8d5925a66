// Goes through the life of a session, and prints what it has seen: node session.js URL VERSION TOPIC
import { on, once } from "node:events";
import process from "node:process";
import mqtt from "mqtt";

const [url, version, topic] = process.argv.slice(2);
const seen = [];

async function connect(options) {
  const client = mqtt.connect(url, { protocolVersion: Number(version), reconnectPeriod: 0, ...options });
  const messages = on(client, "message");
  const [connack] = await once(client, "connect");
  const next = async () => {
    const [, payload, packet] = (await messages.next()).value;
    return { payload, packet };
  };
  return { client, connack, next };
}

const lasting = { clientId: topic, clean: false, properties: { sessionExpiryInterval: 60 } };
const publisher = await connect({ will: { topic, payload: "will", qos: 1 } });
await publisher.client.publishAsync(topic, "kept", { qos: 1, retain: true });

let device = await connect(lasting);
await device.client.subscribeAsync(topic, { qos: 1 });
const { payload, packet } = await device.next();
seen.push(`${packet.retain ? "retained" : "live"} ${payload}`);
await publisher.client.publishAsync(topic, "x".repeat(100000), { qos: 1 });
seen.push(`live ${(await device.next()).payload.length} bytes`);
// Its answer shows that the broker has had the acknowledgement.
await device.client.unsubscribeAsync("other");
await device.client.endAsync();

await publisher.client.publishAsync(topic, "queued", { qos: 1 });
device = await connect(lasting);
seen.push(device.connack.sessionPresent ? "session present" : "new session");
seen.push(String((await device.next()).payload));
await publisher.client.endAsync(true);
seen.push(String((await device.next()).payload));
await device.client.endAsync();
process.stdout.write(JSON.stringify(seen));
