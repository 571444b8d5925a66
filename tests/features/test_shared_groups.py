"""The members of a shared group compete for a stream's messages."""
import datetime

import pika
import pytest

from harness import eventually
from streams import await_group, group, seek, words

DEAD = {"dead_letter_exchange": "", "dead_letter_routing_key": "dead"}


def join(site, prefetch=100, stream_offset="first", **arguments):
    return site.read("s", prefetch, stream_group="g", stream_group_mode="shared", stream_offset=stream_offset, **arguments)


def fill(site, bodies, **arguments):
    site.declare("s", "stream", **arguments)
    site.publish("s", bodies)


def test_members_compete_and_what_is_unacknowledged_goes_to_another(site):
    fill(site, "a b c d e")
    first = join(site, 2)
    a, b = first.expect("a b")
    second = join(site, 2)
    c, d = second.expect("c d")
    assert [delivery.headers["x-stream-offset"] for delivery in (a, b, c, d)] == [0, 1, 2, 3]
    d.ack()
    second.expect("e").ack()
    second.sync()
    a.ack()
    await_group(site, offset=1, members=2)
    first.close()
    assert second.expect("b").redelivered
    site.publish("s", "f")
    site.disrupt("s")
    third = join(site)
    again = third.take(3)
    assert sorted(delivery.body for delivery in again) == ["b", "c", "f"]
    for delivery in again:
        delivery.ack()
    third.expect_nothing()
    await_group(site, offset=6, lag=0)
    site.read("s", stream_offset="first").expect("a b c d e f")


def test_retries_and_the_limit_are_the_groups_own(site):
    settings = {"delivery_limit": 1, "delayed_retry_type": "returned", "delayed_retry_min": 3_600_000, **DEAD}
    site.declare("dead", "quorum")
    fill(site, "waits dies rejected fine")
    member = join(site, **settings)
    waits, dies, rejected, fine = member.take(4)
    waits.nack()
    rejected.reject(requeue=False)
    site.read("dead").expect("rejected").ack()
    fine.ack()
    dies.reject()
    dies = member.expect("dies")
    assert dies.headers["x-delivery-count"] == 1
    dies.reject()
    eventually(lambda: site.count("dead") == 1)
    member.sync()
    site.publish("s", "later")
    site.disrupt("s")
    member = join(site, **settings)
    member.expect("later")
    member.expect_nothing()
    assert group(site)["offset"] == 0
    site.read("s", stream_group="other", stream_offset="first").expect("waits dies rejected fine later")


def test_a_member_that_disagrees_is_refused(site):
    fill(site, "a")
    join(site, delivery_limit=3).expect("a")
    site.disrupt("s")
    for arguments in {}, {"delivery_limit": 4}, {"delivery_limit": 3, **DEAD}:
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="406.*inequivalent arg.*group"):
            join(site, **arguments)
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="406.*is shared"):
        site.read("s", stream_group="g")
    site.api("DELETE", "stream/groups/%2F/s/g")
    single = site.read("s", stream_group="g", stream_offset="first")
    single.expect("a")
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="406.*do not share"):
        join(site)


def test_dead_lettering_needs_the_right_to_publish(broker):
    fill(broker, "a")
    broker.ctl("add_user", "ann", "secret")
    broker.ctl("set_permissions", "ann", "", "^allowed$", ".*")

    def consume(exchange):
        channel = broker.connect("ann", "secret")
        channel.basic_qos(prefetch_count=1)
        arguments = {"x-stream-group": "g", "x-stream-group-mode": "shared", "x-dead-letter-exchange": exchange}
        return channel.basic_consume("s", print, arguments=arguments)

    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="403"):
        consume("forbidden")
    assert consume("allowed")


def test_a_seek_moves_live_members_and_late_acks_change_nothing(site):
    fill(site, "a b c")
    member = join(site)
    a, b, c = member.expect("a b c")
    b.ack()
    member.sync()
    seek(site, 1)
    _, again = member.expect("b c")
    for delivery in a, c:
        delivery.ack()
    member.sync()
    assert group(site)["offset"] == 1
    again.ack()
    member.close()
    site.disrupt("s")
    member = join(site)
    member.expect("b")
    member.expect_nothing()


def test_a_new_group_starts_at_next_or_at_a_time(broker):
    fill(broker, "old")
    member = join(broker, stream_offset="next")
    broker.publish("s", "new")
    member.expect("new")
    broker.api("DELETE", "stream/groups/%2F/s/g")
    join(broker, stream_offset=datetime.datetime(2020, 1, 1)).expect("old new")


def test_retention_that_overtakes_a_group_is_reported(broker):
    fill(broker, "0", max_length_bytes=2000, stream_max_segment_size_bytes=500)
    member = join(broker, 1)
    held = member.expect("0")
    broker.publish("s", words(1, 100))
    eventually(lambda: group(broker)["skipped"] > 0)
    held.ack()
    seen, skipped = 1, 0
    while seen + skipped < 100:
        (delivery,) = member.take(1)
        skipped += delivery.headers.get("x-stream-skipped", 0)
        assert int(delivery.body) == seen + skipped
        seen += 1
        delivery.ack()
    member.sync()
    await_group(broker, offset=100, skipped=skipped)
