"""Topics, QoS, subscription options, aliases, limits of the client, and retained messages."""
import time

import pytest

from mqtt import PUBACK, PUBLISH, Packets, sized


@pytest.mark.parametrize("qos", [0, 1])
@pytest.mark.parametrize("ending, wanted", [("/a/b", "2"), ("/+", "1"), ("/+/b", "2 3 5"), ("/a/#", "1 2 4"),
                                            ("/#", "0 1 2 3 4 5"), ("/+/+/", "4"), ("//b", "5")])
def test_wildcards(connect, publisher, topic, qos, ending, wanted):
    device = connect()
    device.subscribe(topic + ending, qos)
    device.subscribe(f"end{topic}", qos)
    for number, rest in enumerate(["", "/a", "/a/b", "/c/b", "/a/b/", "//b"]):
        publisher.publish(topic + rest, str(number))
    publisher.publish(f"end{topic}", "end")
    device.expect(wanted + " end")


@pytest.mark.parametrize("published", [0, 1])
@pytest.mark.parametrize("subscribed", [0, 1])
@pytest.mark.parametrize("lasts", [False, True])
def test_the_lower_qos_applies(connect, publisher, topic, version, published, subscribed, lasts):
    device = connect(version=version, lasts=lasts)
    assert device.subscribe(topic, subscribed) == subscribed
    publisher.publish(topic, "a", published)
    message = device.expect("a")
    assert (message.topic, message.qos, message.retain) == (topic, min(published, subscribed), False)


@pytest.mark.parametrize("qos", [0, 1])
def test_unsubscribing(connect, publisher, topic, qos):
    device = connect()
    device.subscribe(f"{topic}/a", qos)
    device.subscribe(f"{topic}/b", qos)
    assert (device.unsubscribe(f"{topic}/a"), device.unsubscribe(f"{topic}/a")) == (0, 0x11)
    publisher.publish(f"{topic}/a", "a")
    publisher.publish(f"{topic}/b", "b")
    device.expect("b")


def test_subscribing_again_changes_the_qos(connect, publisher, topic):
    device = connect()
    for qos in 0, 1, 0:
        device.subscribe(topic, qos)
        publisher.publish(topic, f"first{qos}")
        publisher.publish(topic, f"second{qos}")
        assert device.expect(f"first{qos} second{qos}")[0].qos == qos


def test_a_puback_says_that_nobody_subscribes(broker, topic):
    client = broker.connect(kind=Packets)
    client.publish(topic, "a", qos=1, packet_id=7)
    assert client.expect_ack(PUBACK, 7) == 0x10


def test_a_puback_says_that_a_queue_refuses(broker, topic):
    broker.bind(broker.queue(max_length=0, overflow="reject-publish"), "amq.topic", topic)
    client = broker.connect(kind=Packets)
    client.publish(topic, "a", qos=1, packet_id=7)
    assert client.expect_ack(PUBACK, 7) == 0x83


@pytest.mark.parametrize("lasts", [False, True])
def test_properties_pass_unchanged(connect, publisher, topic, lasts):
    device = connect(lasts=lasts)
    device.subscribe(topic)
    sent = {"PayloadFormatIndicator": 1, "ContentType": "text/plain", "ResponseTopic": "re/ply",
            "CorrelationData": b"\0\xff", "UserProperty": [("b", "1"), ("a", "2"), ("b", "3")]}
    publisher.publish(topic, "a", MessageExpiryInterval=1000, **sent)
    properties = device.expect("a").properties
    assert {name: getattr(properties, name) for name in sent} == sent
    assert 900 < properties.MessageExpiryInterval <= 1000


def test_an_expired_message_is_not_delivered(connect, publisher, topic):
    device = connect(lasts=True)
    device.subscribe(topic)
    device.disconnect()
    publisher.publish(topic, "short", MessageExpiryInterval=1)
    publisher.publish(topic, "long", MessageExpiryInterval=1000)
    time.sleep(1.1)
    connect(device.id, lasts=True).expect("long")


@pytest.mark.parametrize("qos", [0, 1])
def test_no_local(connect, publisher, topic, qos):
    device = connect()
    device.subscribe(topic, qos, noLocal=True)
    device.publish(topic, "own")
    publisher.publish(topic, "other")
    device.expect("other")


@pytest.mark.parametrize("qos", [0, 1])
def test_identifiers_and_retain_as_published(connect, publisher, topic, qos):
    device = connect()
    device.subscribe(f"{topic}/+", qos, identifier=5)
    device.subscribe(f"{topic}/a", qos, identifier=268435455, retainAsPublished=True)
    publisher.publish(f"{topic}/a", "a", retain=True)
    publisher.publish(f"{topic}/b", "b", retain=True)
    seen = [(sorted(message.properties.SubscriptionIdentifier), message.retain) for message in device.expect("a b")]
    assert seen == [([5, 268435455], True), ([5], False)]


def test_aliases_work_in_both_directions(broker, connect, topic):
    device = connect(TopicAliasMaximum=1)
    device.subscribe(topic)
    client = broker.connect(kind=Packets)
    for name, payload in (topic, b"a"), ("", b"b"):
        client.send(PUBLISH, sized(name) + b"\3\x23\0\2" + payload, 0)
    assert [(message.topic, message.properties.TopicAlias) for message in device.expect("a b")] == [(topic, 1), ("", 1)]


def test_ten_deliveries_await_their_acks(broker, publisher, topic):
    client = broker.connect(kind=Packets)
    client.subscribe(topic)
    for number in range(11):
        publisher.publish(topic, str(number))
    first = [client.take() for _ in range(10)][0]
    client.ping()
    client.ack(PUBACK, first.id)
    assert client.take().payload == "10"


def test_a_message_that_is_too_large_for_the_client_is_left_out(connect, publisher, topic):
    device = connect(MaximumPacketSize=100)
    device.subscribe(topic)
    publisher.publish(topic, "x" * 100)
    publisher.publish(topic, "small")
    device.expect("small")


def test_a_large_payload(connect, publisher, topic):
    device, payload = connect(), bytes(range(256)) * 8192
    device.subscribe(topic)
    publisher.publish(topic, payload)
    assert device.take()[0].payload == payload


def retain(publisher, topic, payload):
    """RabbitMQ's PUBACK may come before it has retained the message, but its answer to the next packet does not."""
    publisher.publish(topic, payload, retain=True)
    publisher.subscribe(topic, 0)


@pytest.mark.parametrize("qos", [0, 1])
def test_the_last_retained_message_comes_first(connect, publisher, topic, version, qos):
    retain(publisher, topic, "old")
    retain(publisher, topic, "new")
    device = connect(version=version)
    device.subscribe(topic, qos)
    message = device.expect("new")
    assert (message.retain, message.qos) == (True, qos)
    retain(publisher, topic, "")
    later = connect(version=version)
    later.subscribe(topic, qos)
    publisher.publish(topic, "live")
    later.expect("live")


@pytest.mark.parametrize("handling, wanted", [(0, "kept kept live"), (1, "kept live"), (2, "live")])
def test_retain_handling(connect, publisher, topic, handling, wanted):
    retain(publisher, topic, "kept")
    device = connect()
    device.subscribe(topic, retainHandling=handling)
    device.subscribe(topic, retainHandling=handling)
    publisher.publish(topic, "live")
    device.expect(wanted)
