"""Messages that a default would destroy are parked, and can be looked at and redriven through any node."""
import shutil

import pika
import pytest

from harness import eventually


def peek(site, queue, **members):
    return site.api("POST", f"queues/%2F/{queue}/peek", {"count": 100, "parked": True, **members})


def redrive(site, queue, **members):
    return site.api("POST", f"queues/%2F/{queue}/redrive", {"parked": True, **members})["moved"]


def await_parked(site, queue, count):
    eventually(lambda: site.queue(queue).get("messages_parked") == count)


def reject(site, queue, bodies):
    site.publish(queue, bodies)
    reader = site.read(queue)
    for delivery in reader.take(len(bodies.split())):
        delivery.reject(requeue=False)
    reader.sync()
    reader.close()


def test_a_poison_message_is_parked_by_default(site):
    site.declare("q", "quorum")
    site.publish("q", "poison")
    reader = site.read("q")
    for _ in range(21):
        reader.expect("poison").nack()
    await_parked(site, "q", 1)
    reader.expect_nothing()
    site.disrupt("q")

    await_parked(site, "q", 1)
    assert site.count("q") == 0 and site.queue("q")["messages"] == 0
    assert site.api("POST", "queues/%2F/q/peek", {"count": 10}) == []
    [row] = peek(site, "q")
    assert (row["payload"], row["exchange"], row["routing_key"]) == ("poison", "", "q")
    assert row["properties"]["headers"]["x-last-death-reason"] == "delivery_limit"
    assert redrive(site, "q") == 1
    assert "x-delivery-count" not in site.read("q").expect("poison").headers
    assert site.queue("q")["messages_parked"] == 0


def test_every_node_peeks_and_redrives(cluster, kind):
    cluster.declare("q", kind, dead_letter_exchange="typo")
    reject(cluster, "q", "a b c d")
    await_parked(cluster, "q", 4)
    for moved, node in enumerate(list(cluster.nodes)):
        cluster.prefer(node)
        assert [row["payload"] for row in peek(cluster, "q", offset=1)] == ["b", "c", "d"][moved:]
        assert redrive(cluster, "q", reason="expired") == 0
        assert redrive(cluster, "q", count=1) == 1
    cluster.read("q").expect("a b c")
    assert cluster.ctl("list_queues", "name", "messages_parked").split()[-2:] == ["q", "1"]


def test_a_rebuilt_member_has_them(cluster):
    cluster.declare("q", "quorum", dead_letter_exchange="typo")
    reject(cluster, "q", "a b")
    await_parked(cluster, "q", 2)
    leader = cluster.leader("q")
    cluster.prefer(leader)
    rebuilt, other = (node for node in cluster.nodes if node is not leader)
    rebuilt.stop()
    shutil.rmtree(rebuilt.data)
    rebuilt.start()
    for node in (other, leader):
        eventually(lambda: cluster.http(
            "DELETE", "queues/quorum/%2F/q/replicas/delete", {"node": node.name}).status < 300)
    eventually(lambda: cluster.queue("q")["leader"] == rebuilt.name)
    assert [row["payload"] for row in peek(cluster, "q")] == ["a", "b"]


def test_a_policy_bounds_them_at_once(broker, kind):
    broker.declare("q", kind, dead_letter_exchange="typo")
    reject(broker, "q", "a b c")
    await_parked(broker, "q", 3)
    assert broker.metric("leveret_messages_dropped_total") == 0
    broker.api("PUT", "policies/%2F/few", {"pattern": "q", "definition": {"max-parked": 1}})
    assert [row["payload"] for row in peek(broker, "q")] == ["c"]
    assert broker.metric("leveret_messages_dropped_total") == 2


def test_the_command_line_peeks_and_redrives_them(broker):
    broker.declare("q", "quorum", dead_letter_exchange="typo")
    reject(broker, "q", "lost")
    await_parked(broker, "q", 1)
    assert "lost" not in broker.ctl("peek", "q") and "lost" in broker.ctl("peek", "q", "--parked")
    assert broker.ctl("redrive", "q", "--parked") == "Moved 1 messages\n"


def test_a_client_cannot_consume_them(broker, kind):
    broker.declare("q", kind, dead_letter_exchange="typo")
    reject(broker, "q", "a")
    await_parked(broker, "q", 1)
    broker.read("q", parked=True).expect_nothing()
    assert broker.api("POST", "queues/%2F/q/redrive", {}) == {"moved": 0}


def test_bad_input_is_refused(broker):
    for value in (-1, "many"):
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="x-max-parked"):
            broker.declare("q", "quorum", max_parked=value)
    broker.declare("q", "quorum")
    broker.declare("s", "stream")
    for action in ("peek", "redrive"):
        assert "'parked'" in broker.http("POST", f"queues/%2F/q/{action}", {"parked": "perhaps"}).json["reason"]
        assert broker.http("POST", f"queues/%2F/s/{action}", {"parked": True}).status == 400
