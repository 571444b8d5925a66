"""Clients on every node of a cluster, which reconnect as real ones do, and a record of what they were promised."""
import collections
import itertools
import threading
import time

import pika

from harness import HOST, eventually, spell

LARGE_SIZES = {7: 150_000, 61: 3_000_000}  # Every so many messages, one has that size.
DYING = ("dying.quorum", "dying.classic")
PAUSE = 0.05  # Seconds that a client rests, so that the load suits a small machine.


def message(name):
    """The body and the properties follow from the name, which ends in a number, so that any consumer can check them."""
    number = int(name.rsplit("-", 1)[1])
    size = max([100] + [size for period, size in LARGE_SIZES.items() if number % period == period - 1])
    headers = [None, {}, {"text": name, "number": number}, {"nested": {"list": [1, name]}, "x-own": True}][number % 4]
    properties = pika.BasicProperties(delivery_mode=2, message_id=name, headers=headers, cluster_id=name[:number % 3])
    return name.encode() * (size // len(name)), properties


def check_message(properties, body):
    wanted_body, wanted = message(properties.message_id)
    assert body == wanted_body, f"the body of {properties.message_id} has changed"
    assert (wanted.headers or {}).items() <= (properties.headers or {}).items(), properties
    assert properties.cluster_id == wanted.cluster_id, properties
    return properties.message_id


class Client(threading.Thread):
    """Runs `work`, a generator that yields after each success, on a new connection whenever the last has failed."""

    def __init__(self, load, node, work, *arguments):
        super().__init__(name=" ".join([work.__name__, *arguments, "through", node.name]), daemon=True)
        self.load, self.node, self.work, self.arguments = load, node, work, arguments
        self.successes, self.last_error = 0, None

    def run(self):
        while not self.load.ended.wait(PAUSE):
            try:
                with pika.BlockingConnection(pika.ConnectionParameters(HOST, self.node.port)) as connection:
                    for has_succeeded in self.work(connection.channel(), self.node, *self.arguments):
                        self.successes += has_succeeded
                        if self.load.ended.is_set():
                            break
            except (pika.exceptions.AMQPError, pika.adapters.utils.connection_workflow.AMQPConnectorException,
                    OSError) as error:
                self.last_error = error
            except Exception as failure:
                self.load.failures.append((self.name, failure))
                return


class Load:
    def __init__(self, site):
        self.site, self.failures = site, []
        self.ended, self.quiet = threading.Event(), threading.Event()
        self.confirmed, self.received = collections.defaultdict(set), collections.defaultdict(set)
        self.next_offsets = collections.Counter()
        self.numbers = collections.defaultdict(itertools.count)
        classic = [f"classic.{node.name}" for node in site.nodes]
        for node, queue in zip(site.nodes, classic):
            site.through(node).declare(queue, "classic")
        site.declare("quorum", "quorum")
        site.declare("committed", "quorum")
        site.declare("stream", "stream")
        site.declare_with_dead_letters("dying.quorum", "quorum", dead_letter_strategy="at-least-once",
                                       overflow="reject-publish")
        site.declare_with_dead_letters("dying.classic", "classic")
        self.senders, self.readers = [], []
        for node in site.nodes:
            queues = (*classic, "quorum", "stream", *DYING)
            self.senders += [Client(self, node, self.publish, queue) for queue in queues]
            self.senders += [Client(self, node, work) for work in (self.commit, self.use_short_lived, self.delete)]
            self.readers += [Client(self, node, self.consume, queue)
                             for queue in (*classic, "quorum", "committed", "dead", *DYING)]
            self.readers.append(Client(self, node, self.read_stream))

    def __enter__(self):
        for client in self.senders + self.readers:
            client.start()
        return self

    def __exit__(self, *_):
        self.ended.set()

    def new_name(self, node, purpose):
        return f"{purpose}-{node.port}-{next(self.numbers[node.name, purpose])}"

    def rounds(self):
        while not self.quiet.wait(PAUSE):
            yield
        self.ended.wait()

    # ---- What the clients do ----

    def publish(self, channel, node, queue):
        channel.confirm_delivery()
        for _ in self.rounds():
            name = self.new_name(node, queue)
            channel.basic_publish("", queue, *message(name))
            self.confirmed["dead" if queue in DYING else queue].add(name)
            yield True

    def commit(self, channel, node):
        channel.tx_select()
        for _ in self.rounds():
            names = {queue: self.new_name(node, f"tx.{queue}") for queue in ("committed", "stream")}
            for queue, name in names.items():
                channel.basic_publish("", queue, *message(name))
            channel.tx_commit()
            for queue, name in names.items():
                self.confirmed[queue].add(name)
            yield True

    def consume(self, channel, node, queue):
        channel.basic_qos(prefetch_count=5)
        for method, properties, body in channel.consume(queue, inactivity_timeout=0.2):
            if method:
                self.received[queue].add(check_message(properties, body))
                if queue in DYING:
                    channel.basic_reject(method.delivery_tag, requeue=False)
                else:
                    channel.basic_ack(method.delivery_tag)
            yield bool(method)

    def read_stream(self, channel, node):
        channel.basic_qos(prefetch_count=50)
        arguments = spell(stream_offset=self.next_offsets[node.name])
        for method, properties, body in channel.consume("stream", arguments=arguments, inactivity_timeout=0.2):
            if method:
                assert properties.headers["x-stream-offset"] == self.next_offsets[node.name]
                self.next_offsets[node.name] += 1
                self.received["stream", node.name].add(check_message(properties, body))
                channel.basic_ack(method.delivery_tag)
            yield bool(method)

    def use_short_lived(self, channel, node):
        channel.confirm_delivery()
        ways = [{"exclusive": True}, {"auto_delete": True, "durable": True},
                {"durable": True, "arguments": spell(queue_type="classic", expires=300)},
                {"durable": True, "arguments": spell(queue_type="quorum", expires=300)}]
        for _ in self.rounds():
            queue = self.new_name(node, "short")
            way = ways[int(queue.rsplit("-", 1)[1]) % len(ways)]
            # An auto-delete queue that never had a consumer would stay, so it expires too.
            channel.queue_declare(queue, **{"arguments": spell(expires=5000), **way})
            deliveries = channel.consume(queue, auto_ack=True, inactivity_timeout=PAUSE)
            next(deliveries, None)
            channel.basic_publish("", queue, *message(queue))
            for method, properties, body in deliveries:
                if method:
                    assert check_message(properties, body) == queue
                    break
                yield False
            channel.cancel()
            yield True
            time.sleep(PAUSE)

    def delete(self, channel, node):
        """The deletion goes through the next node, so that it crosses a link."""
        channel.confirm_delivery()
        other = self.site.nodes[(self.site.nodes.index(node) + 1) % len(self.site.nodes)]
        with pika.BlockingConnection(pika.ConnectionParameters(HOST, other.port)) as remote:
            for _ in self.rounds():
                queue = self.new_name(node, "deleted")
                kind = ("classic", "quorum", "stream")[int(queue.rsplit("-", 1)[1]) % 3]
                channel.queue_declare(queue, durable=True, arguments=spell(queue_type=kind))
                channel.basic_publish("", queue, *message(queue))
                if kind == "classic":
                    try:
                        remote.channel().queue_delete(queue, if_empty=True)
                        raise AssertionError(f"{queue} was deleted with a message in it")
                    except pika.exceptions.ChannelClosedByBroker as refusal:
                        if "not empty" not in refusal.reply_text:
                            raise
                    assert check_message(*channel.basic_get(queue, auto_ack=True)[1:]) == queue
                with remote.channel() as deleting:
                    deleting.queue_delete(queue, if_empty=kind == "classic")
                yield True

    # ---- What the test asks ----

    def await_all(self, find_missing):
        try:
            eventually(lambda: self.failures or not find_missing())
        except AssertionError:
            raise AssertionError(f"still missing: {find_missing()}") from None
        assert self.failures == []

    def await_progress(self, count=6):
        """Until every sender has succeeded that often from now on, and every reader once."""
        goals = {client: client.successes + count for client in self.senders}
        goals |= {client: client.successes + 1 for client in self.readers}
        self.await_all(lambda: {client.name: client.last_error for client in goals if client.successes < goals[client]})

    def find_lost(self):
        wanted = {queue: names for queue, names in list(self.confirmed.items()) if queue != "stream"}
        wanted |= {("stream", node.name): self.confirmed["stream"] for node in self.site.nodes}
        return {place: lost for place, names in wanted.items() if (lost := names - self.received[place])}

    def finish(self):
        """Every confirmed message must arrive, and every short-lived queue must go."""
        self.quiet.set()
        self.await_all(self.find_lost)
        self.ended.set()
        for client in self.senders + self.readers:
            eventually(lambda: not client.is_alive())
        self.await_all(lambda: [row["name"] for row in self.site.api("GET", "queues") if "short-" in row["name"]])
