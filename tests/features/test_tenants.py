"""The vhost limits that hold back publishers. quota_test.c checks the rate against a simulated clock."""
import pytest
from pika.spec import Basic, Confirm

from harness import eventually
from streams import Native, sized
from wire import Amqp, publish_frames

MESSAGE = {"routing_key": "q", "payload": "x", "payload_encoding": "string", "properties": {}}


def states(site):
    return [row["state"] for row in site.api("GET", "vhosts/shop/connections")]


def publish(site):
    return site.http("POST", "exchanges/shop/amq.default/publish", MESSAGE)


def add_shop(site, limit, value):
    site.api("PUT", "vhosts/shop")
    site.api("PUT", "queues/shop/q", {"durable": True, "arguments": {"x-queue-type": "quorum"}})
    site.api("PUT", f"vhost-limits/shop/{limit}", {"value": value})
    site.declare("free", "classic")


def test_a_full_vhost_blocks_its_publishers_on_every_node_until_there_is_room(site):
    add_shop(site, "max-storage-bytes", 1000)
    Amqp(site.node, vhost="shop").send(publish_frames("q", bytes(1000)))
    eventually(lambda: site.api("GET", "queues/shop/q")["messages"])
    site.api("POST", "queues/shop/q/peek")  # It is answered once the message has committed.
    if len(site.nodes) == 1:
        site.restart()
    last = site.through(site.nodes[-1])
    eventually(lambda: all("holds 1000 bytes" in node.log[node.log_start:] for node in site.nodes))
    assert "max-storage-bytes" in publish(last).json["reason"]
    client = Amqp(last.node, vhost="shop")
    client.call(Confirm.Select())
    client.send(publish_frames("q", b"late"))
    eventually(lambda: states(site) == ["blocked"])
    last.publish("free", "a")
    assert site.api("GET", "queues/shop/q")["messages"] == 1
    site.api("DELETE", "queues/shop/q/contents")
    assert isinstance(client.receive(), Basic.Ack)
    assert [row["payload"] for row in site.api("POST", "queues/shop/q/peek")] == ["late"]


@pytest.mark.parametrize("protocol", ["amqp", "stream"])
def test_a_rate_of_zero_holds_publishers_until_it_is_lifted(broker, protocol):
    add_shop(broker, "max-publish-rate", 0)
    broker.api("PUT", "queues/shop/s", {"durable": True, "arguments": {"x-queue-type": "stream"}})
    if protocol == "amqp":
        client = Amqp(broker.node, vhost="shop")
        client.send(publish_frames("s", b"a"))
    else:
        client = Native(broker.node, vhost="shop")
        client.call(1, b"\0\0\0\0\1s")
        client.send(2, b"\0\0\0\0\1" + bytes(8) + sized(b"\0Su\xa0\1a"))
    eventually(lambda: states(broker) == ["flow"])
    assert publish(broker).status == 503 and broker.api("GET", "queues/shop/s")["messages"] == 0
    broker.publish("free", "a")
    broker.ctl("clear_vhost_limits", "-p", "shop")
    eventually(lambda: broker.api("GET", "queues/shop/s")["messages"] == 1)


def test_what_one_node_publishes_uses_up_the_rate_of_the_others(cluster):
    add_shop(cluster, "max-publish-rate", 1)
    cluster.api("PUT", "queues/shop/s", {"durable": True, "arguments": {"x-queue-type": "stream"}})
    # One frame is taken whole, which leaves a debt of more than a quarter of an hour.
    Native(cluster.node, vhost="shop").publish([sized(b"\0Su\xa0\1a")] * 1000)
    client = Amqp(cluster.nodes[2], vhost="shop")
    client.send(publish_frames("q", b"a") * 100)
    eventually(lambda: "flow" in states(cluster) and publish(cluster.through(cluster.nodes[1])).status == 503)
    assert cluster.api("GET", "queues/shop/q")["messages"] < 100
