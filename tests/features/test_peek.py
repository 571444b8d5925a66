"""Peeking at a queue, and the routes for paused groups."""
import json
import signal
import socket

import pytest

from harness import HOST, eventually


def peek(site, **body):
    return site.api("POST", "queues/%2F/q/peek", body)


def test_peek_gives_the_rows_of_get_and_changes_nothing(site, kind):
    site.declare("q", kind)
    site.publish("q", "a b c d", headers={"own": 1})
    site.disrupt("q")
    rows = peek(site, count=10, encoding="auto")
    assert [row["payload"] for row in rows] == list("abcd")
    assert peek(site, offset=1, count=2) == rows[1:3]
    assert peek(site, offset=4) == peek(site, count=0) == []
    get = {"count": 10, "ackmode": "ack_requeue_false", "encoding": "auto"}
    assert len({row.pop("id") for row in rows}) == 4
    assert site.api("POST", "queues/%2F/q/get", get) == rows


@pytest.mark.parametrize("kind", ["classic", "quorum", "stream"])
def test_every_node_gives_the_same_rows(site, kind):
    site.declare("q", kind)
    site.publish("q", "a b c d", headers={"own": 1})
    for _ in site.nodes:
        rows = peek(site, offset=1, count=2)
        assert [(row["payload"], row["message_count"], row["properties"]["headers"]["own"]) for row in rows] == [
            ("b", 2, 1), ("c", 1, 1)]
        assert peek(site, offset=4) == peek(site, offset=99) == []
        site.nodes.append(site.nodes.pop(0))


def test_the_body_can_be_encoded_and_cut(broker):
    broker.declare("q", "quorum")
    broker.publish("q", "first second third")
    [row] = peek(broker, encoding="base64", truncate=3)
    assert (row["payload"], row["payload_bytes"], row["payload_encoding"]) == ("Zmly", 5, "base64")
    rows = json.loads(broker.ctl("peek", "q", "--offset", "1", "--count", "5", "--formatter", "json"))
    assert [row["payload"] for row in rows] == ["second", "third"]


def test_requests_are_checked(broker):
    broker.declare("q", "quorum", message_group_header="key")
    for body in {"offset": -1}, {"count": -1}, {"encoding": "hex"}, {"truncate": -1}:
        assert broker.http("POST", "queues/%2F/q/peek", body).status == 400
    assert broker.http("POST", "queues/%2F/q/resume", {}).status == 400
    broker.api("PUT", "users/u", {"password": "p", "tags": "management"})
    broker.api("PUT", "permissions/%2F/u", {"configure": ".*", "write": ".*", "read": "^$"})
    calls = ("POST", "peek", {}), ("POST", "resume", {"group": "g"}), ("GET", "paused-groups", None)
    for method, action, body in calls:
        assert broker.http(method, f"queues/%2F/q/{action}", body, "u:p").status == 401
        assert broker.http(method, f"queues/%2F/missing/{action}", body).status == 404


def test_paused_groups_are_listed_resumed_and_redriven(site):
    site.declare_with_dead_letters("q", "quorum", message_group_header="key", message_group_on_failure="pause")
    site.publish("q", "a1 a2", headers={"key": "a"})
    site.publish("q", "b1 b2", headers={"key": 7})
    reader = site.read("q")
    for delivery in reader.expect("a1 b1"):
        delivery.reject(requeue=False)
    site.await_dead_letters("q", 2)
    eventually(lambda: site.queue("q")["messages"] == 2)
    reader.close()
    site.disrupt("q")
    reader = site.read("q")
    eventually(lambda: site.queue("q")["paused_groups"] == 2)
    assert {row["group"] for row in site.api("GET", "queues/%2F/q/paused-groups")} == {"a", "7"}
    site.ctl("resume", "q", "not paused")
    site.api("POST", "queues/%2F/q/resume", {"group": 7})
    reader.expect("b2").ack()
    assert site.ctl("list_paused_groups", "q", "-s").split() == ["a", "1", "YQ=="]
    assert site.api("POST", "queues/%2F/dead/redrive", {"count": 1}) == {"moved": 1}
    reader.expect("a1").ack()
    reader.expect("a2")


def test_a_get_whose_client_has_hung_up_takes_no_message(broker):
    broker.declare("q", "quorum")
    broker.publish("q", "a b")
    body = '{"count": 2, "ackmode": "ack_requeue_false", "encoding": "auto"}'
    broker.node.process.send_signal(signal.SIGSTOP)
    with socket.create_connection((HOST, broker.node.http_port)) as link:
        link.sendall("POST /api/queues/%2F/q/get HTTP/1.1\r\nAuthorization: Basic Z3Vlc3Q6Z3Vlc3Q=\r\n"
                     f"Content-Length: {len(body)}\r\n\r\n{body}".encode())
        link.shutdown(socket.SHUT_WR)
        broker.node.process.send_signal(signal.SIGCONT)
        assert b"no message was taken" in link.recv(4096)
    broker.read("q").expect("a b")
