"""Consumer groups over AMQP, their lag, and moving them."""
import datetime
import time

import pika
import pytest

from harness import Reader, eventually
from streams import Native, await_group, group, metric, seek, words


def fill(site, count):
    site.declare("s", "stream")
    site.publish("s", words(0, count))


def join(site, prefetch=100, queue="s", **arguments):
    return site.read(queue, prefetch, **{"stream_group": "g", "stream_offset": "first", **arguments})


def test_a_group_resumes_at_its_first_unacked_message(site):
    fill(site, 6)
    member = join(site)
    taken = member.expect(words(0, 6))
    for index in (1, 0, 4, 2):
        taken[index].ack()
    await_group(site, offset=3, lag=3, members=1, skipped=0)
    assert metric(site, "rabbitmq_queue_group_lag") == 3
    member.close()
    site.disrupt("s")
    assert join(site, stream_offset="next").expect("3 4 5")[0].headers == {"x-stream-offset": 3}


def test_a_group_that_starts_at_next_and_leaves_misses_nothing(site):
    fill(site, 2)
    join(site, stream_offset="next").close()
    site.publish("s", "2 3")
    site.disrupt("s")
    join(site, stream_offset="next").expect("2 3")


@pytest.mark.parametrize("site", [3], indirect=True)
def test_a_live_member_gets_its_unacked_messages_again_after_a_failover(site):
    fill(site, 4)
    leader = site.queue("s")["leader"]
    site.nodes.sort(key=lambda node: node.name == leader)
    member = join(site)
    member.expect("0 1 2 3")[0].ack()
    await_group(site, offset=1)
    site.disrupt("s")
    member.expect("1 2 3")
    assert group(site)["offset"] == 1


def test_one_member_is_active_until_it_has_gone(broker):
    fill(broker, 3)
    first, second, third = join(broker), join(broker), join(broker)
    taken = first.expect("0 1 2")
    first.channel.basic_cancel(first.tag)
    second.expect_nothing()
    first.channel.basic_ack(taken[2].tag, multiple=True)
    broker.publish("s", "3 4")
    second.expect("3 4")[0].ack()
    third.expect_nothing()
    second.close()
    third.expect("4")


def test_a_requeued_message_comes_again_and_a_rejected_one_does_not(broker):
    fill(broker, 4)
    member = join(broker, 3)
    taken = member.expect("0 1 2")
    taken[1].nack()
    again = member.expect("1")
    assert again.redelivered and again.headers["x-stream-offset"] == 1
    taken[0].reject(requeue=False)
    taken[2].ack()
    member.expect("3").ack()
    await_group(broker, offset=1)
    again.ack()
    await_group(broker, offset=4, lag=0, lag_seconds=0)


def test_a_filter_does_not_hold_a_group_back(broker):
    fill(broker, 3)
    member = join(broker, stream_filter="other")
    await_group(broker, offset=3)
    member.expect_nothing()


@pytest.mark.parametrize("arguments", [{"stream_group": ""}, {"stream_group": 7}, {"stream_group": "g" * 256},
                                       {"stream_group_mode": "both"}])
def test_bad_arguments_are_refused(broker, arguments):
    fill(broker, 1)
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="406.*x-stream-group"):
        join(broker, **arguments)
    assert broker.api("GET", "stream/groups/%2F/s") == []


def test_a_super_stream_spreads_over_the_members_once_deliveries_are_settled(site):
    site.api("PUT", "stream/super-streams/%2F/all", {"partitions": 2})
    first = join(site, queue="all")
    site.publish("0", "a", exchange="all")
    site.publish("1", "b", exchange="all")
    taken = {delivery.headers["x-stream-partition"]: delivery for delivery in first.take(2)}
    assert (taken["all-0"].body, taken["all-1"].body) == ("a", "b")
    second = join(site, queue="all")
    second.queue = "all-1"
    second.sync()
    site.publish("1", "c", exchange="all")
    second.expect_nothing()
    taken["all-1"].ack()
    second.expect("c")
    second.channel.basic_cancel(second.tag)
    second.close()
    first.expect("c").ack()
    await_group(site, stream="all-1", offset=2, members=1)
    first.close()
    site.disrupt("all-1")
    site.publish("1", "d", exchange="all")
    assert sorted(delivery.body for delivery in join(site, queue="all").take(2)) == ["a", "d"]


def test_a_super_stream_consumer_has_one_prefetch_and_ends_as_one(broker):
    broker.api("PUT", "stream/super-streams/%2F/all", {"partitions": 3})
    for key in "012":
        broker.publish(key, "a b", exchange="all")
    member = join(broker, 2, queue="all")
    member.queue = "all-0"
    taken = member.take(2)
    member.expect_nothing()
    for _ in range(4):
        taken.pop(0).ack()
        taken += member.take(1)
    assert len(broker.api("GET", "consumers")) == 1
    broker.api("DELETE", "queues/%2F/all-1")
    eventually(lambda: member.poll() is None or not member.channel.consumer_tags)
    assert broker.api("GET", "consumers") == []


def test_groups_need_read_permission(broker):
    broker.api("PUT", "stream/super-streams/%2F/all", {"partitions": 2})
    broker.api("PUT", "users/u", {"password": "p", "tags": "management"})
    broker.api("PUT", "permissions/%2F/u", {"configure": "", "write": "", "read": "^all-0$"})
    channel = broker.connect("u", "p")
    channel.basic_qos(prefetch_count=1)
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="403.*all-1"):
        channel.basic_consume("all", print, arguments={"x-stream-group": "g"})
    assert broker.http("GET", "stream/groups/%2F/all-0", login="u:p").json == []
    for method in ("GET", "PUT", "DELETE"):
        body = {"offset": 0} if method == "PUT" else None
        assert broker.http(method, "stream/groups/%2F/all-1/g", body, "u:p").status == 401


def test_a_seek_moves_a_live_member_and_late_acks_do_not_count(site):
    fill(site, 5)
    member = join(site, stream_offset=3)
    before = member.expect("3 4")
    seek(site, 1)
    member.expect("1 2 3 4")
    for delivery in before:
        delivery.ack()
    member.sync()
    assert group(site)["offset"] == 1
    site.disrupt("s")
    assert group(site)["offset"] == 1


def test_a_seek_takes_each_kind_of_place(broker):
    fill(broker, 2)
    time.sleep(0.005)
    between = datetime.datetime.now(datetime.timezone(datetime.timedelta(hours=-3, minutes=-30)))
    time.sleep(0.005)
    broker.publish("s", "2 3")
    for place, offset in [("first", 0), ("last", 3), ("next", 4), (1, 1), ("2", 2), (99, 4), (between.isoformat(), 2),
                          ("1960-01-01T00:00:00Z", 0), ("2999-01-01t00:00:00.5z", 4)]:
        seek(broker, place)
        assert group(broker)["offset"] == offset, place
    for place in (-1, 1.5, None, "", "soon", "2020-02-30T00:00:00Z", "2020-01-01T00:00:00", "2020-01-01T24:00:00Z"):
        assert broker.http("PUT", "stream/groups/%2F/s/g", {"offset": place}).status == 400, place
    stamp = datetime.datetime(2001, 1, 1)
    join(broker, stream_group="timed", stream_offset=stamp).expect("0 1 2 3")
    await_group(broker, "timed", offset=0)
    eventually(lambda: group(broker, "timed")["lag_seconds"] > 0)


def test_a_deleted_group_is_forgotten(site):
    fill(site, 2)
    member = join(site)
    member.expect("0 1")[0].ack()
    await_group(site, offset=1)
    site.api("DELETE", "stream/groups/%2F/s/g")
    eventually(lambda: member.poll() is None or member.channel.is_closed)
    site.disrupt("s")
    assert [site.http(method, "stream/groups/%2F/s/g").status for method in ("GET", "DELETE")] == [404, 404]
    assert site.http("GET", "stream/groups/%2F/none").status == 404
    join(site).expect("0 1")


def test_native_and_amqp_members_share_a_group(broker):
    fill(broker, 6)
    native = Native(broker.node)
    native.store("g", 1)
    assert native.stored("g") == 1
    member = join(broker)
    member.expect("2 3 4 5")[0].ack()
    native.subscribe(1, {"single-active-consumer": "true", "name": "g"})
    await_group(broker, offset=3, members=2)
    assert native.stored("g") == 2
    member.close()
    native.await_turn(True)()
    assert native.chunk()[0] == [0]

    seek(broker, 4)
    answer = native.await_turn(False)
    native.store("g", 0)
    answer()
    native.await_turn(True)()
    native.send(9, b"\0\0\1")
    assert native.chunk()[0] == [4]
    assert group(broker)["offset"] == 4


def test_a_name_with_a_nul_does_not_break_the_list_of_offsets(broker):
    fill(broker, 1)
    native = Native(broker.node)
    native.store("a\0b", 0)
    assert native.stored("a\0b") == 0
    assert broker.ctl("-s", "list_stream_tracking", "s").split() == ["offset", "a\ufffdb", "0"]


def test_a_full_stream_refuses_a_new_group_and_forgets_none(broker):
    fill(broker, 1)
    native = Native(broker.node)
    for number in range(32768):
        native.store(str(number), 0)
    assert native.stored("32767") == 0
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="406.*32768 groups"):
        join(broker)
    assert broker.http("PUT", "stream/groups/%2F/s/g", {"offset": 0}).status == 400
    assert len(broker.api("GET", "stream/groups/%2F/s")) == 32768
    broker.api("DELETE", "stream/groups/%2F/s/0")
    join(broker).expect("0")


def test_leveretctl_lists_moves_and_deletes_groups(broker):
    fill(broker, 3)
    broker.ctl("seek_stream_group", "s", "g", "next")
    assert broker.ctl("list_stream_groups", "s").split()[6:] == "g 3 0 0 0 0".split()
    broker.ctl("delete_stream_group", "s", "g")
    assert broker.api("GET", "stream/groups/%2F/s") == []
    assert "'t' does not exist" in broker.node.tool("leveretctl", "seek_stream_group", "t", "g", "next", status=65)
    assert "'t' does not exist" in broker.node.tool("leveretctl", "move_messages", "t", "s", status=69)


def test_a_transaction_commits_the_offset(site):
    fill(site, 3)
    channel = site.connect().connection.channel()
    member = Reader(channel, "s", 10, {"x-stream-group": "g", "x-stream-offset": "first"})
    channel.tx_select()
    member.expect("0 1 2")[0].ack()
    channel.tx_commit()
    site.disrupt("s")
    assert group(site)["offset"] == 1


def test_a_peek_gives_messages_by_offset_and_moves_no_group(site):
    fill(site, 5)
    seek(site, 1)
    site.disrupt("s")

    def peek(offset, count):
        rows = site.api("POST", "queues/%2F/s/peek", {"offset": offset, "count": count, "encoding": "auto"})
        return [(row["payload"], row["properties"]["headers"]["x-stream-offset"], row["message_count"]) for row in rows]
    assert peek(2, 2) == [("2", 2, 2), ("3", 3, 1)]
    assert peek(4, 10) == [("4", 4, 0)] and peek(5, 1) == []
    assert group(site)["offset"] == 1


def test_a_member_that_has_caught_up_gets_what_it_requeues(broker):
    fill(broker, 1)
    member = join(broker)
    member.expect("0").nack()
    assert member.expect("0").redelivered


def test_what_another_member_was_given_is_marked_redelivered(site):
    fill(site, 4)
    first, second = join(site, 2), join(site, 3)
    assert not any(delivery.redelivered for delivery in first.expect("0 1"))
    first.close()
    assert [delivery.redelivered for delivery in second.expect("0 1 2")] == [True, True, False]
    second.close()
    await_group(site, members=0)
    site.disrupt("s")
    third = join(site)
    assert [delivery.redelivered for delivery in third.expect("0 1 2 3")] == [True, True, True, False]
    seek(site, "first")
    assert not any(delivery.redelivered for delivery in third.expect("0 1 2 3"))
