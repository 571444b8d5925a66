"""The members of a shared group compete for a stream's messages."""
import datetime

import pika
import pytest

from harness import Reader, eventually, spell
from streams import Native, await_group, group, seek, sized, words

DEAD = {"dead_letter_exchange": "", "dead_letter_routing_key": "dead"}


def join(site, prefetch=100, stream_offset="first", queue="s", **arguments):
    return site.read(queue, prefetch, stream_group="g", stream_group_mode="shared", stream_offset=stream_offset,
                     **arguments)


def fill(site, bodies, **arguments):
    site.declare("s", "stream", **arguments)
    site.publish("s", bodies)


def test_members_compete_and_what_is_unacknowledged_goes_to_another(site):
    fill(site, "a b c d e")
    site.prefer_leader("s")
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
    site.prefer_leader("s")
    member = join(site, **settings)
    waits, dies, rejected, fine = member.take(4)
    waits.nack()
    rejected.reject(requeue=False)
    fine.ack()
    dies.reject()
    dies = member.expect("dies")
    assert dies.headers["x-delivery-count"] == 1
    dies.reject()
    site.read("dead").expect("rejected dies")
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
    member.sync()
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


def test_gaps_and_undecodable_messages_are_passed_and_not_skipped(site):
    site.declare("s", "stream", stream_max_segment_size_bytes=1000, stream_compaction_header="key")
    site.publish("s", "a", headers={"key": 1})
    member = join(site, 1)
    held = member.expect("a")
    site.publish("s", "b c", headers={"key": 1})
    Native(site.leader("s")).publish([sized(b"no AMQP 1.0")])
    site.publish("s", "x" * 3000)
    site.api("POST", "queues/%2F/s/compact")
    held.ack()
    assert member.expect("c").headers == {"key": 1, "x-stream-offset": 2}
    member.sync()
    member.close()
    site.disrupt("s")
    Native(site.leader("s")).publish([sized(b"no AMQP 1.0")], first_id=2)
    for delivery in join(site).expect("c " + "x" * 3000):
        delivery.ack()
    await_group(site, offset=6, skipped=0)


def test_members_compete_for_all_partitions_of_a_super_stream(broker):
    broker.api("PUT", "stream/super-streams/%2F/all", {"partitions": 2})
    for key in "01":
        broker.publish(key, f"a{key} b{key}", exchange="all")
    first, second = join(broker, 1, queue="all"), join(broker, 1, queue="all")
    taken = first.take(1) + second.take(1)
    for _ in range(2):
        taken[-1].ack()
        taken += second.take(1)
    assert sorted((delivery.body, delivery.headers["x-stream-partition"]) for delivery in taken) == [
        ("a0", "all-0"), ("a1", "all-1"), ("b0", "all-0"), ("b1", "all-1")]
    first.close()
    taken[-1].ack()
    second.expect(taken[0].body).ack()
    for partition in "all-0", "all-1":
        await_group(broker, stream=partition, offset=2, members=1)


def test_a_delivery_times_out_and_a_late_ack_is_harmless(broker):
    broker.declare("dead", "quorum")
    fill(broker, "a")
    member = join(broker, visibility_timeout=50, delivery_limit=1, **DEAD)
    for delivery in member.expect("a a"):
        eventually(lambda: broker.count("dead") == 1)
        delivery.ack()
    member.expect_nothing()
    await_group(broker, offset=1)


def test_only_the_culprit_of_a_lost_member_is_dead_lettered(site):
    settings = {"isolate_failures": True, "delivery_limit": 1, **DEAD}
    site.declare("dead", "quorum")
    fill(site, "a culprit b")
    member = join(site, **settings)
    member.expect("a culprit b")
    member.close()
    await_group(site, members=0)
    site.disrupt("s")
    member = join(site, **settings)
    member.expect("a").ack()
    member.expect("culprit")
    member.close()
    join(site, **settings).expect("b").ack()
    site.read("dead").expect("culprit")
    await_group(site, offset=3)


def test_a_snapshot_and_a_clean_restart_keep_the_ledger(broker):
    fill(broker, "a b c", stream_max_segment_size_bytes=1000, stream_compaction_header="key")
    member = join(broker, delivery_limit=5)
    a, b, c = member.expect("a b c")
    a.ack()
    c.ack()
    b.nack()
    member.expect("b")
    for _ in range(2):
        broker.publish("s", "x" * 3000, headers={"key": 1})
        member.take(1)[0].ack()
    member.close()
    await_group(broker, members=0)
    # It removes the group's records with the message, so that only the snapshot has them.
    broker.api("POST", "queues/%2F/s/compact")
    assert broker.count("s") == 4
    broker.restart()
    broker.publish("s", "d")
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="406.*x-delivery-limit"):
        join(broker)
    b, d = join(broker, delivery_limit=5).expect("b d")
    assert (b.headers["x-delivery-count"], b.redelivered, d.redelivered) == (2, True, False)


def test_what_is_published_after_a_clean_restart_is_not_called_redelivered(broker):
    fill(broker, "a")
    member = join(broker)
    member.expect("a").ack()
    member.sync()
    broker.restart()
    broker.publish("s", "b")
    assert not join(broker).expect("b").redelivered


def test_a_dead_letter_can_wait_for_its_target(site):
    settings = {"dead_letter_strategy": "at-least-once", **DEAD}
    fill(site, "a")
    member = join(site, **settings)
    member.expect("a").reject(requeue=False)
    member.sync()
    member.close()
    site.disrupt("s")
    member = join(site, **settings)
    member.expect_nothing()
    assert group(site)["offset"] == 0
    site.declare("dead", "quorum")
    site.read("dead").expect("a")
    await_group(site, offset=1)


@pytest.mark.parametrize("has_target", [True, False])
def test_a_seek_or_a_deletion_may_meet_dead_letters_on_their_way(broker, has_target):
    settings = {"dead_letter_strategy": "at-least-once", **DEAD}
    if has_target:
        broker.declare("dead", "quorum")
    fill(broker, words(0, 50))
    member = join(broker, **settings)
    for _ in range(5):
        member.channel.basic_nack(member.expect(words(0, 50))[-1].tag, multiple=True, requeue=False)
        seek(broker, "first")
    last = member.expect(words(0, 50))[-1]
    Reader(member.channel, "s", 1, spell(stream_group="g", stream_group_mode="shared", **settings))
    member.channel.basic_nack(last.tag, multiple=True, requeue=False)
    broker.api("DELETE", "stream/groups/%2F/s/g")
    assert not any(delivery.redelivered for delivery in join(broker).expect(words(0, 50)))


@pytest.mark.parametrize("mode", ["shared", "single"])
@pytest.mark.parametrize("placed_by", ["itself", "another member", "a seek", "a native client"])
def test_a_group_that_is_placed_past_the_end_misses_nothing(broker, mode, placed_by):
    fill(broker, words(0, 3))
    if placed_by == "another member":
        broker.read("s", stream_group="g", stream_offset=50).close()
        await_group(broker, members=0)
    elif placed_by == "a seek":
        seek(broker, 50)
    elif placed_by == "a native client":
        native = Native(broker.node)
        native.store("g", 49)
        assert native.stored("g") == 49
        native.close()
    member = broker.read("s", stream_group="g", stream_group_mode=mode, stream_offset=50)
    broker.publish("s", words(3, 6))
    member.expect(words(3, 6))
    await_group(broker, offset=3, skipped=0)
