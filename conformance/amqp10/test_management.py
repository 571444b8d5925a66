"""Requests over the management link pair."""
import pytest

from amqp10 import RELEASED, Ended, Management, message, name_of
from harness import eventually


@pytest.fixture
def manage(client):
    return Management(client)


def test_a_queue_is_declared_described_and_deleted(broker, client, manage, any_kind):
    name = broker.name()
    path, arguments = f"/queues/{name}%20%2F", {"x-queue-type": any_kind, "x-max-length-bytes": 1_000_000}
    assert manage("GET", path)[0] == 404
    status, queue = manage("PUT", path, {"durable": True, "arguments": arguments})
    assert status == 201
    assert queue.pop("leader") in list(queue.pop("replicas"))
    assert queue == {"name": f"{name} /", "vhost": "/", "durable": True, "exclusive": False, "auto_delete": False,
                     "type": any_kind, "arguments": arguments, "message_count": 0, "consumer_count": 0}
    assert manage("PUT", path, {"durable": True, "arguments": arguments})[0] == 200
    assert manage("GET", path)[1]["type"] == any_kind
    assert manage("DELETE", path) == (200, {"message_count": 0})
    assert manage("GET", path)[0] == 404
    assert manage("DELETE", path) == (200, {"message_count": 0})


def test_counts_are_told_by_get_purge_and_delete(broker, client, manage, kind):
    queue = broker.queue(kind)
    sender = client.sender(queue)
    sender.publish("a b c")
    client.receiver(queue, credit=1).expect("a")
    _, described = manage("GET", queue)
    assert (described["message_count"], described["consumer_count"]) == (2, 1)
    assert described["leader"] != broker.node.name or len(broker.site.nodes) == 1
    assert manage("DELETE", f"{queue}/messages") == (200, {"message_count": 2})
    other = broker.queue(kind)
    client.sender(other).publish("a b")
    assert manage("DELETE", other) == (200, {"message_count": 2})


def test_an_exclusive_queue_belongs_to_its_connection(broker, manage):
    owner, path = broker.connect(), f"/queues/{broker.name()}"
    assert Management(owner)("PUT", path, {"exclusive": True, "durable": False})[1]["exclusive"]
    for method, end, body in ("PUT", "", {"exclusive": True, "durable": False}), ("DELETE", "", None), \
            ("DELETE", "/messages", None):
        status, text = manage(method, path + end, body)
        assert status == 400 and "exclusive access" in text
    owner.close()
    eventually(lambda: manage("GET", path)[0] == 404)


def test_an_auto_delete_queue_ends_with_its_last_receiver(broker, client, manage):
    path = f"/queues/{broker.name()}"
    manage("PUT", path, {"auto_delete": True})
    client.receiver(path).close()
    eventually(lambda: manage("GET", path)[0] == 404)


def test_an_exchange_is_declared_and_deleted(broker, client, manage):
    path, body = f"/exchanges/{broker.name()}", {"type": "topic", "durable": True, "arguments": {"note": "a"}}
    assert manage("PUT", path, body) == manage("PUT", path, body) == (204, None)
    assert manage("PUT", path, body | {"type": "fanout"})[0] == 409
    assert client.sender(path).send(message()).remote_state == RELEASED
    assert manage("DELETE", path) == manage("DELETE", path) == (204, None)
    with pytest.raises(Ended, match="link amqp:not-found"):
        client.sender(path)


@pytest.mark.parametrize("arguments", [{}, {"a": 1, "b": "two"}], ids=["plain", "arguments"])
def test_bindings_are_made_listed_and_removed(broker, client, manage, arguments):
    queue, source, middle = broker.queue(), broker.name(), broker.name()
    for name in source, middle:
        manage("PUT", f"/exchanges/{name}", {"type": "direct"})
    sender, receiver = client.sender(f"/exchanges/{source}/a%20b%3B"), client.receiver(queue)
    ends = [({"source": source, "destination_exchange": middle}, f"src={source}&dste={middle}"),
            ({"source": middle, "destination_queue": name_of(queue)}, f"src={middle}&dstq={name_of(queue)}")]
    details = {"binding_key": "a b;", "arguments": arguments}
    for binding, _ in ends:
        assert manage("POST", "/bindings", binding | details) == (204, None)
    sender.publish("a")
    receiver.expect("a")
    for binding, query in ends:
        status, (listed,) = manage("GET", f"/bindings?{query}&key=a+b%3B")
        location = listed.pop("location")
        assert (status, listed) == (200, binding | details)
        plain = f"/bindings/{query.replace('&', ';')};key=a%20b%3B;args="
        assert location.startswith(plain) and (location == plain) == (not arguments)
        assert manage("DELETE", location) == manage("DELETE", location) == (204, None)
        assert manage("GET", f"/bindings?{query}&key=a+b%3B") == (200, [])
    assert sender.send(message()).remote_state == RELEASED


def binding(source, queue):
    return {"source": source, "destination_queue": queue, "binding_key": "", "arguments": {}}


@pytest.mark.parametrize("method, path, body, status", [
    ("PUT", "/queues/{}", {"durable": False}, 409),
    ("PUT", "/queues/{}", {"arguments": {"x-max-length": 1}}, 409),
    ("PUT", "/queues/{}", {"arguments": {"x-queue-type": "quorum"}}, 409),
    ("PUT", "/queues/{}-new", {"arguments": {"x-max-length": "text"}}, 409),
    ("PUT", "/queues/{}-new", {"exclusive": True, "arguments": {"x-queue-type": "quorum"}}, 400),
    ("PUT", "/queues/{}-new", {"arguments": {"x-queue-type": "unknown"}}, 409),
    ("PUT", "/queues/{}-new", {"unknown": True}, 400),
    ("PUT", "/queues/amq.reserved", {}, 403),
    ("PUT", "/queues/", {}, 400),
    ("PUT", "/queues/a%0Ab", {}, 400),
    ("DELETE", "/queues/missing/messages", None, 404),
    ("PUT", "/exchanges/amq.reserved", {"type": "direct"}, 403),
    ("PUT", "/exchanges/", {"type": "direct"}, 403),
    ("PUT", "/exchanges/amq.direct", {"type": "direct"}, 204),
    ("PUT", "/exchanges/{}", {"type": "unknown"}, 400),
    ("DELETE", "/exchanges/amq.direct", None, 403),
    ("POST", "/bindings", binding("amq.direct", "missing"), 400),
    ("POST", "/bindings", binding("missing", "missing"), 400)])
def test_the_status_of_a_request(broker, manage, method, path, body, status):
    queue = broker.declare()
    answer = manage(method, path.format(queue), body)
    assert answer[0] == status, answer
    assert manage("GET", f"/queues/{queue}")[0] == 200


def test_a_stream_cannot_be_purged(broker, manage):
    assert manage("DELETE", f"{broker.queue('stream')}/messages")[0] == 400


def test_a_management_link_must_be_paired(client):
    with pytest.raises(Ended, match="amqp:invalid-field"):
        client.sender("/management", settled=True)


def test_a_request_needs_both_links(client):
    sender = client.sender("/management", settled=True, properties={"paired": True})
    sender.start(message(subject="GET", address="/queues/a", reply_to="$me", id="1"))
    with pytest.raises(Ended, match="amqp:precondition-failed"):
        sender.wait()
