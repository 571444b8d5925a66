"""Where a stream's receiver starts, and its filters."""
import contextlib
import uuid

import pytest
from proton import float32, symbol, timestamp, ubyte, uint, ulong

from amqp10 import FIRST, Ended, bodies, message, symbols
from shared_site import SharedSite

OFFSET, SQL = "rabbitmq:stream-offset-spec", "amqp:sql-filter"
PROPERTIES, APPLICATION = "amqp:properties-filter", "amqp:application-properties-filter"
MESSAGES = {
    "a": {"id": "id-1", "subject": "order.created", "group_id": "g1", "priority": 9, "creation_time": 1000,
          "content_type": "text/plain", "correlation_id": uuid.UUID(int=1),
          "annotations": {"x-stream-filter-value": "x"},
          "properties": {"n": 1, "price": 2.5, "colour": "red", "rush": True, "odd name": "it's", "raw": b"\1\xff"}},
    "b": {"id": ulong(2), "subject": "order.paid", "group_sequence": 7, "reply_to": "/queues/r", "creation_time": 2000,
          "annotations": {"x-stream-filter-value": "y"},
          "properties": {"n": ubyte(2), "price": float32(10), "colour": "green", "rush": False, "code": "50%_é"}},
    "c": {"subject": "&refund", "user_id": b"guest", "properties": {"n": -3, "colour": symbol("red"), "code": None}},
    "d": {},
}


@pytest.fixture(scope="module")
def stream(site):
    """Each of the messages is in a chunk of its own."""
    with contextlib.closing(SharedSite(site)) as broker:
        address, client = broker.queue("stream"), broker.connect()
        sender = client.sender(address)
        for body, fields in MESSAGES.items():
            sender.publish(body, **fields)
        client.receiver(address, filters=FIRST).expect("a b c d")
    return address


def read(client, stream, filters):
    receiver = client.receiver(stream, credit=0, filters=FIRST | filters)
    assert receiver.filters == set(FIRST | filters)
    return bodies(receiver.drain())


@pytest.mark.parametrize("offset, wanted", [
    ("first", "a b c d"), (symbol("first"), "a b c d"), ("last", "d"), ("next", ""), (ulong(2), "c d"), (2, "c d"),
    (ulong(99), ""), (timestamp(0), "a b c d"), (timestamp(1 << 42), ""), ("1h", "a b c d")], ids=repr)
def test_an_offset_specification_says_where_to_start(client, stream, offset, wanted):
    assert read(client, stream, {OFFSET: offset}) == wanted


def test_a_receiver_starts_at_the_next_message_and_is_told_offsets(broker, client):
    address = broker.queue("stream")
    sender = client.sender(address)
    sender.publish("a")
    client.receiver(address, filters=FIRST).expect("a")
    receiver = client.receiver(address)
    sender.publish("b c")
    assert [delivery.annotations["x-stream-offset"] for delivery in receiver.expect("b c")] == [1, 2]


@pytest.mark.parametrize("filters, wanted", [
    ({"rabbitmq:stream-filter": "x"}, "a"), ({"rabbitmq:stream-filter": ["x", "y"]}, "a b"),
    ({"rabbitmq:stream-filter": "z"}, ""),
    ({"rabbitmq:stream-filter": "y", "rabbitmq:stream-match-unfiltered": True}, "b c d")], ids=repr)
def test_a_value_filter(client, stream, filters, wanted):
    assert read(client, stream, filters) == wanted


@pytest.mark.parametrize("fields, wanted", [
    ({"subject": "order.paid"}, "b"), ({"subject": "&p:order."}, "a b"), ({"subject": "&s:ed"}, "a"),
    ({"subject": "&&refund"}, "c"), ({"subject": "order"}, ""), ({"message-id": ulong(2)}, "b"),
    ({"message-id": "id-1", "group-id": "g1"}, "a"), ({"message-id": "id-1", "group-id": "g2"}, ""),
    ({"correlation-id": uuid.UUID(int=1)}, "a"), ({"user-id": b"guest"}, "c"), ({"reply-to": "&p:/queues/"}, "b"),
    ({"content-type": symbol("text/plain")}, "a"), ({"creation-time": timestamp(2_000_000)}, "b"),
    ({"group-sequence": uint(7)}, "b")], ids=repr)
def test_a_properties_filter(client, stream, fields, wanted):
    assert read(client, stream, {PROPERTIES: symbols(fields)}) == wanted


@pytest.mark.parametrize("fields, wanted", [
    ({"colour": "red"}, "a c"), ({"colour": "&p:gr"}, "b"), ({"colour": "&s:d", "n": 1}, "a"), ({"n": 2}, "b"),
    ({"rush": False}, "b"), ({"price": 2.5}, "a"), ({"price": 10}, "b"), ({"price": None}, "a b"),
    ({"missing": 1}, ""), ({"n": "1"}, ""), ({"raw": b"\1\xff"}, "a")], ids=repr)
def test_an_application_properties_filter(client, stream, fields, wanted):
    assert read(client, stream, {APPLICATION: fields}) == wanted


def test_a_message_must_pass_every_filter(client, stream):
    filters = {PROPERTIES: symbols({"subject": "&p:order"}), APPLICATION: {"colour": "red"}}
    assert read(client, stream, filters) == "a"
    assert read(client, stream, {SQL: "n > 0", "rabbitmq:stream-filter": "y"}) == "b"


@pytest.mark.parametrize("expression, wanted", [
    ("TRUE", "a b c d"), ("FALSE", ""), ("rush", "a"), ("NOT rush", "b"), ("rush = FALSE", "b"),
    ("n = 1", "a"), ("n <> 1", "b c"), ("n != 1", "b c"), ("n < 2", "a c"), ("n <= 2", "a b c"), ("n >= 2", "b"),
    ("n = 1.0", "a"), ("price > 2.5", "b"), ("price = 1.0E1", "b"), ("n = -3", "c"), ("-n = +3", "c"),
    ("n + 1 * 2 = 3", "a"), ("(n + 1) * 2 = 6", "b"), ("n - 1 - 1 = 0", "b"), ("n / 2 = 0.5", "a"), ("n / 2 = 0", ""),
    ("n % 2 = 0", "b"), ("n % 2 = -1", "c"), ("n / 0 = 1", ""), ("n % 0 = 1", ""), ("price % 2 = 0", ""),
    ("n * price > 10", "b"), ("colour + 1 = 1", ""),
    ("colour = 'red'", "a c"), ('colour = "green"', "b"), ("colour = 'RED'", ""), ("colour > 'h'", "a c"),
    ("colour = 1", ""), ("colour <> 1", "a b c"), ("NOT (colour > 1)", "a b c"), ("rush > FALSE", ""),
    ("[odd name] = 'it''s'", "a"), ("raw = 0x01FF", "a"), ("COLOUR = 'red'", ""),
    ("colour IN ('green', 'blue')", "b"), ("colour NOT IN ('green')", "a c"), ("n IN (1, 1 + 1)", "a b"),
    ("colour LIKE 'r%'", "a c"), ("colour LIKE '_ree_'", "b"), ("colour NOT LIKE '%d'", "b"), ("colour LIKE 'r.d'", ""),
    ("colour LIKE '%'", "a b c"), ("code LIKE '50!%!_%' ESCAPE '!'", "b"), ("code LIKE '50%é'", "b"),
    ("n LIKE '1'", ""), ("n NOT LIKE '1'", ""),
    ("price IS NULL", "c d"), ("code IS NOT NULL", "b"), ("missing = missing", ""), ("NOT (missing = 1)", ""),
    ("missing = 1 OR n = 1", "a"), ("NOT (missing = 1 AND n = 1)", "b c"), ("n = 2 OR n = 1 AND rush", "a b"),
    ("NOT n = 1 AND n > 0", "b"),
    ("p.subject LIKE 'order.%'", "a b"), ("properties.message_id = 2", "b"), ("p.group_id = 'g1'", "a"),
    ("p.content_type = 'text/plain'", "a"), ("p.creation_time > 1500000", "b"), ("p.creation_time < UTC()", "a b"),
    ("p.user_id = 'guest'", "c"), ("p.to IS NULL", "a b c d"), ("h.priority > 4", "a"),
    ("header.priority = 4", "b c d"), ("a.n = 1", "a"), ("application_properties.n = 2", "b")])
def test_a_sql_filter(client, stream, expression, wanted):
    assert read(client, stream, {SQL: expression}) == wanted


@pytest.mark.parametrize("name, value", [
    (SQL, "n ="), (SQL, "n = 'open"), (SQL, "n == 1"), (SQL, "n BETWEEN 1 AND 2"), (SQL, "p.unknown = 1"),
    (SQL, "m.x = 1"), (SQL, "h.durable"), (SQL, "n LIKE 1"), (SQL, "upper = 1"), (SQL, "n = 1" + " OR n = 1" * 60),
    (SQL, f"colour = '{'x' * 5000}'"), (PROPERTIES, symbols({"unknown": "a"})), (PROPERTIES, {}),
    (APPLICATION, {"colour": "&x:red"}), (APPLICATION, {str(n): n for n in range(17)}),
    ("apache.org:selector-filter:string", "n = 1")], ids=lambda value: repr(value)[:30])
def test_an_invalid_filter_is_not_confirmed(client, stream, name, value):
    """RabbitMQ leaves it out of its answer, and Leveret refuses the link."""
    try:
        assert name not in client.receiver(stream, credit=0, filters={name: value}).filters
    except Ended as ended:
        assert str(ended).startswith("link ")


def test_a_filter_uses_credit_only_for_what_matches(broker, client):
    address = broker.queue("stream")
    sender = client.sender(address)
    receiver = client.receiver(address, credit=2, filters=FIRST | {SQL: "n % 200 = 199"})
    for number in range(600):
        sender.start(message(str(number), properties={"n": number}))
    receiver.expect("199 399")
    receiver.grant(1)
    receiver.expect("599")
