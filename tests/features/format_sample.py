"""What the kept data directories in formats/ hold, and how they were written. To keep one of a new format:

    LEVERET=build/release/leveret python3 tests/features/format_sample.py tests/features/formats/VERSION.tar.xz

An archive that has been released is never written again.
"""
import pathlib
import signal
import sys
import tarfile
import tempfile
import time

from pika.spec import Queue

from amqp10 import Client, message
from harness import Site, eventually
from mqtt import Device
from streams import Native, await_group, sized
from wire import Amqp, method_frame

HOUR = 3_600_000
LONGEST_DELAY = FOR_EVER = 2**32 - 1
NODE_COUNTS = {"alone": 1, "cluster": 3}
# Large messages go to segments, whose logs soon take snapshots. Small ones stay in the journal, as entries.
PADDINGS = {"journal": "", "segments": "p" * 30_000}
NESTED = {"list": [1]}  # AMQP 1.0 has no place for such a header, so a chunk has it in its notes.


def sample_site(folder, count):
    site = Site(folder, count)
    for node in site.nodes:
        node.listen("mqtt")
        node.configure("mqtt.max_session_expiry_interval_seconds = infinity")
    return site


def put(site, queue, bodies, padding, **properties):
    """A body's first letter is its key."""
    for body in bodies.split():
        site.publish(queue, body, headers={"key": body[0], "padding": padding}, **properties)


def write_topology(site):
    for vhost in ("kept", "gone"):
        site.api("PUT", f"vhosts/{vhost}", {"description": "a sample"})
    for user in ("kept", "gone"):
        site.api("PUT", f"users/{user}", {"password": "secret", "tags": "monitoring"})
        site.api("PUT", f"permissions/kept/{user}", {"configure": "^c", "write": "^w", "read": "^r"})
    site.api("PUT", "topic-permissions/kept/kept", {"exchange": "amq.topic", "write": "^w", "read": "^r"})
    for name in ("kept", "gone"):
        site.api("PUT", f"policies/kept/{name}", {"pattern": "^p", "definition": {"max-length": 7}})
        site.api("PUT", f"global-parameters/{name}", {"value": {"a": 1}})
        site.api("PUT", f"exchanges/kept/{name}", {"type": "topic", "durable": True})
        site.api("PUT", f"queues/kept/{name}", {"durable": True})
        site.api("POST", "bindings/kept/e/kept/q/kept", {"routing_key": name})
    site.api("PUT", "operator-policies/kept/kept", {"pattern": "^o", "definition": {"message-ttl": 9}})
    site.api("PUT", "vhost-limits/kept/max-queues", {"value": 50})
    site.api("PUT", "stream/super-streams/kept/super", {"partitions": 2})
    for path in ("vhosts", "permissions/kept", "users", "policies/kept", "global-parameters", "exchanges/kept",
                 "queues/kept", "bindings/kept/e/kept/q/kept"):
        site.api("DELETE", f"{path}/gone")


def write_queues(site, place, padding):
    site.declare(f"classic.{place}", "classic", max_priority=5)
    put(site, f"classic.{place}", "purged", padding)
    site.channel.queue_purge(f"classic.{place}")
    put(site, f"classic.{place}", "low", padding, content_type="text/plain", message_id="id")
    put(site, f"classic.{place}", "high", padding, priority=5)
    put(site, f"classic.{place}", "transient", padding, delivery_mode=1)

    site.declare(f"quorum.{place}", "quorum", deduplication_window=HOUR)
    for body in ("acked", "returned", "fresh"):
        put(site, f"quorum.{place}", body, padding, message_id=body)
    reader = site.read(f"quorum.{place}", 3)
    acked, returned, fresh = reader.expect("acked returned fresh")
    reader.channel.basic_cancel(reader.tag)
    acked.ack()
    returned.reject()
    fresh.reject()
    reader.sync()
    reader.close()

    site.declare(f"retry.{place}", "quorum", delayed_retry_type="all", delayed_retry_min=HOUR)
    put(site, f"retry.{place}", "waits", padding)
    reader = site.read(f"retry.{place}")
    reader.expect("waits").reject()
    reader.sync()
    reader.close()

    site.declare_with_dead_letters(f"groups.{place}", "quorum", message_group_header="key",
                                   message_group_on_failure="pause")
    put(site, f"groups.{place}", "a1 a2", padding)
    reader = site.read(f"groups.{place}")
    reader.expect("a1").reject(requeue=False)
    eventually(lambda: site.queue(f"groups.{place}")["paused_groups"] == 1)
    reader.close()

    site.channel.exchange_declare(f"later.{place}", "x-delayed-message", durable=True,
                                  arguments={"x-delayed-type": "fanout"})
    site.declare(f"due.{place}", "quorum")
    site.channel.queue_bind(f"due.{place}", f"later.{place}")
    site.publish("", "late", f"later.{place}", headers={"x-delay": LONGEST_DELAY, "padding": padding})
    site.publish("", "soon", f"later.{place}", headers={"x-delay": 1, "padding": padding})
    eventually(lambda: site.count(f"due.{place}") == 1)


def write_groups(site, place, padding):
    stream = f"stream.{place}"
    site.declare(stream, "stream")
    put(site, stream, "a b c", padding)
    for group, mode in (("ordered", {}), ("shared", {"stream_group_mode": "shared"})):
        reader = site.read(stream, stream_group=group, stream_offset="first", **mode)
        a, _, c = reader.expect("a b c")
        a.ack()
        if mode:
            c.ack()
        reader.sync()
        await_group(site, group, stream, offset=1)
        reader.close()


def write_streams(site):
    site.declare("s", "stream")
    site.disrupt("s")  # A new leader logs a barrier.
    site.count("s")
    native = Native(site.leader("s"))
    native.publish([sized(b"raw" * 100_000), sized(b"second")], first_id=41)
    native.store("reader", 1)
    eventually(lambda: site.api("GET", "stream/groups/%2F/s"))
    native.close()
    site.declare("compacted", "stream", stream_max_segment_size_bytes=1000, stream_compaction_header="key")
    put(site, "compacted", "a1 b1 a2 c1", "p" * 2000)
    eventually(lambda: site.api("POST", "queues/%2F/compacted/compact")["removed"])
    site.declare("trimmed", "stream", stream_max_segment_size_bytes=1000, max_length_bytes=5000)
    put(site, "trimmed", "0 1 2 3 4 5", "p" * 2000)
    eventually(lambda: site.queue("trimmed")["first_offset"] == 4)


def write_rest(site):
    write_topology(site)
    for place, padding in PADDINGS.items():
        write_queues(site, place, padding)
        write_groups(site, place, padding)
    site.declare("deleted", "quorum")
    site.publish("deleted", "gone")
    site.channel.queue_delete("deleted")
    time.sleep(3)  # For the snapshots.
    site.declare("last", "classic")
    site.publish("last", "word")


def write(site):
    """What every version can store."""
    write_streams(site)
    write_rest(site)


def write_version_2(site, place, padding):
    for kind in ("classic", "quorum"):
        queue = f"parked.{kind}.{place}"
        site.declare(queue, kind, dead_letter_exchange="typo", max_parked=1)
        put(site, queue, "evicted stays", padding)
        reader = site.read(queue)
        for delivery in reader.expect("evicted stays"):
            delivery.reject(requeue=False)
        reader.sync()
        reader.close()
        eventually(lambda: [row["payload"] for row in site.api(
            "POST", f"queues/%2F/{queue}/peek", {"count": 2, "parked": True})] == ["stays"])
    site.declare(f"notes.{place}", "stream")
    site.publish(f"notes.{place}", "noted", cluster_id="c", headers={"nested": NESTED, "padding": padding})


def write_envelopes(site, place, padding):
    """What MQTT and AMQP 1.0 store."""
    device = Device(site.node, place, lasts=True, SessionExpiryInterval=FOR_EVER)
    device.subscribe(f"{place}/+", 2, identifier=7)
    device.subscribe(f"$share/g/{place}")
    device.disconnect()
    publisher = Device(site.node)
    publisher.publish(f"{place}/a.b", "exact", 2, retain=True, UserProperty=[("padding", padding)])
    publisher.publish(place, "shared")
    publisher.disconnect()
    site.declare(f"envelope.{place}", "quorum")
    client = Client(site.node)
    client.sender(f"/queues/envelope.{place}").send(message("kept", subject="s", properties={"padding": padding}))
    client.close()


def write_fence(site):
    """The node that deletes a queue dies when it has asked for the fence, which is therefore lifted again."""
    site.declare("fenced", "classic")
    site.publish("fenced", "before")
    if len(site.nodes) == 1:  # It logs no fences.
        return
    home, deleter, _ = site.nodes
    client = Amqp(deleter)
    client.call(Queue.Declare(0, "fenced", passive=True))
    home.process.send_signal(signal.SIGSTOP)
    client.send(method_frame(Queue.Delete(0, "fenced")))
    time.sleep(0.2)
    deleter.process.send_signal(signal.SIGSTOP)
    home.process.send_signal(signal.SIGCONT)
    eventually(lambda: "was fenced for a deletion that has not come" in home.log)
    deleter.stop(signal.SIGKILL)
    deleter.start()
    client.close()


def anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def main(path):
    # The nodes remember each other's addresses. No test listens on this one.
    for module in "harness", "amqp10", "mqtt", "streams", "wire":
        sys.modules[module].HOST = "127.255.255.1"
    with tempfile.TemporaryDirectory() as top, tarfile.open(path, "w:xz", format=tarfile.GNU_FORMAT) as archive:
        for name, count in NODE_COUNTS.items():
            folder = pathlib.Path(top, name)
            folder.mkdir()
            site = sample_site(folder, count)
            try:
                site.start()
                eventually(lambda: site.api("GET", "node")["feature_version"] == 2)
                for place, padding in PADDINGS.items():
                    write_version_2(site, place, padding)
                    write_envelopes(site, place, padding)
                write_fence(site)
                write(site)
            finally:
                for node in site.nodes:
                    node.process.send_signal(signal.SIGSTOP)
                for node in site.nodes:
                    node.stop(signal.SIGKILL)
            for node in site.nodes:
                archive.add(node.data, f"{name}/{node.data.name}", filter=anonymous)


if __name__ == "__main__":
    main(sys.argv[1])
