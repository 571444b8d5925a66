"""Messages with one value of a header go out in order, one at a time."""
import pika
import pytest

from harness import eventually


def publish(site, bodies, **properties):
    """A body's first letter is its group."""
    for body in bodies.split():
        site.publish("q", body, headers={"key": body[0]}, **properties)


def declare(site, kind, **arguments):
    site.declare_with_dead_letters("q", kind, message_group_header="key", **arguments)


def drain(reader, bodies):
    for body in bodies.split():
        reader.expect(body).ack()


def test_groups_flow_in_parallel_and_each_in_order(site, kind):
    declare(site, kind)
    publish(site, "a1 a2 b1 a3 b2")
    site.publish("q", "loose loose")
    site.prefer_leader("q")
    reader = site.read("q")
    a1, _, *loose = reader.expect("a1 b1 loose loose")
    reader.expect_nothing()
    for delivery in [*loose, a1]:
        delivery.ack()
    reader.expect("a2")
    site.disrupt("q")
    reader = site.read("q")
    a2, b1 = reader.expect("a2 b1")
    reader.expect_nothing()
    b1.ack()
    drain(reader, "b2")
    a2.ack()
    drain(reader, "a3")


def test_a_group_keeps_its_order_through_retries_and_priorities(broker, kind):
    priorities = {"max_priority": 9} if kind == "classic" else {}
    declare(broker, kind, delayed_retry_type="failed", delayed_retry_min=50, delivery_limit=-1, **priorities)
    publish(broker, "a1")
    publish(broker, "a2", priority=9)
    reader = broker.read("q")
    reader.expect("a1").reject()
    reader.expect("a1").nack()
    drain(reader, "a1 a2")


def test_a_number_and_its_text_are_one_group_and_long_values_differ(broker, kind):
    declare(broker, kind)
    for body, value in ("a", 7), ("b", "7"), ("c", "x" * 999 + "c"), ("d", "x" * 999 + "d"):
        broker.publish("q", body, headers={"key": value})
    reader = broker.read("q")
    reader.expect("a c d")
    reader.expect_nothing()


def test_a_hot_key_holds_up_no_other(broker, kind):
    declare(broker, kind)
    channel = broker.connect().connection.channel()
    for number in range(3000):
        channel.basic_publish("", "q", f"a{number} ".ljust(4000), pika.BasicProperties(headers={"key": "a"}))
    channel.close()
    publish(broker, "b1")
    reader = broker.read("q")
    first, other = reader.take(2)
    assert other.body == "b1"
    first.ack()
    for number in range(1, 50):
        (delivery,) = reader.take(1)
        assert delivery.body.strip() == f"a{number}"
        delivery.ack()
    reader.take(1)
    assert broker.channel.queue_purge("q").method.message_count == 2949


def test_a_dead_letter_lets_its_group_go_on(broker, kind):
    declare(broker, kind)
    publish(broker, "a1 a2")
    reader = broker.read("q")
    reader.expect("a1").reject(requeue=False)
    reader.expect("a2")


def test_limits_reach_blocked_messages(broker, kind):
    declare(broker, kind, max_length=2)
    reader = broker.read("q")
    publish(broker, "a1")
    a1 = reader.expect("a1")
    publish(broker, "a2 a3 a4")
    dead = broker.read("dead")
    dead.expect("a2")
    publish(broker, "a5", expiration="1")
    dead.expect("a3")
    a1.ack()
    reader.expect("a4")
    dead.expect("a5")


def pause_a(site, kind):
    declare(site, kind, message_group_on_failure="pause")
    publish(site, "a1 a2 b1")
    site.prefer_leader("q")
    reader = site.read("q")
    a1, b1 = reader.expect("a1 b1")
    b1.ack()
    a1.reject(requeue=False)
    site.await_dead_letters("q", 1)
    publish(site, "a3 b2")
    drain(reader, "b2")
    publish(site, "b3")
    reader.expect("b3")
    site.disrupt("q")
    reader = site.read("q")
    drain(reader, "b3")
    reader.expect_nothing()
    return reader


def test_a_group_is_paused_until_it_is_resumed(site, kind):
    reader = pause_a(site, kind)
    assert site.queue("q")["paused_groups"] == 1
    site.api("POST", "queues/%2F/q/resume", {"group": "a"})
    drain(reader, "a2 a3")


def test_a_redriven_message_goes_to_the_head_of_its_group(site, kind):
    pause_a(site, kind).close()
    assert site.api("POST", "queues/%2F/dead/redrive", {}) == {"moved": 1}
    site.disrupt("q")
    reader = site.read("q")
    while (delivery := reader.take(1)[0]).body == "b3":
        delivery.ack()
    assert delivery.body == "a1" and "x-delivery-count" not in delivery.headers
    delivery.ack()
    drain(reader, "a2 a3")


def test_a_policy_turns_groups_on_for_what_is_queued(broker, kind):
    broker.declare("q", kind)
    publish(broker, "a1 a2 b1", delivery_mode=1)
    broker.api("PUT", "policies/%2F/p", {"pattern": "q", "definition": {"message-group-header": "key"}})
    reader = broker.read("q")
    reader.expect("a1 b1")
    reader.expect_nothing()


def test_a_redrive_resumes_its_group_with_no_consumer_there(site, kind):
    pause_a(site, kind).close()
    site.api("POST", "queues/%2F/dead/redrive", {})
    assert site.api("GET", "queues/%2F/q/paused-groups") == []


def test_a_message_that_was_redriven_before_a_pause_does_not_end_it(site, kind):
    declare(site, kind, message_group_on_failure="pause")
    for body in "a1", "a2":
        site.publish("dead", body, headers={"key": "a", "x-death": [{"queue": "q", "reason": "rejected"}]})
    assert site.api("POST", "queues/%2F/dead/redrive", {}) == {"moved": 2}
    site.prefer_leader("q")
    reader = site.read("q")
    reader.expect("a1").reject(requeue=False)
    eventually(lambda: site.count("dead") == 1 and site.queue("q")["messages"] == 1)
    publish(site, "b1")
    site.disrupt("q")
    reader = site.read("q")
    reader.expect("b1")
    reader.expect_nothing()


def test_a_group_with_a_long_name_can_be_resumed(broker):
    declare(broker, "quorum", message_group_on_failure="pause")
    broker.publish("q", "a1 a2", headers={"key": "a" * 300})
    reader = broker.read("q")
    reader.expect("a1").reject(requeue=False)
    eventually(lambda: broker.count("dead") == 1)
    broker.api("POST", "queues/%2F/q/resume", {"group": "a" * 300})
    reader.expect("a2")


def test_a_purge_takes_lines_that_alternate_and_spares_what_is_out(site, kind):
    declare(site, kind)
    publish(site, "a1 b1 a2 b2 b3 a3 c1 a4")
    site.prefer_leader("q")
    reader = site.read("q")
    reader.expect("a1 b1 c1")
    assert site.channel.queue_purge("q").method.message_count == 5
    site.disrupt("q")
    assert site.count("q") == 3
    site.read("q").expect("a1 b1 c1")


@pytest.mark.parametrize("auto_ack", [False, True])
def test_a_get_after_an_ack_finds_the_next_of_the_group(site, kind, auto_ack):
    declare(site, kind)
    bodies = [f"a{number}" for number in range(30)]
    publish(site, " ".join(bodies))
    site.nodes.reverse()
    channel = site.connect()
    for expected in bodies:
        method, _, body = channel.basic_get("q", auto_ack)
        assert body == expected.encode()
        if not auto_ack:
            assert channel.basic_get("q")[0] is None
            channel.basic_ack(method.delivery_tag)
    assert channel.basic_get("q")[0] is None
