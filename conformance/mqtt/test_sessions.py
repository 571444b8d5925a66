"""Sessions and wills. A client comes back on another node."""
import pytest

from harness import eventually
from mqtt import PUBACK, Packets


def queue_of(broker, device, qos=1):
    return broker.site.http("GET", f"queues/%2F/mqtt-subscription-{device.id}qos{qos}")


@pytest.mark.parametrize("qos", [0, 1])
def test_a_session_keeps_its_subscriptions_and_messages(connect, elsewhere, publisher, topic, version, qos):
    device = connect(version=version, lasts=True)
    device.subscribe(topic, qos)
    device.disconnect()
    publisher.publish(topic, "a")
    again = elsewhere(device.id, version=version, lasts=True)
    publisher.publish(topic, "b")
    assert (device.is_resumed, again.is_resumed) == (False, True)
    again.expect("a b")


def test_a_session_keeps_its_options(connect, elsewhere, publisher, topic):
    device = connect(lasts=True)
    device.subscribe(topic, identifier=9, noLocal=True)
    device.disconnect()
    again = elsewhere(device.id, lasts=True)
    again.publish(topic, "own")
    publisher.publish(topic, "other")
    assert again.expect("other").properties.SubscriptionIdentifier == [9]


def test_a_clean_start_ends_the_session(broker, connect, elsewhere, publisher, topic, version):
    device = connect(version=version, lasts=True)
    device.subscribe(topic)
    device.disconnect()
    publisher.publish(topic, "old")
    again = elsewhere(device.id, version=version)
    assert not again.is_resumed
    again.subscribe(topic)
    publisher.publish(topic, "new")
    again.expect("new")


def test_an_unacknowledged_message_comes_again(broker, publisher, topic, version):
    client = broker.connect(topic, kind=Packets, version=version, lasts=True)
    client.subscribe(topic)
    publisher.publish(topic, "a")
    publisher.publish(topic, "b")
    first, second = client.take(), client.take()
    client.ack(PUBACK, first.id)
    client.ping()
    again = broker.connect(topic, kind=Packets, version=version, lasts=True).take()
    assert (second.is_duplicate, again.payload, again.is_duplicate) == (False, "b", True)


def test_a_session_is_a_queue_that_expires(broker, connect, topic):
    device = connect(SessionExpiryInterval=500)
    device.subscribe(f"{topic}/+/a")
    row = eventually(lambda: (answer := queue_of(broker, device)).status == 200 and answer.json)
    assert (row["durable"], row["exclusive"], row["arguments"]["x-expires"]) == (True, False, 500000)
    bindings = broker.site.api("GET", f"bindings/%2F/e/amq.topic/q/{row['name']}")
    assert [binding["routing_key"] for binding in bindings] == [f"{topic}.*.a"]


@pytest.mark.parametrize("expiry", [0, 1])
def test_a_disconnect_may_shorten_the_session(broker, connect, topic, expiry):
    device = connect(lasts=True)
    device.subscribe(topic)
    broker.await_topology()
    device.disconnect(SessionExpiryInterval=expiry)
    eventually(lambda: queue_of(broker, device).status == 404)


def test_a_session_whose_queue_is_deleted_is_not_present(broker, connect, topic):
    device = connect(lasts=True)
    device.subscribe(topic)
    device.disconnect()
    broker.api("DELETE", f"queues/%2F/mqtt-subscription-{device.id}qos1")
    assert not connect(device.id, lasts=True).is_resumed


def test_a_short_session_ends_with_its_connection(broker, connect, topic):
    device = connect()
    device.subscribe(topic)
    assert eventually(lambda: queue_of(broker, device).json.get("exclusive"))
    device.vanish()
    eventually(lambda: queue_of(broker, device).status == 404)


@pytest.mark.parametrize("lasts", [False, True])
def test_a_will_follows_a_lost_connection_only(connect, elsewhere, topic, version, lasts):
    watcher = elsewhere()
    watcher.subscribe(topic)
    connect(version=version, lasts=lasts, will={"topic": topic, "payload": "left"}).disconnect()
    connect(version=version, lasts=lasts, will={"topic": topic, "payload": "lost"}).vanish()
    assert watcher.expect("lost").qos == 1


@pytest.mark.parametrize("lasts", [False, True])
def test_a_will_has_properties_and_may_be_retained(connect, elsewhere, topic, lasts):
    watcher = elsewhere()
    watcher.subscribe(topic)
    connect(lasts=lasts, will={"topic": topic, "payload": "lost", "retain": True, "ContentType": "a/b"}).vanish()
    assert watcher.expect("lost").properties.ContentType == "a/b"

    def is_retained():
        later = connect()
        later.subscribe(topic)
        later.publish(topic, "live")
        return later.take()[0].retain
    eventually(is_retained)


def test_a_delayed_will_is_cancelled_by_coming_back(connect, elsewhere, topic):
    watcher = elsewhere()
    watcher.subscribe(topic)
    device = connect(lasts=True, will={"topic": topic, "payload": "back", "WillDelayInterval": 1000})
    device.vanish()
    connect(device.id, lasts=True, will={"topic": topic, "payload": "gone", "WillDelayInterval": 1}).vanish()
    watcher.expect("gone")


def test_a_delayed_will_follows_the_end_of_its_session(connect, elsewhere, topic):
    watcher = elsewhere()
    watcher.subscribe(topic)
    connect(SessionExpiryInterval=1, will={"topic": topic, "payload": "gone", "WillDelayInterval": 1000}).vanish()
    watcher.expect("gone")


@pytest.mark.parametrize("lasts", [False, True])
def test_a_takeover_with_a_clean_start_sends_the_will(connect, elsewhere, topic, lasts):
    watcher = elsewhere()
    watcher.subscribe(topic)
    device = connect(lasts=lasts, will={"topic": topic, "payload": "replaced"})
    elsewhere(device.id)
    watcher.expect("replaced")
