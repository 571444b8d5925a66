"""Logins, versions, heartbeats, the syntax of frames, errors and permissions."""
import queue

import pytest
import stomp

from harness import HOST, PATIENCE, eventually
from stomp_frames import Refused, encode


@pytest.mark.parametrize("offered, chosen", [(None, "1.0"), ("1.0,1.1", "1.1"), ("1.2,1.0,9.9", "1.2")])
def test_the_highest_common_version_is_chosen(broker, offered, chosen):
    client = broker.connect(version=None)
    client.write("STOMP", accept_version=offered, heart_beat="2500,300")
    headers = client.receive().headers
    assert (headers["version"], headers["heart-beat"]) == (chosen, "1000,2000")
    assert headers["server"].startswith("RabbitMQ/") and headers["session"].startswith("session-")


@pytest.mark.parametrize("headers, message", [
    ({"version": "2.0"}, "Version mismatch"), ({"passcode": "wrong"}, "Bad CONNECT"),
    ({"host": "missing"}, "Bad CONNECT"), ({"login": "nobody", "passcode": None}, "Bad CONNECT")])
def test_a_connect_is_refused(broker, headers, message):
    with pytest.raises(Refused, match=message):
        broker.connect(**headers)


@pytest.mark.parametrize("login", [None, "guest"])
def test_the_default_user_needs_no_passcode(broker, login):
    broker.connect(login, None).send(broker.queue(), "a", user_id="guest")


def test_a_command_before_the_login_is_refused(broker):
    client = broker.connect(version=None)
    with pytest.raises(Refused, match="Illegal command"):
        client.send("/topic/t", "a")
    client.write("CONNECT")
    assert client.receive().command == "CONNECTED"


def test_the_host_is_the_vhost(broker):
    name = broker.name()
    broker.api("PUT", f"vhosts/{name}", {})
    broker.api("PUT", f"permissions/{name}/guest", {"configure": ".*", "write": ".*", "read": ".*"})
    broker.connect(host=name).send(f"/queue/{name}", "a")
    assert broker.row(name) is None
    broker.connect(host=name).subscribe(f"/amq/queue/{name}").expect("a")


def test_heartbeats_are_sent_and_a_silent_client_is_dropped(broker):
    if len(broker.site.nodes) > 1:
        pytest.skip("it takes seconds, and involves no other node")
    beating, silent = broker.connect(heart_beat="1000,0"), broker.connect(heart_beat="1000,1000")
    count = 0
    while beat := silent.socket.recv(100):
        assert not beat.strip(b"\n")
        beating.socket.sendall(b"\n")
        count += 1
    assert count
    beating.disconnect()


def test_frames_may_have_crlf_blank_lines_repeated_headers_and_any_pieces(broker, client):
    source = broker.queue()
    for byte in f"\r\n\nSEND\r\ndestination:{source}\r\nk:1\r\nk:2\r\nempty:\r\n\r\na\0\n".encode():
        client.socket.sendall(bytes([byte]))
    client.socket.sendall(encode("SEND", "b", destination=source) + encode("SEND", destination=source))
    first, second = client.subscribe(source).expect("a b")
    assert (first.headers["k"], first.headers["empty"], client.get().body) == ("1", "", b"")


def test_headers_are_escaped_and_bodies_are_any_bytes(broker, client):
    source, body, odd = broker.queue(), bytes(range(256)) * 2000, {"a:b\\c": " d\ne\r:é "}
    client.call("SEND", body, destination=source, content_length=len(body), **odd)
    message = client.subscribe(source).get()
    assert message.body == body and message.headers.items() >= odd.items()


def test_version_1_0_trims_values_and_needs_no_id(broker):
    source, client = broker.queue(), broker.connect(version="1.0")
    client.send(" " + source, "a", k="  v")
    headers = client.subscribe(source, id=None).expect("a").headers
    assert headers["k"] == "v" and "subscription" not in headers
    client.call("UNSUBSCRIBE", destination=source)


def test_a_connection_survives_these_errors(client):
    for command, headers, message in [
        ("DANCE", {}, "Bad command"), ("SEND", {}, "Missing destination"), ("SUBSCRIBE", {}, "Missing destination"),
        ("SEND", {"destination": "/other/x"}, "Unknown destination"),
        ("SEND", {"destination": "/queue/"}, "Invalid destination"),
        ("SEND", {"destination": "/queue/a/b"}, "Invalid destination"),
        ("SEND", {"destination": "/exchange//k"}, "Invalid destination"),
        ("SEND", {"destination": "/temp-queue/t"}, "Invalid destination"),
        ("SUBSCRIBE", {"destination": "/temp-queue/t"}, "Invalid destination"),
        ("SEND", {"destination": "/topic/t", "message_id": "m"}, "Invalid header"),
        ("SEND", {"destination": "/topic/t", "transaction": "t"}, "Bad transaction"),
        ("SUBSCRIBE", {"destination": "/topic/t", "durable": True}, "Missing Header"),
        ("UNSUBSCRIBE", {}, "Missing destination or id"), ("UNSUBSCRIBE", {"id": "9"}, "No subscription found"),
        ("ACK", {}, "Missing header"), ("NACK", {"id": "x"}, "Invalid header"),
        ("BEGIN", {}, "Missing transaction"), ("COMMIT", {"transaction": "t"}, "Bad transaction"),
        ("ABORT", {"transaction": "t"}, "Bad transaction"),
    ]:
        with pytest.raises(Refused, match=f"^{message}:"):
            client.call(command, **headers)
    client.disconnect()


@pytest.mark.parametrize("command, headers, message", [
    ("SEND", {"destination": "/exchange/missing/k"}, "not_found"),
    ("SUBSCRIBE", {"destination": "/exchange/missing/k", "id": "1"}, "not_found"),
    ("SUBSCRIBE", {"destination": "/amq/queue/missing", "id": "1"}, "not_found"),
    ("SUBSCRIBE", {"destination": "/topic/other", "id": "0"}, "Duplicated subscription identifier"),
    ("SEND", {"destination": "/topic/t", "user_id": "other"}, "precondition_failed"),
    ("SEND", {"destination": "/topic/t", "expiration": "soon"}, "precondition_failed")])
def test_these_errors_end_the_connection(broker, client, command, headers, message):
    client.subscribe("/topic/ended")
    with pytest.raises(Refused, match=f"^{message}:"):
        client.call(command, **headers)
    if broker.is_rabbitmq and command == "SUBSCRIBE":
        client.receipt()
    client.await_hangup()


def test_permissions_apply(broker):
    name = broker.declare()
    user = broker.user()
    for command, destination in [("SEND", f"/queue/{name}"), ("SEND", f"/amq/queue/{name}"), ("SEND", "/topic/t"),
                                 ("SUBSCRIBE", f"/amq/queue/{name}"), ("SUBSCRIBE", "/topic/t")]:
        with pytest.raises(Refused, match="access_refused"):
            broker.connect(user, user).call(command, destination=destination, id="0")


def test_topic_permissions_apply(broker):
    user = broker.user(".*", ".*", ".*")
    broker.api("PUT", f"topic-permissions/%2F/{user}",
               {"exchange": "amq.topic", "write": "^{username}", "read": "^{username}"})
    client = broker.connect(user, user).subscribe(f"/topic/{user}.*")
    client.send(f"/topic/{user}.x", "a")
    client.expect("a")
    for command in "SEND", "SUBSCRIBE":
        for destination in "/topic/other", "/exchange/amq.topic/other":
            with pytest.raises(Refused, match="access_refused"):
                broker.connect(user, user).call(command, destination=destination, id="0")


def test_what_is_sent_just_before_a_hangup_arrives(broker, client):
    name = broker.name()
    client.socket.sendall(encode("SEND", "a", destination=name) + encode("SEND", "b", destination=name)
                          + encode("DISCONNECT"))
    client.await_hangup()
    eventually(lambda: broker.row(name))
    broker.connect().subscribe(name).expect("a b")


@pytest.mark.parametrize("version", [stomp.Connection10, stomp.Connection11, stomp.Connection12])
def test_stomp_py(broker, version):
    class Listener(stomp.ConnectionListener):
        on_message = (arrived := queue.Queue()).put
    source = broker.queue("quorum")
    connection = version([(HOST, broker.node.stomp_port)], **({} if version is stomp.Connection10 else {"vhost": "/"}))
    connection.set_listener("", Listener())
    connection.connect("guest", "guest", wait=True)
    connection.subscribe(source, id="0", ack="client")
    transaction = connection.begin()
    connection.send(source, "é", transaction=transaction, headers={"k": "v"})
    connection.commit(transaction)
    message = Listener.arrived.get(timeout=PATIENCE)
    assert (message.body, message.headers["k"]) == ("é", "v")
    connection.ack(message.headers["message-id"], *["0"] * (version is stomp.Connection11))
    connection.disconnect(receipt="end")
    other = broker.connect().subscribe(source)
    other.send(source, "marker")
    other.expect("marker")
