"""Copies of streams that keep their offsets: mirrors, and the streams of a migration."""
import concurrent.futures
import json
import signal
import struct
import subprocess
import types

import pika
import pytest

from bridging import Relay, await_row, spelt
from harness import HOST, PATIENCE, eventually
from streams import Native, await_group, group, seek, sized, text, words
from wire import Refused

SMALL_SEGMENTS = {"stream_max_segment_size_bytes": 10000}


def source_uri(site, login="guest:guest", port=None):
    return f"rabbitmq-stream://{login}@{HOST}:{port or site.nodes[0].stream_port}"


def mirror(site, uri, login="guest:guest", **keys):
    value = spelt({"src_uri": uri, "src_stream": "s", "reconnect_delay": 0.2} | keys)
    return site.http("PUT", "parameters/stream-mirror/%2F/m", {"value": value}, login)


def await_mirror(site, **wanted):
    return await_row(site, "stream-mirrors", **wanted)


def await_reason(site, part):
    eventually(lambda: part in await_mirror(site, state="terminated")["reason"])


def chunks(node, end):
    """The header and the data of each chunk before that offset."""
    native, found = Native(node), []
    native.subscribe(10000)
    while not found or struct.unpack(">Q", found[-1][24:32])[0] + struct.unpack(">I", found[-1][4:8])[0] < end:
        found.append(native.receive(8)[1:])
    native.close()
    return found


def tracking(site):
    return site.http("GET", "stream/%2F/s/tracking").json


def first_offset(site):
    reader = site.read("s", 1, stream_offset="first")
    offset = reader.take(1)[0].headers["x-stream-offset"]
    reader.close()
    return offset


def overflow(site, end, beyond):
    """Publishes until retention has removed that offset. Returns the stream's end."""
    while end == 0 or first_offset(site) <= beyond:
        site.publish("s", "x" * 6000)
        end += 1
    return end


def damaging_relay(site, sound, damaged):
    class Damaging(Relay):
        @staticmethod
        def copy(source, sink, left):
            Relay.copy(types.SimpleNamespace(recv=lambda size: source.recv(size).replace(sound, damaged),
                                             shutdown=source.shutdown), sink, left)
    return Damaging(site.node.stream_port)


def chunk_start(count):
    """Of a chunk with one item. The checksum does not cover it."""
    return struct.pack(">BBHI", 0x50, 0, 1, count)


def item(body):
    return sized(b"\x00\x53\x75\xa0" + bytes([len(body)]) + body.encode())


def test_a_mirror_keeps_chunks_and_positions_across_crashes_of_both_sides(site, remote):
    remote.declare("s", "stream")
    remote.publish("s", words(0, 50), headers={"key": [1, {"deep": True}]})
    native = Native(remote.node)
    native.publish([item("50"), item("51")], first_id=7)
    native.store("reader", 20)
    seek(remote, 30)
    assert mirror(site, source_uri(remote)).status == 201
    runner = await_mirror(site, state="running", next_offset=52, lag=0)["node"]

    victim = next(node for node in site.nodes if node.name == runner)
    victim.stop(signal.SIGKILL)
    remote.publish("s", words(52, 80))
    victim.start()
    site.disrupt("s")
    remote.disrupt("s")
    remote.publish("s", words(80, 100))
    seek(remote, 10)
    await_mirror(site, state="running", next_offset=100, lag=0, src_stream="s", dest_stream="s")
    eventually(lambda: tracking(site) == {"offsets": {"reader": 20, "g": 9}, "writers": {"p": 8}})
    for node in site.nodes:
        assert chunks(node, 100) == chunks(remote.node, 100)
    copied, original = (side.read("s", stream_offset=0).expect("0 1")[0] for side in (site, remote))
    assert copied.headers == original.headers
    assert "guest:guest" not in site.log + json.dumps(site.api("GET", "stream-mirrors/%2F"))


def test_a_mirror_is_read_only_until_it_is_promoted_without_its_source(site, remote):
    remote.declare("s", "stream")
    remote.publish("s", "a b c")
    seek(remote, 2)
    mirror(site, source_uri(remote))
    await_mirror(site, state="running", next_offset=3)
    eventually(lambda: tracking(site)["offsets"] == {"g": 1})
    remote.stop()
    site.restart()
    for node in site.nodes:
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="read-only mirror"):
            site.through(node).publish("s", "refused")
        with pytest.raises(Refused):
            Native(node).publish([item("refused")])
    site.declare("q", "quorum")
    for queue in ("q", "s"):
        site.channel.queue_bind(queue, "amq.fanout")
    with pytest.raises(pika.exceptions.NackError):
        site.publish("", "half", "amq.fanout")
    await_mirror(site, state="terminated")
    assert "terminated" in site.ctl("mirror_status")

    site.ctl("promote_mirror", "m")
    site.publish("s", "d")
    assert site.read("s", stream_group="g").expect("c d")[1].headers["x-stream-offset"] == 3
    eventually(lambda: site.api("GET", "stream-mirrors") == [])
    assert site.http("POST", "stream-mirrors/%2F/m/promote").status == 404
    remote.start()


def test_a_copy_starts_at_the_first_offset_that_is_left_and_reports_later_losses(broker, remote):
    remote.declare("s", "stream", max_length_bytes=20000, **SMALL_SEGMENTS)
    end = overflow(remote, 0, beyond=0)
    mirror(broker, source_uri(remote))
    await_mirror(broker, state="running", next_offset=end, lag=0)
    assert first_offset(broker) > 0 and broker.metric("leveret_stream_mirror_lag") == 0
    broker.stop()
    later_end = overflow(remote, end, beyond=end)
    broker.start()
    await_reason(broker, f"retention has removed offsets from {end} on")
    assert await_mirror(broker)["next_offset"] == end

    broker.api("DELETE", "queues/%2F/s")
    await_mirror(broker, state="running", next_offset=later_end, lag=0)
    assert first_offset(broker) > end


def test_the_gaps_of_a_compacted_source_are_kept(broker, remote):
    remote.declare("s", "stream", stream_compaction_header="key", **SMALL_SEGMENTS)
    for number in range(40):
        remote.publish("s", f"{number}" + "." * 1000, headers={"key": "same" if number % 10 else str(number)})
    remote.api("POST", "queues/%2F/s/compact")
    mirror(broker, source_uri(remote))
    await_mirror(broker, state="running", next_offset=40, lag=0)
    broker.stop()
    assert broker.nodes[0].run("--check-data").returncode == 0
    broker.start()
    broker._channel = None
    count = remote.count("s")
    assert count < 40 and broker.count("s") == count

    def offsets(side):
        return [delivery.headers["x-stream-offset"] for delivery in side.read("s", stream_offset="first").take(count)]
    kept = offsets(remote)
    assert offsets(broker) == kept
    peeked = broker.api("POST", "queues/%2F/s/peek", {"count": 100, "encoding": "auto"})
    assert [int(row["payload"].rstrip(".")) for row in peeked] == kept
    for name, arguments in (("one", {}), ("many", {"stream_group_mode": "shared"})):
        member = broker.read("s", stream_offset="first", stream_group=name, **arguments)
        for delivery in member.take(count):
            delivery.ack()
        member.sync()
        await_group(broker, name, offset=40, skipped=0)


@pytest.mark.parametrize("local", ["x", "x y z"])
def test_nothing_is_added_to_a_stream_with_other_messages(broker, remote, local):
    remote.declare("s", "stream")
    remote.publish("s", "a b")
    broker.declare("s", "stream")
    broker.publish("s", local)
    mirror(broker, source_uri(remote))
    await_reason(broker, "has other messages than the source")
    assert broker.count("s") == len(local.split())


def test_large_chunks_after_small_ones_and_broken_connections_lose_nothing(broker, remote):
    remote.declare("s", "stream")
    remote.publish("s", words(0, 200) + " " + " ".join(letter * 1500000 for letter in "abcdefghijkl"))
    relay = Relay(remote.node.stream_port, limit=9000000)
    mirror(broker, [f"rabbitmq-stream://{HOST}:1", source_uri(remote, port=relay.port)])
    await_mirror(broker, next_offset=212, lag=0)
    relay.close()
    assert chunks(broker.node, 212) == chunks(remote.node, 212)


@pytest.mark.parametrize("sound, damaged", [(b"##", b"!!"), (chunk_start(1), chunk_start(2))], ids=["data", "count"])
def test_a_damaged_chunk_is_not_stored(broker, remote, sound, damaged):
    remote.declare("s", "stream")
    remote.publish("s", "#" * 1000)
    relay = damaging_relay(remote, sound, damaged)
    mirror(broker, source_uri(remote, port=relay.port))
    await_reason(broker, "fails its checksum")
    relay.close()
    assert broker.count("s") == 0


def test_more_stored_offsets_than_a_stream_can_have_are_refused(broker, remote):
    answer = struct.pack(">HHIH", 0x8000 + 250, 1, 1, 1)
    records = b"".join(b"\x01\x05%05d\x01" % number for number in range(70000))
    remote.declare("s", "stream")
    relay = damaging_relay(remote, sized(answer), sized(answer + records))
    mirror(broker, source_uri(remote, port=relay.port), reconnect_delay=0)
    await_reason(broker, "stored offsets is malformed or too long")
    relay.close()
    assert tracking(broker)["offsets"] == {}


def test_a_new_replica_gets_a_copy_with_gaps_and_a_shared_group_resumes_there(cluster, remote):
    remote.declare("s", "stream", stream_compaction_header="key", max_length_bytes=60000, **SMALL_SEGMENTS)
    end = overflow(remote, 0, beyond=0)
    for _ in range(30):
        remote.publish("s", "." * 1000, headers={"key": "same"})
    remote.api("POST", "queues/%2F/s/compact")
    remote.publish("s", "a b c")
    member = remote.read("s", stream_group="g", stream_group_mode="shared", stream_offset=end + 30)
    member.expect("a b c")[0].ack()
    await_group(remote, offset=end + 31)
    cluster.declare("s", "stream", initial_cluster_size=1, **SMALL_SEGMENTS)
    mirror(cluster, source_uri(remote))
    eventually(lambda: tracking(cluster) == tracking(remote))
    expected = chunks(cluster.leader("s"), end + 33)
    for node in cluster.nodes:
        if node.name not in cluster.queue("s")["members"]:
            cluster.ctl("add_replica", "s", node.name)
        assert chunks(node, end + 33) == expected
    cluster.ctl("promote_mirror", "m")
    cluster.read("s", stream_group="g", stream_group_mode="shared", stream_offset="first").expect("b c")


def test_a_node_without_a_replica_leads_to_one_that_has_it(cluster, remote):
    cluster.declare("s", "stream", initial_cluster_size=1)
    cluster.publish("s", "a b")
    other = next(node for node in cluster.nodes if node is not cluster.leader("s"))
    mirror(remote, source_uri(cluster, port=other.stream_port), dest_stream="copy")
    await_mirror(remote, state="running", next_offset=2)
    remote.read("copy", stream_offset="first").expect("a b")


def test_tls_verifies_the_source(broker, remote, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=far", "-addext",
                    f"subjectAltName=IP:{HOST}", "-keyout", key, "-out", certificate], check=True, capture_output=True)
    remote.node.configure(f"stream.listeners.ssl.1 = {HOST}:26298", f"ssl_options.certfile = {certificate}",
                          f"ssl_options.keyfile = {key}")
    remote.restart()
    remote.declare("s", "stream")
    remote.publish("s", "a b")
    uri = f"rabbitmq-stream+tls://guest:guest@{HOST}:26298"
    mirror(broker, uri)
    await_reason(broker, "certificate")
    mirror(broker, f"{uri}?cacertfile={certificate}")
    await_mirror(broker, state="running", next_offset=2)


def test_bad_settings_and_missing_rights_are_named(broker, remote):
    uri = source_uri(remote)
    for keys in ({"src_uri": "amqp://host"}, {"src_uri": "rabbitmq-stream://"}, {"src_stream": ""},
                 {"dest_stream": "amq.s"}, {"unknown": 1}):
        assert mirror(broker, uri, **keys).status == 400, keys
    mirror(broker, source_uri(remote, "guest:s3cret"))
    await_reason(broker, "refuses the login")
    mirror(broker, uri)
    await_reason(broker, "has no stream 's'")
    mirror(broker, source_uri(remote, port=remote.node.port))
    await_mirror(broker, state="terminated", src_uri=f"rabbitmq-stream://{HOST}:{remote.node.port}")
    assert "s3cret" not in broker.log

    broker.ctl("promote_mirror", "m")
    broker.api("PUT", "users/limited", {"password": "pw", "tags": "policymaker"})
    broker.api("PUT", "permissions/%2F/limited", {"configure": "^mine$", "write": "^mine$", "read": ".*"})
    mirror(broker, uri, login="limited:pw")
    await_reason(broker, "refused for user 'limited'")
    broker.publish("s", "still-writable")


def test_a_mirror_that_is_set_again_needs_the_permissions_of_a_new_one(broker, remote):
    remote.declare("s", "stream")
    mirror(broker, source_uri(remote))
    await_mirror(broker, state="running")
    broker.api("PUT", "users/writer", {"password": "pw", "tags": "policymaker"})
    broker.api("PUT", "permissions/%2F/writer", {"configure": "^$", "write": ".*", "read": ".*"})
    mirror(broker, source_uri(remote), login="writer:pw")
    await_reason(broker, "refused for user 'writer'")


# ---- Migration ----

def start_migration(site, remote):
    site.ctl("migrate", "start", f"http://guest:guest@{HOST}:{remote.node.http_port}")
    eventually(lambda: site.http("GET", "queues/%2F/s").status == 200)


def test_a_stream_migrates_and_local_publishes_wait_for_the_finish(site, remote):
    remote.declare("s", "stream")
    remote.publish("s", words(0, 20))
    native = Native(remote.node)
    native.publish([item("20")], first_id=41)
    native.store("reader", 5)
    seek(remote, 0)
    start_migration(site, remote)
    eventually(lambda: tracking(site) == tracking(remote))
    assert group(site)["offset"] == 0
    site.restart()

    with concurrent.futures.ThreadPoolExecutor() as pool:
        early = pool.submit(site.through(site.nodes[-1]).publish, "s", "local")
        eventually(lambda: "wait until its migration has ended" in site.log)
        site.declare("other", "stream")
        site.publish("other", "unharmed")
        remote.publish("s", words(21, 30))
        remote.channel.connection.close()
        site.read("s", stream_offset=29).expect("29")
        moved = Native(site.node)
        moved.store("moved", 25)
        assert moved.stored("moved") == 25 and not early.done()
        native.store("moved", 3)
        native.store("reader", 28)
        assert native.stored("reader") == 28
        site.ctl("migrate", "finish")
        early.result(PATIENCE)
    assert site.read("s", stream_offset=30).expect("local").headers["x-stream-offset"] == 30
    assert chunks(site.node, 30) == chunks(remote.node, 30)
    assert (moved.stored("reader"), moved.stored("moved")) == (28, 25)
    assert moved.call(5, text("p") + text("s")) == struct.pack(">Q", 41)


def test_a_cancel_lets_the_waiting_publishes_in_and_in_order(broker, remote):
    remote.declare("s", "stream")
    remote.publish("s", "old")
    start_migration(broker, remote)
    eventually(lambda: broker.count("s") == 1)
    bodies = [f"{number}" + "." * 100000 for number in range(30)]

    def publish_without_confirms():
        channel = broker.connect().connection.channel()
        for body in bodies:
            channel.basic_publish("", "s", body)
        channel.connection.close()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        early = pool.submit(publish_without_confirms)
        eventually(lambda: "wait until its migration has ended" in broker.log)
        assert broker.count("s") == 1
        broker.ctl("migrate", "cancel")
        early.result(PATIENCE)
    broker.read("s", stream_offset="first").expect(" ".join(["old", *bodies]))


def test_a_mirror_tells_that_an_alarm_holds_it_up(broker, remote):
    remote.declare("s", "stream")
    mirror(broker, source_uri(remote))
    await_mirror(broker, state="running")
    broker.ctl("set_vm_memory_high_watermark", "0")
    eventually(lambda: broker.http("GET", "health/checks/alarms").status == 503)
    remote.publish("s", "a")
    eventually(lambda: "alarm" in await_mirror(broker, state="running").get("reason", ""))
    broker.ctl("set_vm_memory_high_watermark", "0.6")
    assert "reason" not in await_mirror(broker, lag=0)
