"""Between MQTT and AMQP 0-9-1, AMQP 1.0 and streams."""
import pika
import pytest

from amqp10 import FIRST, message, name_of

PROPERTIES = {"ContentType": "text/plain", "ResponseTopic": "re/ply", "CorrelationData": b"request",
              "UserProperty": [("colour", "red"), ("x-size", "9")]}


def bound_queue(broker, topic, kind="classic"):
    broker.bind(address := broker.queue(kind), "amq.topic", f"{topic}.*")
    return address


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_to_amqp_091(broker, publisher, topic, kind):
    reader = broker.site.read(name_of(bound_queue(broker, topic, kind)))
    publisher.publish(f"{topic}/a", "a", MessageExpiryInterval=100, **PROPERTIES)
    publisher.publish(f"{topic}/b", "b", qos=0, CorrelationData=b"\xff\0")
    first, second = reader.expect("a b")
    assert (first.properties.delivery_mode, second.properties.delivery_mode) == (2, 1)
    assert (first.properties.content_type, first.properties.correlation_id) == ("text/plain", "request")
    assert first.properties.expiration == "100000"
    assert {"colour": "red", "x-size": "9", "x-reply-to-topic": "re.ply"}.items() <= first.headers.items()
    assert (second.properties.correlation_id, second.headers["x-correlation-id"]) == (None, b"\xff\0")
    reader.close()


def test_from_amqp_091(broker, connect, topic):
    device = connect()
    device.subscribe(f"{topic}/+")
    broker.await_topology()
    channel = broker.site.through(broker.node).channel
    channel.basic_publish("amq.topic", f"{topic}.a", "a", pika.BasicProperties(
        delivery_mode=2, content_type="text/plain", correlation_id="request",
        headers={"colour": "red", "count": 3, "nested": {"a": 1}, "x-reply-to-topic": "re.ply"}))
    channel.basic_publish("amq.topic", f"{topic}.b", "b")
    first, second = device.expect("a b")
    assert (first.topic, first.qos, second.qos) == (f"{topic}/a", 1, 0)
    told = first.properties
    assert (told.ContentType, told.CorrelationData, told.ResponseTopic) == ("text/plain", b"request", "re/ply")
    assert sorted(told.UserProperty) == [("colour", "red"), ("count", "3")]


@pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
@pytest.mark.parametrize("correlation", [b"request", b"\xff\0"])
def test_to_amqp_10(broker, publisher, topic, kind, correlation):
    address = bound_queue(broker, topic, kind)
    publisher.publish(f"{topic}/a", "a", **PROPERTIES | {"CorrelationData": correlation})
    received = broker.connect().receiver(address, filters=FIRST if kind == "stream" else {}).expect("a").message
    assert (received.durable, received.content_type, received.correlation_id) == (True, "text/plain", correlation)
    assert (received.reply_to, received.properties) == ("/exchanges/amq.topic/re.ply", {"colour": "red"})
    assert {"x-size": "9", "x-routing-key": f"{topic}.a"}.items() <= received.annotations.items()


def test_from_amqp_10(broker, connect, topic):
    device = connect()
    device.subscribe(f"{topic}/+")
    sender = broker.connect().sender(f"/exchanges/amq.topic/{topic}.a")
    sender.send(message("a", content_type="text/plain", correlation_id=b"\xff\0", properties={"colour": "red"},
                        reply_to="/exchanges/amq.topic/re.ply"))
    sender.send(message({"a": 1}))
    told = device.expect("a").properties
    assert (told.ContentType, told.CorrelationData, told.ResponseTopic) == ("text/plain", b"\xff\0", "re/ply")
    assert told.UserProperty == [("colour", "red")]
    assert device.take()[0].properties.ContentType == "message/vnd.rabbitmq.amqp"
