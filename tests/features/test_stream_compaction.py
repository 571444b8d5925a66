"""Compaction keeps the latest message of each key, at its offset."""
import concurrent.futures
import gzip
import random
import signal
import struct
import time

import pytest

from harness import eventually
from streams import Native, metric, sized

FILLER = "x" * 3000  # It has no key, and closes a segment.


def declare(site, **arguments):
    site.declare("s", "stream", stream_max_segment_size_bytes=1000, stream_compaction_header="key", **arguments)


def put(site, key, body, **headers):
    site.publish("s", body, headers={"key": key, **headers})


def compact(site):
    return site.api("POST", "queues/%2F/s/compact")["removed"]


def contents(site, **arguments):
    """Reads up to a last message, which it publishes."""
    end = site.queue("s")["next_offset"]
    site.publish("s", "end")
    reader, found = site.read("s", 10000, stream_offset="first", **arguments), {}
    while (delivery := reader.take(1)[0]).headers["x-stream-offset"] < end:
        assert "x-stream-skipped" not in delivery.headers
        if delivery.body not in ("end", FILLER):
            found[delivery.headers["x-stream-offset"]] = delivery.body
    reader.close()
    return found


def native_offsets(node, last):
    native, offsets = Native(node), []
    native.subscribe(10000)
    while last not in offsets:
        offsets += native.chunk()[0]
    native.close()
    return offsets


def message(key, body):
    """In AMQP 1.0, with the key as an application property."""
    pair = b"\xa1\x03key\xa1" + bytes([len(key)]) + key.encode()
    properties = b"\0\x53\x74\xc1" + bytes([len(pair) + 1, 2]) + pair
    return sized(properties + b"\0\x53\x75\xa0" + bytes([len(body)]) + body.encode())


def batch(*messages):
    plain = b"".join(messages)
    return b"\x90" + struct.pack(">HI", len(messages), len(plain)) + sized(gzip.compress(plain))


def test_the_latest_of_each_key_stays_on_every_member(site):
    declare(site)
    chance, latest, keyless = random.Random(1), {}, {}
    for offset in range(200):
        key = chance.choice([None, *range(12)])
        if key is None:
            site.publish("s", f"m{offset}")
            keyless[offset] = f"m{offset}"
        else:
            put(site, key, f"m{offset}")
            latest[key] = offset
    site.publish("s", FILLER)
    wanted = {**keyless, **{offset: f"m{offset}" for offset in latest.values()}}
    compact(site)
    assert site.count("s") == len(wanted) + 1 and compact(site) == 0
    assert contents(site) == wanted
    for node in site.nodes:
        eventually(lambda: native_offsets(node, 200) == [*sorted(wanted), 200])
    assert metric(site, "leveret_stream_messages_compacted_total") >= 200 - len(wanted)
    site.disrupt("s")
    assert contents(site, stream_group="g") == wanted
    assert metric(site, "leveret_stream_messages_skipped_total") == 0


def test_chunks_and_batches_are_split_at_the_gaps(site):
    declare(site)
    native = Native(site.leader("s"))
    untouched = [batch(message("f", "5"), message("g", "6")), sized(b"no AMQP 1.0")]
    broken_up = batch(message("c", "2"), message("d", "3"), message("e", "4"))
    native.publish([message("a", "0"), message("b", "1"), broken_up, *untouched, message("h", "8")])
    for key, body in [("b", "9"), ("d", "10"), ("h", "11")]:
        put(site, key, body)
    site.publish("s", FILLER)
    assert compact(site) == 3
    native.subscribe(100)
    assert [native.chunk() for _ in range(3)] == [
        ([0], message("a", "0")), ([2], message("c", "2")), ([4, 5, 6, 7], b"".join([message("e", "4"), *untouched]))]
    site.disrupt("s")
    assert contents(site) == {offset: str(offset) for offset in (0, 2, 4, 5, 6, 9, 10, 11)}
    assert site.api("GET", "stream/%2F/s/tracking")["writers"] == {"p": 6}


def test_filters_still_work(broker):
    declare(broker)
    for key, body in ["a0", "b1", "a2", "c3"]:
        put(broker, key, body, **{"x-stream-filter-value": key})
    broker.publish("s", FILLER)
    compact(broker)
    broker.read("s", stream_offset="first", stream_filter=["a", "c"]).expect("2 3")


def test_a_tombstone_goes_only_after_the_grace(broker):
    declare(broker)
    for key, body in [("a", "0"), ("b", "1"), ("a", "")]:
        put(broker, key, body)
    broker.publish("s", FILLER)
    broker.ctl("compact_stream", "s")
    assert contents(broker) == {1: "1", 2: ""}
    broker.api("PUT", "policies/%2F/p", {"pattern": "s", "definition": {"stream-compaction-grace": 0}})
    compact(broker)
    assert contents(broker) == {1: "1"}


@pytest.mark.parametrize("site", [3], indirect=True)
def test_a_member_that_was_down_does_not_keep_a_deleted_key(site):
    declare(site, stream_compaction_grace=0)
    put(site, "a", "0")
    site.publish("s", FILLER)
    leader = site.queue("s")["leader"]
    absent = next(node for node in reversed(site.nodes) if node.name != leader)
    assert native_offsets(absent, 1) == [0, 1]
    absent.stop(signal.SIGKILL)
    for key, body in [("b", "2"), ("a", ""), ("b", "4")]:
        put(site, key, body)
    site.publish("s", FILLER)
    compact(site)
    assert contents(site) == {3: "", 4: "4"}
    absent.start()
    eventually(lambda: compact(site) >= 0 and all(native_offsets(node, 5) == [1, 4, 5] for node in site.nodes))


@pytest.mark.parametrize("site", [3], indirect=True)
def test_a_member_that_is_rebuilt_from_split_chunks_counts_and_reads_them(site):
    declare(site)
    leader = site.leader("s")
    absent = next(node for node in reversed(site.nodes) if node is not leader)
    absent.stop(signal.SIGKILL)
    put(site, "a", "0")
    Native(leader).publish([message(key, key) for key in "abacad"])
    site.publish("s", FILLER)
    compact(site)
    absent.start()
    assert native_offsets(absent, 7) == [2, 4, 5, 6, 7]
    for node in site.nodes:
        if node is not absent:
            site.api("DELETE", "queues/quorum/%2F/s/replicas/delete", {"node": node.name})
    eventually(lambda: site.queue("s")["leader"] == absent.name)
    eventually(lambda: site.queue("s")["messages"] == 5)
    assert site.api("GET", "stream/%2F/s/tracking")["writers"] == {"p": 6}


def test_a_kill_in_the_middle_loses_nothing_and_revives_nothing(broker):
    declare(broker, stream_compaction_grace=0)
    chance, log = random.Random(2), []
    for _ in range(4):
        native = Native(broker.node)
        for _ in range(20):
            items = [(str(chance.randrange(200)), chance.choice(["", str(len(log) + place)])) for place in range(50)]
            native.publish([message(*item) for item in items], first_id=len(log))
            log += items
        with concurrent.futures.ThreadPoolExecutor() as pool:
            pool.submit(compact, broker)
            time.sleep(chance.random() / 10)
            broker.disrupt("s")
        # The start resumes it, and with no grace it could take a tombstone ahead of a reader that has the older value.
        compact(broker)
        state = {}
        for offset, body in contents(broker).items():
            assert log[offset][1] == body
            state[log[offset][0]] = body
        assert {item for item in state.items() if item[1]} == {item for item in dict(log).items() if item[1]}
        log.append(("", ""))  # For the message that `contents` has added.


def test_it_runs_in_the_background(broker):
    declare(broker)
    put(broker, "a", "0 1 2")
    broker.publish("s", FILLER)
    eventually(lambda: broker.count("s") == 2)
    assert contents(broker) == {2: "2"}


def test_only_a_stream_with_a_header_is_compacted(broker):
    broker.declare("s", "stream")
    broker.declare("q", "quorum")
    assert [broker.http("POST", f"queues/%2F/{name}/compact").status for name in ("s", "q", "none")] == [400, 400, 404]


@pytest.mark.parametrize("later", [{"max-age": "1Y"}, {"stream-compaction-header": "other"}], ids=["off", "changed"])
def test_a_restart_does_not_compact_by_a_header_that_is_no_longer_set(broker, later):
    def set_policy(definition):
        broker.api("PUT", "policies/%2F/p", {"pattern": "^s$", "definition": definition})

    broker.declare("s", "stream", stream_max_segment_size_bytes=1000)
    set_policy({"stream-compaction-header": "key"})
    put(broker, "a", "0 1")
    assert compact(broker) == 0
    set_policy(later)
    broker.publish("s", f"{FILLER} {FILLER}")
    broker.disrupt("s")
    # It waits for any sweep that the restart has begun.
    set_policy({"stream-compaction-header": "other"})
    assert compact(broker) == 0
    assert contents(broker) == {0: "0", 1: "1"}
