"""A disk that really fills. It mounts a tmpfs, so `tests/run-isolated --mount` runs it, apart from the other tests."""
import contextlib
import errno
import os
import signal
import subprocess
import threading

import pika
import pytest

from harness import HOST, PATIENCE, Site, eventually

MIB = 1024 * 1024
CAPACITY = 40 * MIB
FULL = "the disk is full"


def body(number, size):
    return f"{number} ".ljust(size, "x")


class Flood(threading.Thread):
    """Publishes numbered messages to `q`, far ahead of their confirms."""

    def __init__(self, site, count, size):
        super().__init__(daemon=True)
        self.count, self.size = count, size
        self.sent = self.confirmed = 0
        self.refused = self.was_blocked = False
        self.connection = pika.SelectConnection(
            pika.ConnectionParameters(HOST, site.node.port, heartbeat=0), self.on_open,
            on_close_callback=lambda connection, _: connection.ioloop.stop())
        self.start()

    def run(self):
        self.connection.ioloop.start()

    def on_open(self, connection):
        connection.add_on_connection_blocked_callback(lambda *_: setattr(self, "was_blocked", True))
        connection.channel(on_open_callback=self.on_channel)

    def on_channel(self, channel):
        self.channel = channel
        channel.confirm_delivery(self.on_confirm, lambda _: self.send())

    def on_confirm(self, frame):
        self.refused |= isinstance(frame.method, pika.spec.Basic.Nack)
        self.confirmed = frame.method.delivery_tag
        self.send()

    def send(self, extra=0):
        while self.sent < min(self.count, self.confirmed + 8 * MIB // self.size + extra):
            self.channel.basic_publish("", "q", body(self.sent, self.size), pika.BasicProperties(delivery_mode=2))
            self.sent += 1

    def await_block(self, site):
        eventually(lambda: FULL in site.log and site.http("GET", "health/checks/alarms").status == 503)
        # The broker may have read all that was sent before its write failed, and only a publish is answered by a block.
        self.connection.ioloop.add_callback_threadsafe(lambda: self.send(extra=1))
        eventually(lambda: self.was_blocked)
        assert 0 < self.confirmed * self.size < CAPACITY and self.confirmed < self.count and not self.refused

    def await_end(self):
        eventually(lambda: self.confirmed == self.count)
        self.connection.ioloop.add_callback_threadsafe(self.connection.close)
        self.join(PATIENCE)
        assert not self.refused


@pytest.fixture
def small(tmp_path):
    """One node on a small disk. It keeps no space free, so its writes do fail."""
    site = Site(tmp_path, 1)
    node = site.nodes[0]
    node.data.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={CAPACITY}", "tmpfs", node.data], check=True)
    node.conf.write_text(node.conf.read_text() + "disk_free_limit.absolute = 0\n")
    try:
        site.start()
        yield site
    finally:
        site.stop()
        subprocess.run(["umount", node.data], check=True)


def take_up(site, size):
    """As another program would. Without enough room it takes all there is."""
    path = site.nodes[0].data / "ballast"
    with contextlib.suppress(OSError), path.open("ab", buffering=0) as file:
        for _ in range(size // 4096):
            file.write(bytes(4096))
    return path


def expect_all(site, kind, count, size):
    reader = site.read("q", **({"stream_offset": "first"} if kind == "stream" else {}))
    for number in range(count):
        delivery = reader.take(1)[0]
        assert delivery.body == body(number, size)
        delivery.ack()
    return reader


@pytest.mark.parametrize("size", [8_000, 300_000])
def test_consumers_drain_it_and_publishers_go_on(small, kind, size):
    small.declare("q", kind)
    flood = Flood(small, 2 * CAPACITY // size, size)
    flood.await_block(small)
    expect_all(small, kind, flood.count, size).expect_nothing()
    flood.await_end()
    eventually(lambda: small.http("GET", "health/checks/alarms").status == 200)


@pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
def test_it_recovers_when_another_program_makes_room(small, kind):
    # The journal keeps whatever room it takes during the flood, so the messages need a larger disk.
    subprocess.run(["mount", "-o", f"remount,size={100 * MIB}", small.node.data], check=True)
    ballast = take_up(small, 88 * MIB)
    small.declare("q", kind)
    flood = Flood(small, 250, 100_000)
    flood.await_block(small)
    ballast.unlink()
    flood.await_end()
    assert "the disk has space again" in small.log
    expect_all(small, kind, flood.count, flood.size)


def test_a_broker_that_is_killed_on_a_full_disk_starts_with_all_that_it_confirmed(small, kind):
    small.declare("q", kind)
    flood = Flood(small, 1000, 100_000)
    flood.await_block(small)
    node = small.node
    node.stop(signal.SIGKILL)
    ballast = take_up(small, CAPACITY)
    with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)), ballast.open("ab", buffering=0) as file:
        file.write(bytes(4096))
    flood.join(PATIENCE)
    node.start()
    expect_all(small, kind, flood.confirmed, flood.size)


def test_a_deletion_frees_it(small):
    small.declare("q", "stream")
    flood = Flood(small, 1000, 100_000)
    flood.await_block(small)
    small.connect().queue_delete("q")
    small.declare("other", "quorum")
    small.publish("other", "x" * MIB)
