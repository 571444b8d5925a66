"""Retry with backoff, the visibility timeout, and the isolation of failures. Waits are checked from below only."""
import time

import pytest

from harness import eventually

HOUR = 3_600_000


def waits_of(reader, count):
    """Nacks one message that many times. Returns the milliseconds that it took to come back each time."""
    delivery, waits = reader.expect("a"), []
    for number in range(1, count + 1):
        since = time.monotonic()
        delivery.nack()
        delivery = reader.expect("a")
        assert delivery.redelivered and delivery.headers["x-delivery-count"] == number
        waits.append(1000 * (delivery.time - since))
    return waits


@pytest.mark.parametrize("shape, least", [({}, [40, 80, 120]), ({"delayed_retry_multiplier": 3}, [40, 120, 360])])
def test_the_wait_grows(broker, kind, shape, least):
    broker.declare("q", kind, delayed_retry_type="all", delayed_retry_min=40, **shape)
    broker.publish("q", "a")
    assert all(wait >= bound for wait, bound in zip(waits_of(broker.read("q"), 3), least))


def test_the_wait_stops_growing_at_the_maximum(broker, kind):
    broker.declare("q", kind, delayed_retry_type="all", delayed_retry_min=HOUR, delayed_retry_max=30)
    broker.publish("q", "a")
    assert min(waits_of(broker.read("q"), 2)) >= 30


@pytest.mark.parametrize("retry_type, at_once", [
    ("disabled", "nacked rejected lost"), ("failed", "nacked"), ("returned", "rejected lost"), ("all", "")])
def test_the_type_says_which_returns_wait_and_they_block_no_other(broker, kind, retry_type, at_once):
    broker.declare("q", kind, delayed_retry_type=retry_type, delayed_retry_min=HOUR)
    broker.publish("q", "nacked rejected lost")
    first = broker.read("q")
    nacked, rejected, _ = first.expect("nacked rejected lost")
    first.channel.basic_cancel(first.tag)
    nacked.nack()
    rejected.reject()
    first.close()
    broker.publish("q", "later")
    assert broker.count("q") == 4
    broker.read("q").expect(at_once + " later")


def test_a_wait_and_a_count_outlast_a_failure(site, kind):
    site.declare_with_dead_letters("q", kind, delayed_retry_type="returned", delayed_retry_min=HOUR, delivery_limit=1)
    site.publish("q", "waits counted")
    site.prefer_leader("q")
    reader = site.read("q")
    waits, counted = reader.expect("waits counted")
    waits.nack()
    counted.reject()
    reader.expect("counted")
    site.publish("q", "later")
    site.disrupt("q")
    reader = site.read("q")
    counted = reader.take(1)[0]
    # The old consumer may have been seen to be lost first.
    if counted.body == "counted":
        counted.reject()
        reader.expect("later")
    assert site.read("dead").expect("counted").headers["x-first-death-reason"] == "delivery_limit"
    reader.expect_nothing()
    assert site.channel.queue_purge("q").method.message_count == 1


def test_a_message_that_waited_across_a_failure_comes_back(site, kind):
    site.declare("q", kind, delayed_retry_type="all", delayed_retry_min=1500)
    site.publish("q", "a")
    site.prefer_leader("q")
    reader = site.read("q")
    delivery, since = reader.expect("a"), time.monotonic()
    delivery.nack()
    reader.sync()
    site.publish("q", "b")
    site.disrupt("q")
    back = next(delivery for delivery in site.read("q").take(2) if delivery.body == "a")
    assert back.time - since >= 1.5


def test_a_policy_gives_a_classic_queue_no_delivery_limit(broker):
    broker.api("PUT", "policies/%2F/p", {"pattern": "q", "definition": {"delivery-limit": 0}})
    broker.declare("q", "classic")
    broker.publish("q", "a")
    reader = broker.read("q")
    reader.expect("a").nack()
    assert "x-delivery-count" not in reader.expect("a").headers


def test_a_delivery_that_is_not_settled_in_time_goes_to_another_consumer(site, kind):
    site.declare("q", kind, visibility_timeout=300)
    site.publish("q", "a")
    site.disrupt("q")
    since = time.monotonic()
    slow = site.read("q", prefetch=1)
    late = slow.expect("a")
    slow.channel.basic_cancel(slow.tag)
    other = site.read("q")
    again = other.expect("a")
    assert again.redelivered and again.time - since >= 0.3
    again.ack()
    late.ack()
    slow.sync()

    def is_settled():
        # On a slow machine that ack was late too.
        while other.poll():
            other.expect("a").ack()
        return site.queue("q")["messages"] == 0
    eventually(is_settled)


@pytest.mark.parametrize("patience", [1, HOUR])
def test_timeouts_count_towards_the_delivery_limit_and_neither_close_nor_fill_the_channel(broker, kind, patience):
    broker.declare_with_dead_letters("q", kind, visibility_timeout=20, delivery_limit=2, consumer_timeout=patience)
    broker.publish("q", "a")
    reader = broker.read("q", prefetch=1)
    deliveries = reader.expect("a a a")
    broker.read("dead").expect("a").ack()
    eventually(lambda: not any(row["messages_unacknowledged"] for row in broker.api("GET", "channels")))
    for delivery in deliveries:
        delivery.ack()
    reader.expect_nothing()


def test_a_policy_times_what_is_already_out(broker, kind):
    broker.declare("q", kind)
    broker.publish("q", "a")
    reader = broker.read("q", prefetch=1)
    reader.expect("a")
    broker.api("PUT", "policies/%2F/p", {"pattern": "q", "definition": {"visibility-timeout": 50}})
    assert reader.expect("a").redelivered


def consume_until_poison(site):
    """Returns what it handled, and the messages that it held with the poison, which ends its connection."""
    reader, handled = site.read("q"), []
    while (delivery := reader.take(1)[0]).body not in ("poison", "end"):
        delivery.ack()
        handled.append(delivery.body)
    reader.sync()
    others = [other.body for other in reader.poll()]
    reader.close()
    return handled, others


@pytest.mark.parametrize("limit", [0, 2])
def test_only_the_culprit_reaches_the_limit(site, kind, limit):
    site.declare_with_dead_letters("q", kind, isolate_failures=True, delivery_limit=limit)
    site.publish("q", "a b poison c d")
    first = site.read("q")
    first.expect("a b poison c d")
    first.close()
    site.publish("q", "fresh")
    site.disrupt("q")
    assert consume_until_poison(site) == (["a", "b"], [])
    for _ in range(limit - 1):
        assert consume_until_poison(site) == ([], [])
    site.publish("q", "end")
    assert consume_until_poison(site)[0] == ["c", "d", "fresh"]
    site.read("dead").expect("poison")
    assert site.count("dead") == 0


def test_other_consumers_go_on_while_a_suspect_is_out(broker, kind):
    broker.declare("q", kind, isolate_failures=True)
    broker.publish("q", "a b")
    lost = broker.read("q")
    lost.expect("a b")
    lost.close()
    tried = broker.read("q")
    suspect = tried.expect("a")
    broker.publish("q", "c d")
    broker.read("q").expect("c d")
    tried.expect_nothing()
    suspect.ack()
    tried.expect("b")


def test_a_stop_of_the_node_is_no_return(broker, kind):
    broker.declare("q", kind, delivery_limit=0)
    broker.publish("q", "a")
    reader = broker.read("q")
    reader.expect("a")
    assert broker.node.stop() == 0
    broker.nodes[0].start()
    delivery = broker.read("q").expect("a")
    assert delivery.redelivered and "x-delivery-count" not in delivery.headers
