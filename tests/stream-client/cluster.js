// Three nodes of the program that LEVERET names, on a loopback address that no other process uses.
import assert from "node:assert/strict"
import { spawn } from "node:child_process"
import { randomUUID } from "node:crypto"
import { once } from "node:events"
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs"
import { tmpdir } from "node:os"
import { env, pid } from "node:process"
import { URL } from "node:url"

import { eventually } from "./support.js"

export const host = `127.${1 + (pid >> 16)}.${(pid >> 8) & 255}.${pid & 255}`

const NUMBERS = [1, 2, 3]
const STREAM_PORT = 26110
const CLUSTER_PORT = 26120

function configure(directory, number) {
  const lines = [
    readFileSync(new URL("../loopback.conf", import.meta.url), "utf8"),
    `stream.listeners.tcp.1 = ${host}:${STREAM_PORT + number}`,
    `stream.advertised_host = ${host}`,
    // An abandoned client's heartbeat timer would keep the test's process alive.
    "stream.heartbeat = 0",
    `cluster.node_name = node${number}@localhost`,
    `cluster.listen = ${host}:${CLUSTER_PORT + number}`,
    `cluster.secret_file = ${directory}/secret`,
    ...NUMBERS.map((peer) => `cluster.peers.${peer} = ${host}:${CLUSTER_PORT + peer}`),
  ]
  writeFileSync(`${directory}/${number}.conf`, lines.join("\n") + "\n")
}

class Node {
  constructor(directory, number) {
    configure(directory, number)
    this.arguments = ["--data-dir", `${directory}/${number}`, "--config", `${directory}/${number}.conf`]
    this.port = STREAM_PORT + number
    this.log = ""
  }

  async start() {
    const from = this.log.length
    this.process = spawn(env.LEVERET, this.arguments, { stdio: ["ignore", "ignore", "pipe"] })
    this.process.stderr.on("data", (text) => (this.log += text))
    this.ended = once(this.process, "close")
    await eventually(() => this.log.includes("Server startup complete", from))
  }

  // Returns the exit status.
  async stop(signal) {
    this.process.kill(signal)
    return (await this.ended)[0]
  }
}

// The nodes go when the test `t` ends, and must then stop cleanly.
export async function startCluster(t) {
  const directory = mkdtempSync(`${tmpdir()}/leveret-`)
  writeFileSync(`${directory}/secret`, randomUUID(), { mode: 0o600 })
  const nodes = NUMBERS.map((number) => new Node(directory, number))
  t.after(async () => {
    const statuses = await Promise.all(nodes.map((node) => node.stop("SIGTERM")))
    rmSync(directory, { recursive: true })
    const logs = nodes.map((node) => node.log).join("\n")
    assert.doesNotMatch(logs, /Sanitizer|runtime error/)
    assert.deepEqual(statuses, [0, 0, 0], logs)
  })
  await Promise.all(nodes.map((node) => node.start()))
  return nodes
}
