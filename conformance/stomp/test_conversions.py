"""Messages between STOMP and AMQP 0-9-1, AMQP 1.0 and MQTT."""
import queue

import paho.mqtt.client as paho
import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

import amqp10
from harness import HOST, PATIENCE

PROPERTIES = {"content_type": "text/plain", "content_encoding": "identity", "priority": 4, "correlation_id": "c",
              "expiration": "60000", "timestamp": 1700000000, "type": "t", "user_id": "guest", "app_id": "app"}
HEADERS = {name.replace("_", "-"): str(value) for name, value in PROPERTIES.items()}


def test_to_amqp_0_9_1(broker, client, kind):
    name = broker.declare(kind)
    client.write("SEND", "a", destination=f"/amq/queue/{name}", persistent=True, amqp_message_id="m", k=1,
                 reply_to="/queue/back", content_length=1, receipt="r", **HEADERS)
    reader = broker.site.read(name)
    got = reader.expect("a")
    reader.close()
    assert vars(got.properties).items() >= (
        PROPERTIES | {"delivery_mode": 2, "message_id": "m", "reply_to": "/queue/back"}).items()
    assert got.headers == {"k": "1", "content-length": "1", "receipt": "r"}


def test_from_amqp_0_9_1(broker, client):
    name = broker.declare()
    broker.site.publish(name, "a", message_id="m", reply_to="back", **PROPERTIES, headers={
        "text": "a:b", "int": -7, "long": 1 << 40, "table": {"k": 1}, "list": [1], "content-length": "99"})
    headers = client.subscribe(f"/amq/queue/{name}").expect("a").headers
    assert headers.pop("message-id").startswith("T_0@@session-")
    assert headers == HEADERS | {
        "subscription": "0", "destination": f"/queue/{name}", "redelivered": "false", "persistent": "true",
        "amqp-message-id": "m", "reply-to": "/reply-queue/back", "text": "a:b", "int": "-7", "long": str(1 << 40),
        "content-length": "1"}


def test_to_and_from_amqp_1_0(broker, client):
    there, back, other = broker.declare(), broker.declare(), broker.connect(kind=amqp10.Client)
    client.send(f"/amq/queue/{there}", "a", persistent=True, amqp_message_id="m", correlation_id="c", k="v", x_k="w",
                content_type="text/plain", priority=2)
    got = other.receiver(f"/queues/{there}").expect("a").message
    assert (got.durable, got.id, got.correlation_id, got.content_type, got.priority) == (
        True, "m", "c", "text/plain", 2)
    assert (got.properties["k"], got.annotations["x-k"]) == ("v", "w")
    other.sender(f"/queues/{back}").publish("b", id="m", correlation_id="c", content_type="text/plain",
                                            properties={"k": "v", "n": 5}, annotations={"x-k": "w"})
    assert client.subscribe(f"/amq/queue/{back}").expect("b").headers.items() >= {
        "persistent": "true", "amqp-message-id": "m", "correlation-id": "c", "content-type": "text/plain", "k": "v",
        "n": "5", "x-k": "w"}.items()


@pytest.fixture
def device(broker):
    """Its `events` has what the broker sends."""
    device = paho.Client(broker.name(), protocol=paho.MQTTv5)
    device.events = queue.Queue()
    device.on_connect = device.on_subscribe = lambda *details: device.events.put("answered")
    device.on_message = lambda client, data, message: device.events.put(message)
    device.connect(HOST, broker.node.mqtt_port)
    device.loop_start()
    assert device.events.get(timeout=PATIENCE) == "answered"
    yield device
    device.disconnect()
    device.loop_stop()


def test_to_and_from_mqtt(broker, client, device):
    name = broker.name()
    device.subscribe(f"{name}/down/+", 1)
    assert device.events.get(timeout=PATIENCE) == "answered"
    client.send(f"/topic/{name}.down.x", "a", persistent=True, content_type="text/plain", correlation_id="c", k="v")
    got = device.events.get(timeout=PATIENCE)
    assert (got.topic, got.payload, got.qos) == (f"{name}/down/x", b"a", 1)
    assert (got.properties.ContentType, got.properties.CorrelationData) == ("text/plain", b"c")
    assert ("k", "v") in got.properties.UserProperty
    properties = Properties(PacketTypes.PUBLISH)
    properties.ContentType, properties.CorrelationData, properties.UserProperty = "text/plain", b"c", ("k", "v")
    properties.ResponseTopic = "back/here"
    client.subscribe(f"/topic/{name}.up.*")
    device.publish(f"{name}/up/x", "b", 1, properties=properties)
    assert client.expect("b").headers.items() >= {
        "destination": f"/topic/{name}.up.x", "persistent": "true", "content-type": "text/plain",
        "correlation-id": "c", "k": "v", "x-reply-to-topic": "back.here"}.items()
