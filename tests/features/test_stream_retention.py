"""Retention tells whom it overtakes, can wait for groups, and can be tried first."""
import subprocess

import pytest

from harness import eventually
from streams import Native, await_group, group, metric, pairs, seek, text

BODY = "x" * 1000  # Each message fills a segment.
SKIPPED = "leveret_stream_messages_skipped_total"


def fill(site, count, **arguments):
    site.declare("s", "stream", stream_max_segment_size_bytes=1000, **arguments)
    site.publish("s", " ".join([BODY] * count))


def policy(definition):
    return {"pattern": "^(s|q)$", "definition": definition}


def await_first(site, offset):
    eventually(lambda: site.queue("s")["first_offset"] == offset)


def trim(site, first):
    """Leaves two messages."""
    site.api("PUT", "policies/%2F/p", policy({"max-length-bytes": 3000}))
    await_first(site, first)


def health(site):
    return site.http("GET", "health/checks/stream-readers-overtaken")


def test_an_absent_group_is_told_what_it_has_skipped(site):
    fill(site, 10)
    seek(site, 3)
    assert health(site).status == 200
    trim(site, 8)
    await_group(site, offset=8, lag=2, skipped=5)
    assert metric(site, SKIPPED) == 5 and "overtaken group 'g'" in site.log
    site.disrupt("s")
    assert group(site)["skipped"] == 5
    eventually(lambda: health(site).json["queues"] == [{"name": "s", "virtual_host": "/", "type": "stream"}])
    for _ in range(2):
        member = site.read("s", stream_group="g")
        taken = member.take(2)
        assert [delivery.headers.get("x-stream-skipped") for delivery in taken] == [5, None]
        member.close()
    with pytest.raises(subprocess.CalledProcessError):
        site.ctl("check_stream_readers")
    seek(site, "first")
    eventually(lambda: health(site).status == 200)
    assert group(site)["skipped"] == 0


@pytest.mark.parametrize("arguments", [{}, {"stream_group": "g"}], ids=["alone", "group"])
def test_a_slow_reader_is_told_what_it_has_skipped(broker, arguments):
    fill(broker, 10)
    reader = broker.read("s", 1, stream_offset="first", **arguments)
    held = reader.take(1)[0]
    trim(broker, 8)
    eventually(lambda: health(broker).status == 503)
    assert metric(broker, SKIPPED) == 7
    held.ack()
    held = reader.take(1)[0]
    assert held.headers == {"x-stream-offset": 8, "x-stream-skipped": 7}
    held.ack()
    assert reader.take(1)[0].headers == {"x-stream-offset": 9}
    assert metric(broker, SKIPPED) == 7


def test_a_requeued_message_that_retention_took_counts_as_skipped(broker):
    fill(broker, 10)
    member = broker.read("s", 1, stream_offset="first", stream_group="g")
    held = member.take(1)[0]
    trim(broker, 8)
    held.nack()
    assert member.take(1)[0].headers["x-stream-skipped"] == 8
    await_group(broker, skipped=8)


def test_starting_at_first_is_not_skipping_but_a_lost_offset_is(broker):
    fill(broker, 10)
    trim(broker, 8)
    for arguments in ({}, {"stream_group": "g"}):
        assert broker.read("s", stream_offset="first", **arguments).take(1)[0].headers == {"x-stream-offset": 8}
    assert health(broker).status == 200
    assert broker.read("s", stream_offset=6).take(1)[0].headers["x-stream-skipped"] == 2


def test_a_native_reader_is_counted(broker):
    fill(broker, 10)
    native = Native(broker.node)
    native.subscribe(1)
    assert native.chunk()[0] == [0]
    trim(broker, 8)
    assert metric(broker, SKIPPED) == 7 and "overtaken a reader" in broker.log


def test_a_hold_spares_unacked_messages_from_age_but_not_from_size(site):
    fill(site, 10, retention_hold=True)
    seek(site, 3)
    site.api("PUT", "policies/%2F/p", policy({"max-age": "1s"}))
    await_first(site, 3)
    site.disrupt("s")
    eventually(lambda: site.queue("s")["oldest_message_age_seconds"] >= 2)
    member = site.read("s", 2, stream_group="g")
    for delivery in member.take(2):
        assert "x-stream-skipped" not in delivery.headers
        delivery.ack()
    await_first(site, 5)
    member.close()
    await_group(site, members=0)
    trim(site, 8)
    await_group(site, skipped=3)
    assert site.queue("s")["next_offset"] == 10


@pytest.mark.parametrize("route", ["policies", "operator-policies"])
def test_a_dry_run_tells_what_would_go_and_changes_nothing(site, route):
    fill(site, 10)
    seek(site, 3)
    seek(site, 9, "ahead")
    site.declare("q", "quorum")
    site.declare("other", "stream")
    site.publish("q", " ".join([BODY] * 5))
    site.disrupt("s")
    report = site.api("PUT", f"{route}/%2F/p?dry_run=true", policy({"max-length-bytes": 3000}))
    [stream], [queue] = report["streams"], report["queues"]
    assert (stream["name"], stream["messages"], stream["groups"]) == ("s", 8, [{"name": "g", "unread": 5}])
    assert stream["bytes"] > 8000 and (queue["messages"], queue["bytes"], report["messages"]) == (2, 2000, 10)
    assert site.api("GET", route) == [] and site.count("s") == 10
    assert site.http("PUT", f"{route}/%2F/p?dry_run=true", policy({"max-length-bytes": "x"})).status == 400
    assert site.http("PUT", f"{route}/%2F/p?dry_run=yes", policy({"max-length-bytes": 1})).status == 400
    assert '"unread"' in site.ctl("set_policy", "--dry-run", "p", "s", '{"max-length-bytes": 3000}')
    site.api("PUT", f"{route}/%2F/p", policy({"max-length-bytes": 3000}))
    eventually(lambda: (site.count("s"), site.count("q")) == (2, 3))


def test_a_dry_run_leaves_out_what_a_shared_group_has_settled(broker):
    fill(broker, 10)
    member = broker.read("s", stream_group="g", stream_group_mode="shared", stream_offset="first")
    for delivery in member.take(10)[2:]:
        delivery.ack()
    member.sync()
    report = broker.api("PUT", "policies/%2F/p?dry_run=true", policy({"max-length-bytes": 3000}))
    assert report["streams"][0]["groups"] == [{"name": "g", "unread": 2}]


def test_a_group_without_a_name_cannot_be_made_to_hold(broker):
    fill(broker, 1)
    assert broker.http("PUT", "stream/groups/%2F/s//", {"offset": 0}).status == 400
    assert broker.api("GET", "stream/groups/%2F/s") == []


def test_only_the_stream_protocol_takes_a_maximum_age_of_zero(broker):
    Native(broker.node).call(13, text("s") + pairs({"max-age": "0s"}))
    assert broker.queue("s")["arguments"]["x-max-age"] == "0s"
    queue = {"durable": True, "arguments": {"x-queue-type": "stream", "x-max-age": "0s"}}
    assert "invalid_max_age" in broker.http("PUT", "queues/%2F/other", queue).json["reason"]
    assert broker.http("PUT", "policies/%2F/p", {"pattern": "", "definition": {"max-age": "0s"}}).status == 400
