"""The audit log, its recent events, and the event exchange."""
import json

import pika
import pytest

from harness import HOST, eventually
from streams import Native, text


def events(site, *names):
    """Oldest first."""
    return [row for row in reversed(site.api("GET", "audit-events")) if row["event"] in names]


class Listener:
    def __init__(self, site, key="#"):
        site.declare("events", "classic")
        site.channel.queue_bind("events", "amq.rabbitmq.event", key)
        self.channel, self.seen = site.channel, []

    def take(self, key, **headers):
        """Passes over earlier events. Returns the headers."""
        def attempt():
            method, properties, body = self.channel.basic_get("events", auto_ack=True)
            if not method:
                return None
            assert body == b"" and properties.timestamp == properties.headers["timestamp_in_ms"] // 1000
            self.seen.append((method.routing_key, properties.headers))
            return method.routing_key == key and headers.items() <= properties.headers.items() and properties.headers
        return eventually(attempt)


def test_purges_and_deletions_name_who_from_where_and_how_many(site):
    last = site.through(site.nodes[-1])
    for queue, kind in (("c", "classic"), ("q", "quorum"), ("s", "stream")):
        site.declare(queue, kind)
        site.publish(queue, "a b c")
    site.channel.queue_declare("transient")
    last.channel.queue_purge("q")
    site.publish("q", "d")
    last.api("DELETE", "queues/%2F/c")
    Native(last.node).call(14, text("s"))
    last.ctl("delete_queue", "q")
    last.channel.queue_delete("transient")
    assert last.http("DELETE", "queues/%2F/missing/contents").status == 404
    rows = events(site, "queue.purged", "queue.deleted")
    assert [(row["event"], row["details"]["name"], row["details"]["messages"], row["user"], row["source"].split()[0])
            for row in rows] == [
        ("queue.purged", "q", 3, "guest", "AMQP"), ("queue.deleted", "c", 3, "guest", "HTTP"),
        ("queue.deleted", "s", 3, "guest", "stream"), ("queue.deleted", "q", 1, "leveretctl", "the")]
    assert {(row["node"], row["vhost"]) for row in rows} == {(last.node.name, "/")}
    assert f"audit: queue.purged by 'guest' from {rows[0]['source']}: vhost='/' name='q' messages=3\n" in last.node.log
    site.restart()
    assert site.log.count("audit: queue.deleted") == 3


def test_changes_of_access_are_logged_once_and_without_secrets(broker):
    definitions = {"vhosts": [{"name": "v"}], "queues": [{"vhost": "v", "name": "q", "durable": True}],
                   "permissions": [{"vhost": "v", "user": "ann", "configure": "", "write": "w", "read": "r"}],
                   "policies": [{"vhost": "v", "name": "p", "pattern": "", "definition": {"max-length": 5}}]}
    broker.api("PUT", "users/ann", {"password": "hunter2", "tags": "monitoring"})
    broker.ctl("change_password", "ann", "hunter3")
    password_hash = broker.api("GET", "users/ann")["password_hash"]
    for _ in range(2):
        broker.api("POST", "definitions", definitions)
    broker.api("PUT", "permissions/v/ann", {"configure": "", "write": ".*", "read": "r"})
    broker.api("PUT", "global-parameters/uri", {"value": "amqp://ann:hunter4@host"})
    assert broker.http("GET", "audit-events", login="ann:hunter3").status == 401
    broker.api("DELETE", "vhosts/v")
    rows = [row for row in reversed(broker.api("GET", "audit-events")) if row["user"] != "rmq-internal"]
    assert sorted(row["event"] for row in rows if row["details"].get("user") != "guest") == [
        "parameter.set", "permission.created", "permission.created", "policy.set", "user.created",
        "user.password.changed", "user.tags.set", "vhost.created", "vhost.deleted"]
    assert (rows[-3]["details"]["write"], rows[-3]["details"]["previous"]["write"]) == (".*", "w")
    assert rows[-1]["details"] == {"name": "v", "queues": 1, "messages": 0}
    everything = broker.log + json.dumps(rows) + broker.ctl("list_audit_events")
    assert "definition={max-length=5}" in everything and "hunter" not in everything and password_hash not in everything


def test_an_exchange_that_goes_with_its_last_binding_is_logged(broker):
    broker.declare("q", "classic")
    broker.channel.exchange_declare("x", durable=True, auto_delete=True)
    broker.channel.queue_bind("q", "x", "k")
    broker.channel.queue_unbind("q", "x", "k")
    assert [(row["event"], row["user"]) for row in events(broker, "binding.deleted", "exchange.deleted")] == [
        ("binding.deleted", "guest"), ("exchange.deleted", "guest")]


def test_a_vhost_that_is_deleted_in_steps_is_logged_once(broker):
    queues = [{"vhost": "v", "name": f"q{number}", "durable": True} for number in range(1500)]
    broker.api("POST", "definitions", {"vhosts": [{"name": "v"}], "queues": queues})
    broker.api("DELETE", "vhosts/v")
    assert [(row["user"], row["details"]) for row in events(broker, "vhost.deleted", "queue.deleted")] == [
        ("guest", {"name": "v", "queues": 1500, "messages": 0})]


def test_only_the_latest_events_are_kept(broker):
    parameters = [{"name": f"p{number}", "value": 1} for number in range(1100)]
    broker.api("POST", "definitions", {"global_parameters": parameters})
    assert [row["details"]["name"] for row in events(broker, "parameter.set")] == [f"p{n}" for n in range(100, 1100)]


@pytest.mark.parametrize("count", [1, 3])
def test_the_event_exchange_gets_each_event_once(start, count):
    site = start("event_exchange.vhost = /", count=count)
    listener, last = Listener(site), site.through(site.nodes[-1])
    channel = last.connect()
    channel.queue_declare("q", durable=True)
    channel.queue_bind("q", "amq.direct", "k")
    tag = channel.basic_consume("q", print)
    channel.basic_cancel(tag)
    channel.queue_delete("q")
    channel.connection.close()
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        last.connect("nobody")
    by_guest = {"user_who_performed_action": "guest", "vhost": "/"}
    listener.take("user.authentication.success", name="guest", port=last.node.port, host=HOST)
    pid = listener.take("connection.created", **by_guest)["pid"]
    listener.take("channel.created", connection=pid, number=1, **by_guest)
    listener.take("queue.created", name="q", durable=True, type="rabbit_classic_queue", **by_guest)
    listener.take("binding.created", source_name="amq.direct", destination_name="q", routing_key="k", **by_guest)
    listener.take("consumer.created", queue="q", consumer_tag=tag, ack_required=True, **by_guest)
    listener.take("consumer.deleted", queue="q", consumer_tag=tag)
    listener.take("binding.deleted", destination_name="q")
    listener.take("queue.deleted", name="q", **by_guest)
    listener.take("channel.closed")
    listener.take("connection.closed", pid=pid)
    listener.take("user.authentication.failure", name="nobody")
    last.ctl("set_disk_free_limit", "9999999GB")
    listener.take("alarm.set", source="disk", node=last.node.name)
    assert [key for key, _ in listener.seen].count("queue.created") == 1


def test_the_plugin_turns_the_exchange_on_and_off(broker):
    assert broker.http("GET", "exchanges/%2F/amq.rabbitmq.event").status == 404
    broker.node.tool("rabbitmq-plugins", "enable", "rabbitmq_event_exchange")
    eventually(lambda: broker.http("GET", "exchanges/%2F/amq.rabbitmq.event").status == 200)
    Listener(broker, "user.created")
    broker.node.tool("rabbitmq-plugins", "disable", "rabbitmq_event_exchange")
    broker.ctl("add_user", "unseen", "secret")
    broker.node.tool("rabbitmq-plugins", "enable", "rabbitmq_event_exchange")
    broker.restart()
    broker.ctl("add_user", "ann", "secret")
    assert Listener(broker, "user.created").take("user.created")["name"] == "ann"
