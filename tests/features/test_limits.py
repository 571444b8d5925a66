"""Input past each limit of docs/reference/limits.md gets a clear refusal, and costs little memory and time."""
import struct

import pytest
from pika.spec import Basic, Channel, Connection, Queue, Tx
from proton import Described, ulong

from amqp10 import DATA, DECLARE, DISCHARGE, TRANSACTIONAL_STATE, VALUE, section
from amqp10_frames import Frames
from capped import capped
from streams import Native, pairs, sized, text
from wire import FRAME_MAX, Amqp, Refused, Web, await_hangup, dial, frame, header_frame, method_frame, publish_frames

MIB = 1 << 20


def assert_refused(attempt, code, words):
    with pytest.raises(Refused) as refusal:
        attempt()
    assert refusal.value.code == code and words in refusal.value.text, refusal.value


def assert_closes(node, data, code, words):
    client = Amqp(node)
    client.send(data)
    assert_refused(client.receive, code, words)


def nested(depth):
    table = b""
    for _ in range(depth):
        table = b"\1kF" + sized(table)
    return sized(table)


def test_frames_and_messages_are_refused_from_their_sizes_alone(tmp_path):
    with capped(tmp_path) as site:
        publish = method_frame(Basic.Publish())
        for size in (FRAME_MAX + 1, 2**32 - 1):
            assert_closes(site.node, struct.pack(">BHI", 1, 1, size), 501, "frame too large")
        for size in (16 * MIB + 1, 2**64 - 1):
            assert_closes(site.node, publish + header_frame(size), 406, "larger than configured max size 16777216")
        for key, size in ((2, 17 * MIB), (13, MIB + 1), (2, 2**32 - 1)):
            native = Native(site.node)
            native.socket.sendall(struct.pack(">IHH", size, key, 1))
            close = native.receive(22)
            assert close[4:6] == b"\0\x0E" and b"is over the limit" in close


def test_unfinished_messages_are_bounded_for_a_connection(tmp_path):
    with capped(tmp_path, mib=64) as site:
        client = Amqp(site.node)
        for channel in range(2, 19):
            client.call(Channel.Open(), channel)
            client.send(method_frame(Basic.Publish(), channel) + header_frame(16 * MIB, channel=channel))
        assert_refused(client.receive, 506, "too many large messages")


def test_nesting_is_bounded_in_tables_and_json(tmp_path):
    with capped(tmp_path) as site:
        client = Amqp(site.node)
        client.send(publish_frames("q", properties=b"\x20\0" + nested(31)))
        client.sync()
        for depth in (33, 18000):
            assert_closes(site.node, publish_frames("q", properties=b"\x20\0" + nested(depth)), 501, "nest")
            declare = frame(1, 1, struct.pack(">HHH", 50, 10, 0) + b"\1q\0" + nested(depth))
            assert_closes(site.node, declare, 501, "nest")
        web = Web(site.node)
        arguments = b'{"arguments":' + b'{"k":' * 40 + b"1" + b"}" * 41
        assert_refused(lambda: web.call("PUT", "queues/%2F/q", arguments), 400, "nested less deeply")
        assert_refused(lambda: web.call("POST", "definitions", b"[" * MIB), 400, "maximum parsing depth")
        assert_refused(lambda: web.call("POST", "definitions", b"/* " * MIB), 400, "not JSON")


def test_channels_and_connections_are_counted(tmp_path):
    with capped(tmp_path) as site:
        client = Amqp(site.node)
        client.send(b"".join(method_frame(Channel.Open(), channel) for channel in range(2, 2049)))
        for _ in range(2046):
            assert isinstance(client.receive(), Channel.OpenOk)
        assert_refused(client.receive, 530, "channel_max (2047)")
        web = Web(site.node)
        first = Amqp(site.node)
        for limit in ("vhost-limits/%2F/max-connections", "user-limits/guest/max-connections"):
            web.call("PUT", limit, {"value": 1})
            assert_refused(lambda: Amqp(site.node), 530, "connection limit (1) is reached")
            assert_refused(lambda: Native(site.node), 12, "command 21")
            web.call("DELETE", limit)
        first.sync()


def test_little_is_taken_before_login(tmp_path):
    with capped(tmp_path) as site:
        for port, start in ((site.node.port, b"AMQP\0\0\x09\1" + struct.pack(">BHI", 1, 0, 8193)),
                            (site.node.stream_port, struct.pack(">IHH", 32769, 17, 1))):
            stranger = dial(port)
            stranger.sendall(start)
            await_hangup(stranger)
        assert "frame too large" in site.log and "32769 bytes is over the limit of 32768" in site.log


def test_answers_do_not_pile_up_before_login(tmp_path):
    with capped(tmp_path, mib=16, seconds=8) as site:
        for port, start, request in (
                (site.node.stream_port, b"", sized(struct.pack(">HHI", 17, 1, 1) + pairs({}))),
                (site.node.port, b"AMQP\0\0\x09\1", method_frame(Connection.Close(200, "", 0, 0), 0))):
            stranger = dial(port)
            stranger.sendall(start)
            stranger.settimeout(0.5)
            with pytest.raises((TimeoutError, ConnectionError)):
                while True:
                    stranger.sendall(request * 10000)


def test_a_transaction_is_bounded(tmp_path):
    with capped(tmp_path, mib=1400, seconds=20) as site:
        site.declare("q", "classic")
        client = Amqp(site.node)
        client.call(Tx.Select())
        message = publish_frames("q", bytes(16 * MIB))
        for _ in range(65):
            client.send(message)
        assert_refused(client.receive, 406, "open transactions hold more than 1024 MiB")
        assert site.count("q") == 0


def test_an_amqp_1_0_transaction_holds_nothing_that_it_rejects_past_the_bound(tmp_path):
    with capped(tmp_path, "frame_max = 8388608", mib=1400, seconds=20) as site:
        site.declare("q", "classic")
        frames, body = Frames(site.node), section(DATA, bytes(8 * MIB - 1000))
        frames.attach_sender(0, None, target=Described(ulong(0x30), []))
        frames.attach_sender(1, "/queues/q")

        def send(handle, payload, **fields):
            frames.transfer(handle, frames.sent_count, payload, **fields)
            return frames.expect("disposition").state

        def publish(transaction, count):
            state = Described(ulong(TRANSACTIONAL_STATE), [transaction])
            return [send(1, body, state=state).descriptor == TRANSACTIONAL_STATE for _ in range(count)]

        small, large, last = (send(0, section(VALUE, Described(ulong(DECLARE), []))).value[0] for _ in range(3))
        assert all(publish(small, 4))
        assert publish(large, 130) == [True] * 124 + [False] * 6
        send(0, section(VALUE, Described(ulong(DISCHARGE), [small, True])))
        assert all(publish(last, 1))


def test_http_sizes_are_refused_in_json(tmp_path):
    with capped(tmp_path, "management.http.max_body_size = 1000", mib=16) as site:
        def put(body, path="queues/%2F/q", **headers):
            return lambda: Web(site.node).call("PUT", path, body, **headers)
        assert_refused(put(bytes(1001)), 413, "over the limit of 1000 bytes")
        assert_refused(put(bytes(20 * MIB)), 413, "over the limit of 1000 bytes")
        for waiting in ({}, {"Expect": "100-continue"}):
            assert_refused(put(b"", **waiting, **{"Content-Length": "9" * 12}), 413, "over the limit of 1000 bytes")
        chunked = put(b"3E9\r\n" + bytes(1001) + b"\r\n0\r\n\r\n", **{"Transfer-Encoding": "chunked"})
        assert_refused(chunked, 413, "over the limit of 1000 bytes")
        assert_refused(put({}, Cookie="c" * 65536), 400, "over the limit of 65536 bytes")
        assert_refused(put({}, path="q" * 65536), 400, "over the limit of 65536 bytes")
        put(b"{}" + b" " * 998)()


@pytest.mark.parametrize("action", ["publish", "route"])
def test_properties_over_http_fit_a_frame(tmp_path, action):
    headers = {"CC": ["a.b"] * 20000}
    body = {"routing_key": "k", "payload": "", "payload_encoding": "string", "headers": headers,
            "properties": {"headers": headers}}
    with capped(tmp_path) as site:
        assert_refused(lambda: Web(site.node).call("POST", f"exchanges/%2F/amq.topic/{action}", body), 400, "127 KiB")


def test_a_costly_pattern_matches_nothing(tmp_path):
    with capped(tmp_path, seconds=5) as site:
        web, name = Web(site.node), "a" * 254 + "!"
        web.call("PUT", "users/ann", {"password": "p", "tags": ""})
        web.call("PUT", "permissions/%2F/ann", {"configure": "^(a|aa)+$|!", "write": "", "read": ""})
        assert_refused(lambda: Amqp(site.node, "ann", "p").call(Queue.Declare(queue=name)), 403, "configure access")
        assert "too costly" in site.log
        for number in range(50):
            site.declare(name[:250] + str(number), "classic")
        # The second stays within PCRE2's limit at each place in a name, and there are 250 places.
        for pattern in ("(a|aa)%2B$", "(a|.){14}[^a-z0-9]"):
            assert web.call("GET", f"queues?page=1&use_regex=true&name={pattern}")["items"] == []
        web.call("PUT", "policies/%2F/p", {"pattern": "(a|aa)+$", "definition": {"max-length": 1}})
        assert not site.queue(name[:250] + "0").get("policy")


def test_topic_patterns_with_many_hashes_take_no_backtracking(tmp_path):
    with capped(tmp_path) as site:
        site.declare("q", "classic")
        for pattern in ("#." * 127 + "z", "#.a." * 63 + "z", "#.*." * 63 + "z", "#.#.*." * 42 + "z"):
            site.channel.queue_bind("q", "amq.topic", pattern)
        client = Amqp(site.node)
        client.send(publish_frames("a." * 127 + "a", exchange="amq.topic") * 100)
        client.send(publish_frames("a." * 127 + "z", exchange="amq.topic"))
        assert client.call(Queue.Declare(queue="q", passive=True)).message_count == 1


@pytest.mark.parametrize("frame_max", [8192, FRAME_MAX])
def test_headers_that_fit_no_frame_are_left_out_for_a_reader_of_a_stream(tmp_path, frame_max):
    def string(value):
        return b"\xB1" + sized(value.encode())

    def message(headers):
        entries = b"".join(string(key) + string(value) for key, value in headers.items())
        return sized(b"\0\x53\x74\xD1" + sized(struct.pack(">I", 2 * len(headers)) + entries) + b"\0\x53\x75\xA0\1b")

    with capped(tmp_path) as site:
        native = Native(site.node)
        native.call(13, text("s") + pairs({}))
        many = {f"k{number}": "v" for number in range(20000)}
        native.publish([message({"large": "x" * 200000, "small": "y"}), message(many), message({"small": "z"})])
        client = Amqp(site.node, frame_max=frame_max)
        client.call(Basic.Qos(prefetch_count=3))
        client.call(Basic.Consume(queue="s", arguments={"x-stream-offset": "first"}))
        frames = [client.receive() for _ in range(9)]
        first, second, third = (properties.headers for properties in frames[1::3])
        assert frames[2::3] == [b"b"] * 3
        assert first == {"small": "y", "x-stream-offset": 0, "x-headers-omitted": 1}
        assert second["x-stream-offset"] == 1 and second["x-headers-omitted"] + len(second) - 2 == len(many)
        assert third == {"small": "z", "x-stream-offset": 2}
        assert "without some headers" in site.log


def consume_frames(count, queue="q", arguments=lambda number: {}):
    return b"".join(method_frame(Basic.Consume(queue=queue, nowait=True, arguments=arguments(number)))
                    for number in range(count))


def test_consumers_are_bounded_for_a_connection_and_for_a_single_active_one(tmp_path):
    with capped(tmp_path, mib=256, seconds=10) as site:
        site.declare("q", "classic")
        site.declare("single", "quorum", single_active_consumer=True)
        client = Amqp(site.node)
        large = consume_frames(1, arguments=lambda _: {"k": "v" * (127 * 1024 - 7)})
        for _ in range(2):
            client.send(large * 1024)
            client.sync()
            client.call(Channel.Close(200, "", 0, 0))
            client.call(Channel.Open())
        client.send(large * 1025)
        assert_refused(client.receive, 406, "too many consumers")
        assert_closes(site.node, consume_frames(1, "single") * 4097, 406, "at most 4096")


def test_many_priorities_of_consumers_cost_little(tmp_path):
    with capped(tmp_path, mib=128, seconds=5) as site:
        site.declare("q", "classic")
        client = Amqp(site.node)
        client.send(consume_frames(60000, arguments=lambda number: {"x-priority": number}))
        client.sync()


def test_small_requests_cannot_grow_into_large_ones(tmp_path):
    with capped(tmp_path, mib=64) as site:
        empty_objects = b'{"arguments":[' + b"{}," * MIB + b"{}]}"
        assert_refused(lambda: Web(site.node).call("PUT", "queues/%2F/q", empty_objects), 400, "than 200000 values")
        native = Native(site.node)
        names = struct.pack(">I", 1000) + b"".join(text(f"s-{number}") for number in range(1000))
        repeats = struct.pack(">I", 16) + text("max-age") + text("1D") + (text("max-age") + text("D" * 30000)) * 15
        assert_refused(lambda: native.call(29, text("s") + names + names + repeats), 17, "command 29")
        native.call(13, text("s") + struct.pack(">I", 100000) + bytes(4) * 100000)
        assert "at most 4096 bytes" in site.log and site.log.count("streams have no argument") < 100
