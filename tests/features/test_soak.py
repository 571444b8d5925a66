"""Three nodes under traffic of every protocol, a shovel, tiering, churn and restarts. LEVERET_SOAK_MINUTES makes it
long, and then it checks that memory, descriptors and disk stay level."""
import contextlib
import json
import os
import random
import signal
import statistics
import subprocess
import threading
import time

import pika

from bridging import shovel
from harness import HOST, PROGRAM, eventually, spell
from mqtt import Device
from stomp_frames import Stomp, WebSocket
from streams import Native

MINUTES = float(os.environ.get("LEVERET_SOAK_MINUTES", 0))
QUICK_ROUNDS = 2
LOST_CONNECTION = (pika.exceptions.AMQPError, OSError)
# For each queue, its arguments and those of its consumer.
QUEUES = {
    "classic": (dict(queue_type="classic", max_priority=3), {}),
    "quorum": (dict(queue_type="quorum", deduplication_window=5000), {}),
    "grouped": (dict(queue_type="quorum", message_group_header="key", delayed_retry_type="all", delayed_retry_min=10),
                {}),
    "stream": (dict(queue_type="stream", max_length_bytes=20_000_000, stream_max_segment_size_bytes=1_000_000),
               dict(stream_group="soak", stream_offset="first")),
    "tiered": (dict(queue_type="stream", max_length_bytes=20_000_000, stream_max_segment_size_bytes=100_000,
                    local_retention_bytes=0), dict(stream_group="soak", stream_offset="first")),
    "shovelled": (dict(queue_type="quorum"), {}),
}
# A flow publishes to the queue that it consumes, or to this one.
ENTRANCES = {"shovelled": "unshovelled"}


def body_of(number):
    return b"%d " % number * (1 + number % 200)


class Flow:
    """A publisher and a consumer of numbered messages. They go to another node when theirs fails."""

    def __init__(self, site, queue, seed):
        self.site, self.queue, self.random = site, queue, random.Random(seed)
        self.sent, self.confirmed, self.received, self.faults = 0, set(), set(), []
        self.publishing = self.consuming = True
        jobs = self.publish, self.consume
        self.threads = [threading.Thread(target=self.keep, args=[job], daemon=True) for job in jobs]
        for thread in self.threads:
            thread.start()

    def keep(self, job):
        while True:
            try:
                parameters = pika.ConnectionParameters(HOST, self.random.choice(self.site.nodes).port)
                with pika.BlockingConnection(parameters) as connection:
                    return job(connection.channel())
            except LOST_CONNECTION:
                time.sleep(0.05)

    def publish(self, channel):
        channel.confirm_delivery()
        while self.publishing:
            number = self.sent = self.sent + 1
            properties = pika.BasicProperties(
                delivery_mode=2, priority=number % 4, message_id=str(number), headers={"key": number % 50})
            key = ENTRANCES.get(self.queue, self.queue)
            channel.basic_publish("", key, body_of(number), properties, mandatory=True)
            self.confirmed.add(number)

    def consume(self, channel):
        def take(channel, method, properties, body):
            number = int(properties.message_id)
            if body != body_of(number) or number > self.sent:
                self.faults.append(number)
            if number % 97 == 0 and not method.redelivered:
                return channel.basic_nack(method.delivery_tag)
            self.received.add(number)
            channel.basic_ack(method.delivery_tag)
        channel.basic_qos(prefetch_count=100)
        channel.basic_consume(self.queue, take, arguments=spell(**QUEUES[self.queue][1]))
        while self.consuming:
            if not channel.consumer_tags:
                raise pika.exceptions.ConsumerCancelled
            channel.connection.process_data_events(0.1)

    def await_progress(self):
        wanted = len(self.received) + 100
        eventually(lambda: len(self.received) >= wanted)

    def finish(self):
        self.publishing = False
        self.threads[0].join()
        eventually(lambda: self.confirmed <= self.received)
        self.consuming = False
        self.threads[1].join()
        assert self.faults == []


def churn(site, name, kind):
    site.api("PUT", f"vhosts/{name}", {})
    site.api("PUT", f"users/{name}", {"password": name, "tags": ""})
    site.api("PUT", f"permissions/{name}/{name}", dict(configure=".*", write=".*", read=".*"))
    site.api("PUT", f"policies/{name}/short", {"pattern": "", "apply-to": "queues", "definition": {"max-length": 3}})
    parameters = pika.ConnectionParameters(HOST, site.node.port, name, pika.PlainCredentials(name, name))
    with pika.BlockingConnection(parameters) as connection:
        channel = connection.channel()
        channel.exchange_declare(name, "topic")
        for number in range(10):
            channel.queue_declare(f"q{number}", durable=True, arguments=spell(queue_type=kind))
            channel.queue_bind(f"q{number}", name, "#")
            channel.queue_bind(channel.queue_declare("", exclusive=True).method.queue, name, f"{number}.*")
            channel.basic_publish(name, f"{number}.a", name, pika.BasicProperties(delivery_mode=2))
        assert len(site.api("GET", f"queues/{name}")) == 20
    site.api("DELETE", f"vhosts/{name}")
    site.api("DELETE", f"users/{name}")


def burst(node, kind, seeded):
    """Far more than the flows move. leveret-perf checks it all."""
    queues = f"--queue-type {kind} --flag persistent --qos 500 --delete-queues"
    loads = [f"amqp://{HOST}:{node.port} {queues}", f"amqp10://{HOST}:{node.port} {queues}",
             f"mqtt://{HOST}:{node.mqtt_port} --mqtt-qos {seeded.choice([1, 2])} --persistent-session"]
    flags = f"--confirm 500 --size 1000 --json --interval 3600 --pmessages {10000 if MINUTES else 300}"
    runs = (subprocess.run([PROGRAM + "-perf", "--uri", *load.split(), *flags.split()], check=True,
                           stdout=subprocess.PIPE) for load in loads)
    return sum(json.loads(run.stdout)["consumed"] for run in runs)


def cross_protocols(site, word):
    """From MQTT to STOMP over WebSocket, to a native reader of a stream, and back to MQTT."""
    first, second, third = site.nodes
    site.through(first).declare("s", "stream")
    site.api("POST", "bindings/%2F/e/amq.topic/q/s", {"routing_key": "out"})
    device = Device(second, will={"topic": "will"})
    device.subscribe("back", 0)
    browser = Stomp(third, over=WebSocket(third.web_stomp_port)).subscribe("/topic/out")
    device.publish("out", word, retain=True)
    browser.expect(word)
    with contextlib.closing(Native(site.leader("s"))) as reader:
        reader.subscribe(1)
        assert word.encode() in reader.chunk()[1]
    browser.send("/topic/back", word)
    device.expect(word)
    browser.disconnect()
    device.vanish()
    site.api("DELETE", "queues/%2F/s")


def usage_of(node):
    process = f"/proc/{node.process.pid}"
    with open(f"{process}/statm") as pages:
        memory = int(pages.read().split()[1]) * os.sysconf("SC_PAGESIZE")
    disk = int(subprocess.run(["du", "-sb", node.data], capture_output=True).stdout.split()[0])
    return {"memory MiB": memory / 2**20, "descriptors": len(os.listdir(f"{process}/fd")), "disk MiB": disk / 2**20}


def check_level(name, samples):
    """The first half is for filling caches, journals and the stream."""
    quarter = len(samples) // 4
    for key in samples[0]:
        before, after = (statistics.median(each[key] for each in part)
                         for part in (samples[-2 * quarter:-quarter], samples[-quarter:]))
        print(f"{name}: {key} {before:.0f} in the third quarter, {after:.0f} in the last")
        assert after <= 1.1 * before + 4, (name, key)


def test_soak(start, tmp_path):
    cluster = start(f"object_store.url = file://{tmp_path}/store", "object_store.upload_interval = 1", count=3,
                    protocols=["mqtt", "web_stomp"])
    seeded = random.Random(int(os.environ.get("LEVERET_SEED", 1)))
    for queue, (arguments, _) in QUEUES.items():
        # The first node stays up throughout, so that any leak adds up there.
        with pika.BlockingConnection(pika.ConnectionParameters(HOST, cluster.nodes[1].port)) as connection:
            connection.channel().queue_declare(queue, durable=True, arguments=spell(**arguments))
    cluster.api("PUT", "queues/%2F/unshovelled", {"durable": True, "arguments": spell(queue_type="quorum")})
    assert shovel(cluster, src_queue="unshovelled", dest_queue="shovelled", dest_predeclared=True,
                  src_predeclared=True).status == 201
    flows = [Flow(cluster, queue, seeded.random()) for queue in QUEUES]
    samples, moved, end = [], 0, time.monotonic() + 60 * MINUTES
    while len(samples) < QUICK_ROUNDS or time.monotonic() < end:
        kind = seeded.choice(["classic", "quorum", "stream"])
        churn(cluster, f"round-{len(samples)}", kind)
        moved += burst(seeded.choice(cluster.nodes), kind, seeded)
        cross_protocols(cluster, f"round-{len(samples)}")
        samples.append([usage_of(node) for node in cluster.nodes])
        victim = seeded.choice(cluster.nodes[1:])
        victim.stop(seeded.choice([signal.SIGKILL, signal.SIGTERM]))
        victim.start()
        for flow in flows:
            flow.await_progress()
        cluster.api("POST", "rebalance/queues")
    for flow in flows:
        flow.finish()
    confirmed = sum(len(flow.confirmed) for flow in flows)
    print(f"{len(samples)} restarts; {confirmed} messages across them, and {moved} between")
    for node, own in zip(cluster.nodes, zip(*samples)) if MINUTES else []:
        check_level(node.name, own)
