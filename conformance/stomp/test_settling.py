"""Receipts, acknowledgements and transactions."""
import pytest

from stomp_frames import Refused, encode


def expect_left(broker, source, words):
    """Also shows, with a marker, that there is no more."""
    reader = broker.connect().subscribe(source)
    if words:
        reader.expect(words)
    reader.send(source, "marker")
    reader.expect("marker")


def test_receipts_come_in_order_and_only_where_asked_for(broker, client, kind):
    source = broker.queue(kind)
    client.socket.sendall(b"".join(encode("SEND", str(n), destination=source, persistent=True,
                                          receipt=n if n % 3 else None) for n in range(60)))
    assert [client.receipt() for _ in range(40)] == [str(n) for n in range(60) if n % 3]
    client.subscribe(source).expect(" ".join(map(str, range(60))))


@pytest.mark.parametrize("version", ["1.0", "1.1", "1.2"])
@pytest.mark.parametrize("mode, left", [("client", "c*"), ("client-individual", "a* c*")])
def test_an_ack_covers_what_its_mode_says(broker, kind, version, mode, left):
    source, client = broker.queue(kind), broker.connect(version=version)
    client.send(source, "a b c")
    message = client.subscribe(source, ack=mode).expect("a b c")[1]
    assert message.headers.get("ack") == (message.headers["message-id"] if version == "1.2" else None)
    client.settle(message)
    client.disconnect()
    expect_left(broker, source, left)


def test_a_cumulative_ack_and_other_subscriptions(broker, client):
    first, second = broker.queue(), broker.queue()
    client.send(first, "a")
    client.send(second, "b")
    client.subscribe(first, "1", ack="client").expect("a")
    client.settle(client.subscribe(second, "2", ack="client").expect("b"))
    client.disconnect()
    expect_left(broker, first, "" if broker.is_rabbitmq else "a*")


def test_a_second_ack(broker, client):
    source = broker.queue()
    client.send(source, "a")
    client.settle(message := client.subscribe(source, ack="client-individual").expect("a"))
    client.settle(message)
    if broker.is_rabbitmq:
        with pytest.raises(Refused, match="precondition_failed"):
            client.receive()
    else:
        client.disconnect()


def test_a_nack_requeues_or_dead_letters(broker, client, kind):
    dead = broker.declare()
    source = broker.queue(kind, dead_letter_exchange="", dead_letter_routing_key=dead)
    client.send(source, "a")
    client.settle(client.subscribe(source, ack="client-individual").expect("a"), "NACK")
    again = client.expect("a*")
    assert again.headers.get("x-delivery-count") == ("1" if kind == "quorum" else None)
    client.settle(again, "NACK", requeue=False)
    headers = broker.connect().subscribe(f"/amq/queue/{dead}").expect("a").headers
    assert headers["x-first-death-reason"] == "rejected" and "x-death" not in headers


def test_a_prefetch_also_holds_for_later_subscriptions(broker, client, kind):
    source = broker.queue(kind)
    client.send(source, "a b c")
    client.subscribe(broker.queue(), "1", prefetch_count=1)
    first = client.subscribe(source, ack="client").expect("a")
    other = broker.connect().subscribe(source, ack="client", prefetch_count=1)
    other.expect("b")
    client.settle(first)
    client.expect("c")


def test_the_consumer_with_the_higher_priority_is_served(broker, client):
    source = broker.queue()
    client.subscribe(source, "low").subscribe(source, "high", x_priority=5).send(source, "a b")
    assert [message.headers["subscription"] for message in client.expect("a b")] == ["high"] * 2


def test_unacknowledged_messages_after_an_unsubscribe(broker, client):
    source = broker.queue()
    client.send(source, "a")
    message = client.subscribe(source, ack="client").expect("a")
    client.call("UNSUBSCRIBE", id="0")
    with pytest.raises(Refused, match="Subscription not found"):
        client.settle(message)
    expect_left(broker, source, "" if broker.is_rabbitmq else "a*")


def test_transactions_are_independent(broker, client, kind):
    source = broker.queue(kind)
    for name in "kept", "dropped", "open":
        client.call("BEGIN", transaction=name)
        client.write("SEND", name, destination=source, transaction=name)
    client.send(source, "outside")
    client.call("ABORT", transaction="dropped")
    client.write("SEND", "last", destination=source, transaction="kept", receipt="sent")
    client.write("COMMIT", transaction="kept", receipt="committed")
    assert {client.receipt(), client.receipt()} == {"sent", "committed"}
    client.disconnect()
    expect_left(broker, source, "outside kept last")


@pytest.mark.parametrize("end, left", [("COMMIT", "b*"), ("ABORT", "a* b*")])
def test_an_ack_in_a_transaction_waits_for_its_end(broker, client, kind, end, left):
    source = broker.queue(kind)
    client.send(source, "a b")
    first, _ = client.subscribe(source, ack="client-individual").expect("a b")
    client.call("BEGIN", transaction="t")
    client.settle(first, transaction="t")
    client.call(end, transaction="t")
    client.disconnect()
    expect_left(broker, source, left)
