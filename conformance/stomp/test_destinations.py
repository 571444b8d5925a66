"""What each kind of destination declares, and where its messages go."""
import pytest

from harness import eventually
from stomp_frames import STREAM, Refused


def flags(row):
    return {flag for flag in ("durable", "auto_delete", "exclusive") if row[flag]}


@pytest.mark.parametrize("prefix", ["/queue/", ""])
def test_a_queue_is_declared_durable(broker, client, prefix):
    name = broker.name()
    client.send(f"{prefix}{name}%2Fx", "a")
    assert flags(broker.row(f"{name}%2Fx")) == {"durable"}
    assert broker.connect().subscribe(f"{prefix}{name}%2Fx").expect("a").headers["destination"] == f"/queue/{name}%2Fx"


def test_headers_become_arguments(broker, client):
    name, arguments = broker.name(), {
        "x-message-ttl": 60000, "x-expires": 90000, "x-max-length": 5, "x-max-length-bytes": 500, "x-max-priority": 3,
        "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "k", "x-queue-type": "classic"}
    client.subscribe(f"/queue/{name}", **{key: f" {value}" for key, value in arguments.items()})
    assert broker.row(name)["arguments"] == arguments
    with pytest.raises(Refused, match="precondition_failed"):
        broker.connect().send(f"/queue/{name}", "a", x_max_length=6)


def test_a_connection_declares_a_queue_only_once(broker, client):
    first, second = f"/queue/{broker.name()}", f"/queue/{broker.name()}"
    client.send(first, "a", x_queue_type="quorum", x_max_length=5)
    client.subscribe(first, x_queue_type="quorum").expect("a")
    client.subscribe(second, "1", x_max_length=5).send(second, "b", x_max_length=6)
    client.expect("b")


def test_a_queue_that_is_not_durable_ends_with_its_connection(broker, client):
    name = broker.name()
    client.subscribe(f"/queue/{name}", durable=False)
    assert flags(broker.row(name)) == {"auto_delete", "exclusive"}
    client.disconnect()
    eventually(lambda: not broker.row(name))


def test_persistent_false_on_a_send(broker, client):
    name = broker.name()
    client.send(f"/queue/{name}", "a", persistent=False)
    assert flags(broker.row(name)) == ({"auto_delete", "exclusive"} if broker.is_rabbitmq else {"durable"})


def test_an_existing_queue_of_another_type(broker, client):
    name = broker.declare("quorum", max_length=5)
    if broker.is_rabbitmq:
        with pytest.raises(Refused, match="precondition_failed"):
            client.send(f"/queue/{name}", "a")
    else:
        client.send(f"/queue/{name}", "a")
        broker.connect().subscribe(f"/queue/{name}").expect("a")


def test_a_message_for_no_queue_has_its_receipt(broker, client):
    name = broker.name()
    client.send(f"/amq/queue/{name}", "a")
    assert broker.row(name) is None


def test_topics_reach_every_matching_subscription(broker, client):
    name, other = broker.name(), broker.connect()
    client.subscribe(f"/topic/{name}.*", "star")
    other.subscribe(f"/exchange/amq.topic/{name}.#", "hash")
    client.send(f"/topic/{name}.x.y", "a")
    client.send(f"/exchange/amq.topic/{name}.x", "b")
    headers = client.expect("b").headers
    assert (headers["subscription"], headers["destination"]) == ("star", f"/topic/{name}.x")
    other.expect("a b")


@pytest.mark.parametrize("destination, expected", [
    ("/topic/k", {"auto_delete"}), ("/exchange/amq.direct/k", {"auto_delete", "exclusive"}),
    ("/exchange/amq.fanout", {"auto_delete", "exclusive"})])
def test_a_subscription_has_a_queue_of_its_own(broker, client, destination, expected):
    name = broker.name()
    client.subscribe(destination, x_queue_name=name).send(destination, "a")
    assert client.expect("a").headers["destination"] == destination
    assert flags(broker.row(name)) == expected
    client.call("UNSUBSCRIBE", id="0")
    eventually(lambda: not broker.row(name))


def test_a_durable_subscription_collects_until_it_is_deleted(broker, client):
    durable = {"id": "mine", "durable": True, "auto_delete": False}
    # Both brokers derive this name from the topic and the id, so the subscription survives a migration.
    name = "stomp-subscription-XPmLmOjs7Bq0jALgMkuoHg"
    client.subscribe("/topic/kept", **durable).disconnect()
    assert flags(broker.row(name)) == {"durable"}
    client = broker.connect()
    client.send("/topic/kept", "a", persistent=True)
    client.subscribe("/topic/kept", **durable).expect("a")
    client.call("UNSUBSCRIBE", id="mine")
    client.send("/topic/kept", "b")
    client.subscribe("/topic/kept", **durable).expect("b")
    client.call("UNSUBSCRIBE", **durable)
    eventually(lambda: not broker.row(name))


def test_replies_come_through_a_temporary_queue(broker, client):
    requests = broker.queue()
    client.send(requests, "a b", reply_to="/temp-queue/mine")
    responder = broker.connect().subscribe(requests)
    destination, = {request.headers["reply-to"] for request in responder.expect("a b")}
    assert destination.startswith("/reply-queue/amq.gen-")
    responder.send(destination, "A")
    assert client.expect("A").headers["subscription"] == "/temp-queue/mine"
    client.disconnect()
    eventually(lambda: not broker.row(destination.removeprefix("/reply-queue/")))


def test_the_end_of_a_queue_cancels_its_subscription(broker, client, kind):
    name = broker.declare(kind)
    client.subscribe(f"/amq/queue/{name}", "mine")
    broker.site.channel.queue_delete(name)
    with pytest.raises(Refused, match="Server cancelled subscription") as refusal:
        client.receive()
    assert refusal.value.headers["subscription"] == "mine"
    client.subscribe(broker.queue(), "mine")


def test_a_stream_is_read_from_an_offset(broker, client):
    source = broker.queue("stream")
    client.send(source, "a b c")
    starts = {"first": "a b c d", "offset=1": "b c d", "next": "d", "timestamp=1": "a b c d", "last": "c d"}
    readers = {start: broker.connect().subscribe(source, x_stream_offset=start, **STREAM) for start in starts}
    client.send(source, "d")
    for start, words in starts.items():
        assert [readers[start].get().headers["x-stream-offset"] for _ in words.split()] == [
            str("abcd".index(word)) for word in words.split()]


def test_a_stream_is_declared_and_filtered(broker, client):
    name = broker.name()
    declared = {"x-queue-type": "stream", "x-max-age": "1h", "x-stream-max-segment-size-bytes": 1000000,
                "x-stream-filter-size-bytes": 32}
    client.send(f"/queue/{name}", "a", x_stream_filter_value="one", **declared)
    client.send(f"/queue/{name}", "b", x_stream_filter_value="two")
    client.send(f"/queue/{name}", "c")
    client.send(f"/queue/{name}", "d", x_stream_filter_value="three")
    assert broker.row(name)["arguments"] == declared
    options = {"x_stream_offset": "first", "x_stream_filter": "one,three", **STREAM}
    broker.connect().subscribe(f"/amq/queue/{name}", **options).expect("a d")
    broker.connect().subscribe(f"/amq/queue/{name}", x_stream_match_unfiltered=True, **options).expect("a c d")
