"""What operators see of MQTT and STOMP: listeners, connections, metrics, the console, and the hidden MQTT store."""
import contextlib
import json
import shutil
import signal
import socket

import paho.mqtt.client as paho
import pytest
import stomp

from browser import card
from harness import HOST, eventually, running

MARKUP = "<img src=x onerror=alert(1)>"
COUNTS = ("mqtt_retained_messages", "mqtt_sessions")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    protocols = ["mqtt", "stomp", "web_mqtt", "web_stomp"]
    with running(tmp_path_factory.mktemp("shared"), first=5, protocols=protocols) as site:
        yield site


@contextlib.contextmanager
def device(node, name, *filters, vhost="/", is_clean=True, is_web=False):
    """A filter comes with its QoS. Nothing is read from the socket but by `until`."""
    client = paho.Client(name, clean_session=is_clean, transport="websockets" if is_web else "tcp")
    client.ws_set_options("/ws", {"Origin": "http://localhost"})
    client.username_pw_set("guest" if vhost == "/" else f"{vhost}:guest", "guest")
    granted, client.bodies = [], []
    client.on_subscribe = lambda *answer: granted.append(answer)
    client.on_message = lambda *delivery: client.bodies.append(delivery[2].payload)
    client.connect(HOST, node.web_mqtt_port if is_web else node.mqtt_port)
    until(client, client.is_connected)
    if filters:
        client.subscribe(list(filters))
        until(client, lambda: granted)
    yield client
    client.disconnect()


def until(client, condition):
    eventually(lambda: client.loop(0.01) is not None and condition())


def publish(client, topic, body, **options):
    until(client, client.publish(topic, body, qos=1, **options).is_published)


def fill_store(node, vhost="/"):
    with device(node, "keeper", ("orders/#", 1), vhost=vhost, is_clean=False) as client:
        publish(client, "state/a", "on", retain=True)
        publish(client, "state/b", "off", retain=True)


def counts(site, vhost="%2F"):
    row = site.api("GET", f"vhosts/{vhost}")
    return [row.get(name) for name in COUNTS]


def rows(site, *command):
    return json.loads(site.ctl(*command, "--formatter", "json"))


def test_listeners_show_under_rabbitmqs_names(shared):
    listeners = {row["protocol"]: row["port"] for row in shared.api("GET", "overview")["listeners"]}
    assert (listeners["mqtt"], listeners["http/web-stomp"]) == (shared.node.mqtt_port, shared.node.web_stomp_port)
    shared.api("GET", "health/checks/protocol-listener/mqtt,mqtt311,stomp,web-mqtt,web_stomp")
    assert shared.http("GET", "health/checks/protocol-listener/mqtts").status == 503
    assert "protocol: http/web-mqtt, purpose: MQTT over WebSocket" in shared.ctl("listeners")


def test_connections_and_subscriptions_show_in_commands_metrics_and_the_console(shared, browser):
    client = stomp.Connection12([(HOST, shared.node.stomp_port)], vhost="/")
    client.connect("guest", "guest", wait=True)
    client.subscribe("/queue/jobs", MARKUP, ack="client")
    with device(shared.node, MARKUP, (f"{MARKUP}/+", 1), ("b", 0)) as plain, device(shared.node, "page", is_web=True):
        row, = rows(shared, "list_mqtt_connections", "--verbose")
        assert (row["client_id"], row["protocol"], row["exchange"]) == (MARKUP, "MQTT 3-1-1", "amq.topic")
        assert row["subscriptions"] == [{"topic_filter": f"{MARKUP}/+", "qos": 1}, {"topic_filter": "b", "qos": 0}]
        assert shared.ctl("list_web_mqtt_connections", "client_id") == "client_id\npage\n"
        other, = rows(shared, "list_stomp_connections")
        assert list(other) == ["session_id", "conn_name"] and other["session_id"].startswith("session-")
        eventually(lambda: shared.metric("rabbitmq_consumers") == 2)

        before = shared.metric("rabbitmq_global_messages_delivered_total")
        plain.publish("b", "direct")
        publish(plain, f"{MARKUP}/a", "queued")
        until(plain, lambda: len(plain.bodies) == 2)
        assert shared.metric("rabbitmq_global_messages_delivered_total") == before + 2

        browser.visit(shared)
        for name, texts in [(row["conn_name"], [f"client id {MARKUP} ends with", f"{MARKUP}/+\t1"]),
                            (other["conn_name"], [f"/queue/jobs\t{MARKUP}\tclient"])]:
            browser.go(f"connections/{name}")
            for text in texts:
                browser.await_text(text, card("Subscriptions"))
        shared.api("DELETE", f"connections/{row['pid']}")
        eventually(lambda: not rows(shared, "list_mqtt_connections"))
    client.disconnect()


def test_what_a_slow_subscriber_misses_is_counted(shared):
    with device(shared.node, "slow", ("flood", 0)) as slow, device(shared.node, "fast") as fast:
        slow.socket().setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        eventually(lambda: publish(fast, "flood", bytes(4 << 20)) or shared.metric("leveret_messages_dropped_total"))
        assert shared.metric("rabbitmq_global_messages_dead_lettered_maxlen_total") == \
            shared.metric("leveret_messages_dropped_total")
        slow.socket().shutdown(socket.SHUT_RDWR)


def test_the_store_is_counted_in_its_vhost_and_is_no_queue(shared):
    shared.api("PUT", "vhosts/fleet")
    shared.api("PUT", "vhost-limits/fleet/max-queues", {"value": 1})
    shared.api("PUT", "policies/fleet/all", {"pattern": "^amq", "definition": {"max-length": 1, "expires": 1}})
    assert counts(shared, "fleet") == [None, None]
    fill_store(shared.node, "fleet")
    assert counts(shared, "fleet") == [2, 1]
    assert (shared.metric("leveret_mqtt_retained_messages"), shared.metric("leveret_mqtt_sessions")) == (2, 1)
    assert [row["name"] for row in shared.api("GET", "queues/fleet")] == ["mqtt-subscription-keeperqos1"]
    definitions = shared.api("GET", "definitions/fleet")
    assert len(definitions["queues"]) == len(definitions["bindings"]) == 1
    assert [shared.http(method, "queues/fleet/amq.mqtt").status for method in ("GET", "DELETE")] == [404, 404]

    shared.api("DELETE", "vhosts/fleet")
    shared.api("PUT", "vhosts/fleet")
    assert shared.http("PUT", "queues/fleet/amq.mqtt", {"durable": True}).status >= 400
    shared.http("POST", "definitions/fleet", {"queues": [{"name": "amq.mqtt", "durable": True}]})
    assert counts(shared, "fleet") == [None, None] and shared.metric("leveret_mqtt_retained_messages") == 0
    shared.api("POST", "definitions/fleet", definitions)
    with device(shared.node, "keeper", vhost="fleet", is_clean=False) as client:
        publish(client, "orders/1", "resumed")
        until(client, lambda: client.bodies == [b"resumed"])
    shared.api("DELETE", "vhosts/fleet")


def test_enabling_a_plugin_opens_its_default_port(broker):
    def ports():
        return {row["protocol"]: row["port"] for row in broker.api("GET", "overview")["listeners"]}
    assert "mqtt" not in ports() and "stomp" not in ports()
    broker.node.tool("rabbitmq-plugins", "enable", "rabbitmq_web_mqtt", "rabbitmq_stomp")
    assert {"mqtt": 1883, "http/web-mqtt": 15675, "stomp": 61613}.items() <= ports().items()
    assert "[e*] rabbitmq_mqtt" in broker.node.tool("rabbitmq-plugins", "list")
    broker.node.mqtt_port = 1883
    with device(broker.node, "first"):
        broker.node.tool("rabbitmq-plugins", "disable", "rabbitmq_web_mqtt")
    assert "mqtt" not in ports() and "stomp" in ports()


def test_a_backup_has_the_store(start, tmp_path):
    site = start(protocols=["mqtt"])
    fill_store(site.node)
    node = site.node
    site.ctl("backup", tmp_path / "backup")
    node.stop()
    shutil.rmtree(node.data)
    (tmp_path / "backup").rename(node.data)
    assert node.run("--check-data").returncode == 0
    node.start()
    eventually(lambda: counts(site) == [2, 1])


def test_only_stored_data_keeps_a_node_from_joining(start, tmp_path):
    secret = f"cluster.secret_file = {tmp_path}/secret"
    site = start(secret, f"cluster.listen = {HOST}:26301", protocols=["mqtt"])
    target = {"address": f"{HOST}:26302"}
    with device(site.node, "passing", ("state/#", 0)) as client:
        publish(client, "state/a", "on", retain=True)
        assert "retained messages" in site.http("POST", "node/join", target).json["reason"]
        publish(client, "state/a", "", retain=True)
    with running(tmp_path / "other", secret, f"cluster.listen = {target['address']}",
                 "cluster.node_name = other@localhost", first=1) as other:
        site.ctl("join_cluster", target["address"])
        eventually(lambda: len(other.api("GET", "nodes")) == 2)


def test_the_stores_members_are_managed_as_a_queues_are(start):
    site = start(count=3, protocols=["mqtt"])
    first, second, third = site.nodes

    def store():
        return site.api("GET", "vhosts/%2F")["mqtt_store"]
    with device(first, "sensor") as client:
        publish(client, "state", "on", retain=True)
    for node in site.nodes:
        eventually(lambda: counts(site.through(node)) == [1, 0])
    assert sum(site.through(node).metric("leveret_mqtt_retained_messages") for node in site.nodes) == 1
    assert len(rows(site, "quorum_status", "amq.mqtt")) == 3
    site.through(first).ctl("drain")
    eventually(lambda: store()["leader"] in (second.name, third.name))
    site.through(first).ctl("revive")

    assert [(row["name"], row["size"]) for row in rows(site, "shrink", second.name)] == [("amq.mqtt", 2)]
    critical = site.http("GET", "health/checks/node-is-quorum-critical").json
    assert [row["name"] for row in critical["queues"]] == ["amq.mqtt"]
    third.stop(signal.SIGKILL)
    eventually(lambda: store()["state"] == "minority" and counts(site) == [None, None])
    eventually(lambda: site.http("DELETE", f"nodes/{third.name}").status < 300)
    third.process = None
    site.ctl("force_shrink", "amq.mqtt")
    site.ctl("grow", second.name, "all")
    eventually(lambda: store()["online"] == [first.name, second.name] and counts(site) == [1, 0])
