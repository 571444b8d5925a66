"""A bare message stays as it was published, and is converted only for other protocols."""
import contextlib
import datetime
import struct
import uuid

import pytest
from proton import Array, Data, Described, UNDESCRIBED, byte, char, int32, short, symbol, timestamp, ubyte
from proton import uint, ulong, ushort

from amqp10 import ACCEPTED, ANNOTATIONS, APPLICATION, DATA, DELIVERY_ANNOTATIONS, FIRST, FOOTER, HEADER, PROPERTIES
from amqp10 import REJECTED, SEQUENCE, VALUE, Received, decode, message, name_of, section, symbols
from streams import Native, sized

DURABLE = section(HEADER, [True])
UUID = uuid.UUID(int=0x1234)
ALL_PROPERTIES = [UUID, b"guest", "/queues/to", "subject", "reply", b"\0id", symbol("a/b"), symbol("gzip"),
                  timestamp(1 << 42), timestamp(1234567), "group", uint(3), "reply-group"]
BARE_MESSAGES = [
    section(DATA, b"plain"),
    section(DATA, b""),
    section(PROPERTIES, ALL_PROPERTIES) + section(APPLICATION, {"z": ubyte(1), "a": char("é"), "m": None, "u": UUID})
    + section(DATA, b"full") + section(FOOTER, symbols({"x-digest": b"\1\2"})),
    section(DATA, b"one") + section(DATA, b"") + section(DATA, bytes(range(256)) * 600),
    section(DATA, b"one") + section(DATA, b"two") + section(FOOTER, symbols({"x-a": 1})),
    section(VALUE, {"key": [1, Array(UNDESCRIBED, Data.INT, int32(1)), Described(symbol("own"), "type")]}),
    section(VALUE, None),
    section(VALUE, b"binary") + section(FOOTER, {}),
    section(SEQUENCE, [1, "two"]) + section(SEQUENCE, []),
    section(PROPERTIES, []) + section(APPLICATION, {}) + section(DATA, b"empty sections"),
    # These have wide encodings of small values, trailing nulls, and descriptors as a full ulong and as symbols.
    b"\0\x53\x73\xd0" + sized(struct.pack(">I", 3) + b"\xb1" + sized(b"id") + b"\x40\x40")
    + b"\0\x53\x74\xd1" + sized(struct.pack(">I", 2) + b"\xb1" + sized(b"n") + b"\x70\0\0\0\0")
    + b"\0\x53\x75\xb0" + sized(b"wide"),
    b"\0\x53\x75\xa0\4wide",
    b"\0\x53\x75\xb0" + sized(b"wide"),
    b"\0\x80" + struct.pack(">Q", DATA) + b"\xa0\4long",
    b"\0\xa3\x14amqp:properties:list\xc0\4\1\xa1\1a" + b"\0\xa3\x10amqp:data:binary\xa0\5named",
]


def receive(client, queue, kind):
    return client.receiver(queue, filters=FIRST if kind == "stream" else {})


def publish_all(client, queue):
    sender = client.sender(queue)
    for bare in BARE_MESSAGES:
        assert sender.send(DURABLE + bare).remote_state == ACCEPTED


def expect_all(client, queue, kind):
    taken = receive(client, queue, kind).take(len(BARE_MESSAGES))
    assert [delivery.bare for delivery in taken] == BARE_MESSAGES
    return taken


def test_bare_messages_arrive_byte_for_byte(broker, client, any_kind):
    queue = broker.queue(any_kind)
    publish_all(client, queue)
    expect_all(client, queue, any_kind)


def test_dead_letters_arrive_byte_for_byte(broker, client, kind, any_kind):
    queue, dead = broker.queue_with_dead_letters(kind, any_kind)
    publish_all(client, queue)
    for delivery in expect_all(client, queue, kind):
        delivery.settle(REJECTED)
    assert expect_all(client, dead, any_kind)[0].annotations["x-first-death-queue"] == name_of(queue)


def test_bare_messages_and_their_history_outlast_a_restart(broker, client):
    queues = {kind: broker.queue(kind) for kind in ("classic", "quorum", "stream")}
    for queue in queues.values():
        publish_all(client, queue)
    source, dead = broker.queue_with_dead_letters("quorum", "quorum")
    client.sender(source).publish("a", annotations={"x-opt-own": symbol("kept")})
    client.receiver(source).expect("a").settle(REJECTED)
    before = client.receiver(dead).expect("a")
    client.close()
    broker.site.restart()
    client = broker.connect()
    for kind, queue in queues.items():
        expect_all(client, queue, kind)
    after = client.receiver(dead).expect("a")
    for key in "x-opt-own", "x-opt-deaths":
        assert repr(after.annotations[key]) == repr(before.annotations[key])


def test_the_header_and_the_annotations_are_kept_but_not_delivery_annotations(broker, client, any_kind):
    queue = broker.queue(any_kind)
    annotations = symbols({"x-opt-a": ulong(1), "x-list": [symbol("s")], "x-exchange": "forged"})
    client.sender(queue).send(section(HEADER, [True, ubyte(7), uint(600_000)]) + section(
        DELIVERY_ANNOTATIONS, symbols({"x-hop": 1})) + section(ANNOTATIONS, annotations) + section(DATA, b"a"))
    got = receive(client, queue, any_kind).get().message
    assert (got.durable, got.priority, got.ttl, got.instructions) == (True, 7, 600, None)
    assert got.annotations == annotations | {"x-exchange": "", "x-routing-key": name_of(queue)} | (
        {"x-stream-offset": 0} if any_kind == "stream" else {})


@pytest.mark.parametrize("header, mode", [(b"", None), (section(HEADER, []), None), (DURABLE, 2)],
                         ids=["absent", "empty", "durable"])
def test_durability_is_the_headers(broker, client, header, mode):
    queue = broker.queue()
    sender = client.sender(queue)
    for _ in range(2):
        sender.send(header + section(DATA, b"a"))
    assert client.receiver(queue, credit=1).get().message.durable == (mode == 2)
    assert get_091(broker, queue)[0].delivery_mode == mode


@pytest.mark.parametrize("name", ["CC", "BCC", "x-death"])
def test_an_application_property_has_no_meaning_to_the_broker(broker, client, any_kind, name):
    queue, dead = broker.queue_with_dead_letters("quorum", any_kind)
    bare = section(APPLICATION, {name: "ann@example.test"}) + section(DATA, b"a")
    assert client.sender(queue).send(bare).remote_state == ACCEPTED
    client.receiver(queue).get().settle(REJECTED)
    assert receive(client, dead, any_kind).get().bare == bare


# ---- AMQP 0-9-1 ----

def get_091(broker, queue, kind="classic"):
    """Returns the properties and the body."""
    channel = broker.site.through(broker.node).connect()
    with contextlib.closing(channel.connection):
        channel.basic_qos(prefetch_count=1)
        arguments = {"x-stream-offset": "first"} if kind == "stream" else {}
        return next(channel.consume(name_of(queue), arguments=arguments))[1:]


def convert(broker, client, encoded, kind="classic"):
    queue = broker.queue(kind)
    assert client.sender(queue).send(encoded).remote_state == ACCEPTED
    return get_091(broker, queue, kind)


def test_a_message_is_converted_to_amqp_091(broker, client, any_kind):
    simple = {"text": "é", "long": 1, "int": int32(-2), "short": short(3), "byte": byte(4), "ubyte": ubyte(5),
              "ushort": ushort(6), "uint": uint(7), "ulong": ulong(8), "flag": True, "null": None,
              "symbol": symbol("s"), "binary": b"\xff"}
    properties, body = convert(broker, client, message(
        "body", priority=3, ttl=600, id="id", user_id=b"guest", address="/queues/to", subject="subject",
        reply_to="/queues/a%20b", correlation_id="correlation", content_type="a/b", content_encoding="gzip",
        creation_time=1234.567, group_id="group", properties=simple | {"time": timestamp(5500)},
        annotations={"x-list": [1, "a"], "x-map": symbols({"k": 1}), "x-basic-type": "type"}), any_kind)
    headers = properties.headers
    assert headers.pop("x-stream-offset", 0) == 0
    assert headers.pop("time").replace(tzinfo=None) == datetime.datetime(1970, 1, 1, 0, 0, 5)
    assert (body, vars(properties)) == (b"body", {
        "delivery_mode": 2, "priority": 3, "expiration": "600000", "message_id": "id", "user_id": "guest",
        "reply_to": "a b", "correlation_id": "correlation", "content_type": "a/b", "content_encoding": "gzip",
        "timestamp": 1234, "app_id": "group", "type": "type", "cluster_id": None,
        "headers": simple | {"x-list": [1, "a"], "x-map": {"k": 1}}})


@pytest.mark.parametrize("given, field, header", [
    (UUID, UUID.urn, None), (ulong(7), "7", None), (b"\xff", None, b"\xff"), ("x" * 256, None, "x" * 256)],
    ids=["uuid", "ulong", "binary", "long"])
def test_ids_become_text_or_headers(broker, client, given, field, header):
    properties, _ = convert(broker, client, section(PROPERTIES, [given, *[None] * 4, given]) + section(DATA, b""))
    headers = properties.headers or {}
    assert (properties.message_id, properties.correlation_id) == (field, field)
    assert (headers.get("x-message-id"), headers.get("x-correlation-id")) == (header, header)


def test_data_sections_are_joined(broker, client, any_kind):
    properties, body = convert(broker, client, BARE_MESSAGES[4], any_kind)
    assert (properties.type, body) == (None, b"onetwo")


@pytest.mark.parametrize("encoded", [section(VALUE, "text"), section(SEQUENCE, [True]) + section(SEQUENCE, [False])],
                         ids=["value", "sequence"])
def test_another_body_stays_encoded_and_comes_back(broker, client, encoded):
    properties, body = convert(broker, client, encoded)
    assert properties.type == "amqp-1.0" and decode(body)[0] == decode(encoded)[0]
    queue = broker.queue()
    broker.site.channel.basic_publish("", name_of(queue), body, properties)
    assert decode(client.receiver(queue).get().bare)[0] == decode(encoded)[0]


def test_a_message_is_converted_from_amqp_091(broker, client, any_kind):
    queue = broker.queue(any_kind)
    broker.bind(queue, "amq.direct", name_of(queue))
    simple = {"text": "é", "number": 1, "large": 1 << 40, "flag": False, "null": None, "binary": b"\xff"}
    broker.site.publish(
        name_of(queue), "body", "amq.direct", priority=3, expiration="600000", message_id=UUID.urn, user_id="guest",
        reply_to="a b", correlation_id="correlation", content_type="a/b", content_encoding="gzip", timestamp=1234,
        app_id="app", type="type", cluster_id="dropped",
        headers=simple | {"time": datetime.datetime(1970, 1, 1, 0, 0, 5), "list": [1], "table": {"k": 1},
                          "x-list": [1, "a"], "x-table": {"k": 1}, "CC": ["other"]})
    got = receive(client, queue, any_kind).get().message
    assert (got.durable, got.priority, got.ttl, got.first_acquirer, got.body) == (True, 3, 600, True, b"body")
    assert (got.id, got.user_id, got.reply_to, got.correlation_id) == (UUID, b"guest", "/queues/a%20b", "correlation")
    assert (got.content_type, got.content_encoding, got.creation_time, got.group_id) == ("a/b", "gzip", 1234, "app")
    assert got.properties == simple | {"time": 5000}
    assert got.annotations.pop("x-stream-offset", 0) == 0
    assert got.annotations == {"x-exchange": "amq.direct", "x-routing-key": name_of(queue), "x-basic-type": "type",
                               "x-list": [1, "a"], "x-table": {"k": 1}, "x-cc": ["other"]}


def test_a_history_of_deaths_is_converted_both_ways(broker, client, kind):
    queue, dead = broker.queue_with_dead_letters(kind, message_ttl=0)
    broker.site.publish(name_of(queue), "old")
    death, = client.receiver(dead, credit=1).expect("old").annotations["x-opt-deaths"]
    assert (death["queue"], death["reason"], death["count"]) == (name_of(queue), "expired", 1)
    client.sender(queue).publish("new")
    death, = get_091(broker, dead)[0].headers["x-death"]
    assert (death["queue"], death["reason"], death["count"]) == (name_of(queue), "expired", 1)


def test_a_headers_exchange_matches_application_properties(broker, client):
    queue = broker.queue()
    broker.site.channel.queue_bind(name_of(queue), "amq.match", arguments={"queue": queue, "n": 1})
    broker.await_topology()
    sender = client.sender("/exchanges/amq.match")
    assert sender.send(message(properties={"queue": queue, "n": 2})).remote_state != ACCEPTED
    sender.publish("a", properties={"queue": queue, "n": ubyte(1)})
    client.receiver(queue).expect("a")


# ---- The stream protocol ----

@pytest.fixture
def native(broker):
    """It works on the stream `s`."""
    broker.declare("stream", "s")
    with contextlib.closing(Native(broker.site.nodes[0])) as connection:
        yield connection
    broker.site.channel.queue_delete("s")


def test_a_native_reader_gets_the_bare_message(client, native):
    publish_all(client, "/queues/s")
    native.subscribe(100)
    for bare in BARE_MESSAGES:
        _, data = native.chunk()
        entry = Received(None, None, data[4:])
        assert entry.bare == bare
    assert entry.message.durable and entry.annotations == {"x-exchange": "", "x-routing-key": "s"}


def test_a_native_publishers_message_arrives_byte_for_byte(client, native):
    native.publish([sized(bare) for bare in BARE_MESSAGES])
    first = expect_all(client, "/queues/s", "stream")[0]
    assert first.annotations == {"x-stream-offset": 0, "x-exchange": "", "x-routing-key": "s"}
