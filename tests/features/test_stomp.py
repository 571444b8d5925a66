"""What STOMP does in Leveret only, or with a configuration of its own. The rest is in conformance/stomp."""
import pathlib
import re
import signal
import socket
import ssl
import time

import pytest

from backends import Service, issue
from harness import HOST, eventually, running
from shared_site import SharedSite
from stomp_frames import STREAM, Refused, Stomp, WebSocket, encode, proxied
from tokens import Signer, issue_with_authority
from wire import await_hangup, dial

GUIDE = pathlib.Path(__file__).parents[2] / "docs/guide/stomp.md"
TLS_PORT = 26290
FRAME_SIZE_MAX = 300000


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with running(tmp_path_factory.mktemp("stomp"), f"stomp.max_frame_size = {FRAME_SIZE_MAX}",
                 "max_message_size = 200000", first=3, protocols=["stomp", "web_stomp"]) as site:
        yield SharedSite(site)


@pytest.fixture
def client(shared):
    yield shared.connect(kind=Stomp)
    shared.close()


def queue_names(site):
    return {row["name"] for row in site.api("GET", "queues")}


def test_the_example_of_the_guide_runs(shared, capsys):
    example = re.search(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1]
    exec(example.replace('"localhost", 61613', f"{HOST!r}, {shared.node.stomp_port}"), {})
    assert capsys.readouterr().out == "stored\nresize photo 1\n"


def test_malformed_input_ends_only_its_connection(shared, client):
    head = b"SEND\ndestination:/topic/t\n"
    for data, cause in [
        (head + b"colonless\n\n\0", "has no colon"), (head + b"k:\\t\n\n\0", "begins no escape sequence"),
        (head + b"k" * 256 + b":v\n\n\0", "at most 255 bytes"),
        (head + b"k:v\n" * 256 + b"\n\0", "at most 256 headers"),
        (head + b"k:" + b"v" * 65536, "headers exceed the limit of 65536"),
        (head + b"content-length:-1\n\n\0", "content-length must be a number"),
        (head + b"content-length:1\n\nab\0", "longer than its content-length"),
        (head + b"content-length:%d\n\n" % FRAME_SIZE_MAX, f"limit of {FRAME_SIZE_MAX}"),
        (head + b"\n" + b"x" * FRAME_SIZE_MAX, f"limit of {FRAME_SIZE_MAX}"),
        (head + b"\n" + b"x" * 200001 + b"\0", "larger than max_message_size"),
        (head + b"priority:256\n\n\0", "priority must be a number"),
        (head + b"type:" + b"t" * 256 + b"\n\n\0", "type may have at most 255"),
        (encode("SUBSCRIBE", destination="/topic/t", prefetch_count="many"), "prefetch-count must be a number"),
        (encode("SUBSCRIBE", destination="/topic/t", x_stream_offset="offset=x"), "needs a number"),
        (encode("SUBSCRIBE", destination="/topic/t", selector="a = 1"), "only a stream takes a selector"),
    ]:
        before, other = queue_names(shared.site), shared.connect(kind=Stomp)
        other.socket.sendall(data)
        with pytest.raises(Refused, match=cause):
            other.receive()
        other.await_hangup()
        assert queue_names(shared.site) <= before
    client.disconnect()


def test_a_frame_before_the_login_is_small(shared):
    with dial(shared.node.stomp_port) as connection:
        connection.sendall(b"CONNECT\n\n" + b"x" * 65536)
        assert b"limit of 65536" in await_hangup(connection)


def test_an_http_request_cannot_carry_frames(shared):
    body = b"\0" + encode("CONNECT") + encode("SEND", destination="/queue/posted", receipt="r")
    with dial(shared.node.stomp_port) as connection:
        connection.sendall(b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        answer = await_hangup(connection)
    assert answer.startswith(b"ERROR\n") and answer.count(b"\0") == 1


def test_open_transactions_are_bounded(client):
    client.socket.sendall(b"".join(encode("BEGIN", transaction=number) for number in range(1024)))
    with pytest.raises(Refused, match="at most 1024 may be open"):
        client.call("BEGIN", transaction="more")
    client.call("ABORT", transaction=0)
    client.call("BEGIN", transaction="more")


def test_a_refused_message_gets_an_error_in_place_of_its_receipt(shared, client, kind):
    source = "/amq/queue/" + shared.declare(kind, max_length=1, overflow="reject-publish")
    with pytest.raises(Refused, match="Message refused") as refusal:
        for number in range(5):
            client.write("SEND", destination=source, receipt=number)
            assert client.receipt() == str(number)
    assert refusal.value.headers["receipt-id"] == str(number) != "0"
    client.call("BEGIN", transaction="t")
    client.write("SEND", destination=source, transaction="t", receipt="sent")
    with pytest.raises(Refused, match="partial tx completion"):
        client.call("COMMIT", transaction="t")


def test_the_receipt_for_a_disconnect_comes_last(shared, client):
    source = "/amq/queue/" + shared.declare("quorum")
    client.socket.sendall(encode("SEND", destination=source, receipt="a") + encode("DISCONNECT", receipt="b"))
    assert (client.receipt(), client.receipt()) == ("a", "b")
    client.await_hangup()


def test_an_abort_requeues_the_messages_of_a_subscription_that_has_ended(shared, client):
    source = "/amq/queue/" + shared.declare()
    client.send(source, "a")
    client.call("BEGIN", transaction="t")
    client.settle(client.subscribe(source, ack="client").expect("a"), transaction="t")
    client.call("UNSUBSCRIBE", id="0")
    client.call("ABORT", transaction="t")
    client.subscribe(source).expect("a*")


def test_a_refused_subscription_leaves_no_queue(shared, client):
    for user in shared.user(".*", "", ".*"), shared.user(".*", ".*", "^amq"):
        with pytest.raises(Refused, match="access_refused"):
            shared.connect(user, user, kind=Stomp).subscribe("/topic/t", x_queue_name="left")
    assert "left" not in queue_names(shared.site)


def test_a_subscription_ends_with_its_permission(shared, client):
    user = shared.user(read=".*")
    reader = shared.connect(user, user, kind=Stomp).subscribe("/amq/queue/" + shared.declare())
    shared.api("PUT", f"permissions/%2F/{user}", {"configure": "", "write": "", "read": ""})
    with pytest.raises(Refused, match="access_refused"):
        reader.receive()


def test_a_publisher_cannot_replace_the_brokers_headers(shared, client):
    name = shared.declare()
    shared.site.publish(name, "a", headers={"subscription": "x", "ack": "x", "k": "a\0b\nreceipt-id:x"})
    client.write("SUBSCRIBE", destination=f"/amq/queue/{name}", id="0")
    while not client.input.endswith(b"a\0\n"):
        client.fill()
    assert client.input.count(b"subscription:") == 1 and b"ack:" not in client.input
    assert client.get().headers["k"] == "a?b\nreceipt-id:x"


def test_a_stream_takes_a_selector_and_a_group(shared, client):
    source = "/amq/queue/" + shared.declare("stream")
    for word in "abc":
        client.send(source, word, k=word)
    shared.connect(kind=Stomp).subscribe(source, selector="k <> 'b'", x_stream_offset="first", **STREAM).expect("a c")
    group = {"x_stream_group": "g", "x_stream_offset": "first", **STREAM}
    client.settle(client.subscribe(source, **group).expect("a b c")[1])
    client.disconnect()
    assert shared.connect(kind=Stomp).subscribe(source, **group).get().body == b"c"


@pytest.mark.parametrize("host", ["localhost", HOST, socket.gethostname()], ids=["localhost", "address", "name"])
def test_the_servers_name_means_the_default_vhost(shared, client, host):
    shared.connect(kind=Stomp, host=host).subscribe("/amq/queue/" + shared.declare())


def test_an_alarm_holds_publishers_and_not_consumers(shared, client):
    source = "/amq/queue/" + shared.declare()
    client.send(source, "a")
    shared.site.ctl("set_vm_memory_high_watermark", "0")
    try:
        eventually(lambda: shared.site.http("GET", "health/checks/alarms").status != 200)
        client.write("SEND", "b", destination=source, receipt="r")
        eventually(lambda: "blocked" in {row["state"] for row in shared.site.api("GET", "connections")})
        reader = shared.connect(kind=Stomp).subscribe(source, ack="client")
        reader.settle(reader.expect("a"))
        assert not reader.arrived
    finally:
        shared.site.ctl("set_vm_memory_high_watermark", "0.6")
    assert client.receipt() == "r"
    reader.expect("b")


def test_an_operator_sees_and_closes_a_connection(shared, client):
    user = shared.user(".*", ".*", ".*")
    other = shared.connect(user, user, kind=Stomp, over=WebSocket(shared.node.web_stomp_port)).subscribe("/topic/t")
    row, = (row for row in shared.site.api("GET", "connections") if row["user"] == user)
    assert row["protocol"] == "Web STOMP 1.2"
    shared.site.api("DELETE", f"connections/username/{user}")
    with pytest.raises(Refused, match="connection_forced"):
        other.receive()


def test_tls_certificates_and_the_proxy_protocol(start, tmp_path):
    server, (certificate, authority) = issue(tmp_path, "server"), issue_with_authority(tmp_path, "certified")
    site = start(f"stomp.listeners.ssl.1 = {HOST}:{TLS_PORT}", f"ssl_options.certfile = {server}",
                 f"ssl_options.keyfile = {tmp_path}/server.key", f"ssl_options.cacertfile = {authority}",
                 "ssl_options.verify = verify_peer", "ssl_cert_login_from = common_name", "stomp.ssl_cert_login = true",
                 "ssl_options.fail_if_no_peer_cert = false", "stomp.proxy_protocol = true", protocols=["stomp"])
    node = site.node
    site.api("PUT", "users/certified", {"password_hash": "", "tags": ""})
    site.api("PUT", "permissions/%2F/certified", {"configure": ".*", "write": ".*", "read": ".*"})
    context = ssl.create_default_context(cafile=server)

    def connect(address, login=None, passcode=None):
        return Stomp(node, login, passcode, over=context.wrap_socket(proxied(TLS_PORT, address), server_hostname=HOST))
    for login in (None, None), ("guest", None), ("guest", "guest"):
        connect("127.0.0.9", *login).disconnect()
        with pytest.raises(Refused, match="Bad CONNECT"):
            connect("192.0.2.1", *login)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))
    client = connect("192.0.2.1")
    client.send("/queue/q", "a", user_id="certified")
    assert [(row["user"], row["peer_host"], row["ssl"]) for row in site.api("GET", "connections")] == [
        ("certified", "192.0.2.1", True)]
    with dial(node.stomp_port) as direct:
        direct.sendall(encode("CONNECT", login="guest", passcode="guest"))
        assert await_hangup(direct) == b""


def test_the_defaults_can_be_configured(start):
    site = start("stomp.default_user = ann", "stomp.default_pass = secret", "stomp.default_vhost = v",
                 "stomp.default_topic_exchange = amq.direct", "stomp.implicit_connect = true",
                 "stomp.hide_server_info = true", "stomp.default_nack_requeue = false", protocols=["stomp"])
    site.api("PUT", "vhosts/v", {})
    site.api("PUT", "users/ann", {"password": "secret", "tags": ""})
    site.api("PUT", "permissions/v/ann", {"configure": ".*", "write": ".*", "read": ".*"})
    reader = Stomp(site.node, None, None).subscribe("/topic/k", ack="client")
    assert "server" not in reader.connected.headers
    implicit = Stomp(site.node, version=None)
    implicit.send("/exchange/amq.direct/k", "a", user_id="ann")
    reader.settle(reader.expect("a"), "NACK")
    implicit.send("/topic/k", "b")
    reader.expect("b")
    with pytest.raises(Refused, match="Illegal command"):
        Stomp(site.node, version=None).call("POST / HTTP/1.1")


def test_tokens_and_an_http_back_end(start, tmp_path):
    def decide(path, fields):
        is_wrong = fields.get("password", "secret") != "secret"
        return "deny" if is_wrong or "closed" in (fields.get("name"), fields.get("routing_key")) else "allow"
    signer = Signer("key", "ES256")
    with Service(decide) as service:
        node = start("auth_backends.1 = oauth2", "auth_backends.2 = http", "auth_oauth2.resource_server_id = rabbitmq",
                     signer.setting(tmp_path), *service.settings(), protocols=["stomp"]).node
        for login in ("", signer.token()), ("bob", "secret"):
            client = Stomp(node, *login).subscribe("/topic/open")
            client.send("/topic/open", "a b", reply_to="/temp-queue/t")
            client.send("/queue/q", "c")
            client.subscribe("/queue/q", "1").expect("a b c")
            client.disconnect()
        for command in "SEND", "SUBSCRIBE":
            for destination in "/topic/closed", "/queue/closed":
                with pytest.raises(Refused, match="access_refused"):
                    Stomp(node, "bob", "secret").call(command, destination=destination)
        for login in ("", signer.token(exp=int(time.time()) - 1000)), ("bob", "wrong"):
            with pytest.raises(Refused, match="Bad CONNECT"):
                Stomp(node, *login)


def test_receipts_wait_for_a_majority_and_survive_a_failover(start):
    site = start(count=3, protocols=["stomp"])
    shared = SharedSite(site)
    name = shared.declare("quorum")
    source, client = f"/amq/queue/{name}", shared.connect(kind=Stomp)
    flooded, flooder = "/amq/queue/" + shared.declare("quorum"), shared.connect(kind=Stomp)
    client.send(source, "first")
    reader = shared.connect(kind=Stomp).subscribe(source, ack="client", prefetch_count=1)
    reader.expect("first")
    leader = site.leader(name)
    follower, = set(site.nodes) - {leader, shared.node}
    for node in leader, follower:
        node.process.send_signal(signal.SIGSTOP)
    try:
        client.socket.sendall(b"".join(encode("SEND", str(n), destination=source, receipt=n) for n in range(100)))
        # This receipt needs no other node, so it overtakes those that do.
        client.call("BEGIN", transaction="t")
        # Receipts that wait behind an unconfirmed message are bounded, even if their own messages go nowhere.
        flooder.write("SEND", destination=flooded, receipt="held")
        flooder.socket.settimeout(0.3)
        with pytest.raises(TimeoutError):
            for _ in range(1000):
                flooder.write("SEND", destination="/topic/nowhere", receipt="r" * 60000)
        flooder.socket.close()
    finally:
        leader.stop(signal.SIGKILL)
        follower.process.send_signal(signal.SIGCONT)
    assert [client.receipt() for _ in range(100)] == [str(n) for n in range(100)]
    # The subscription carries on, and its delivery comes again.
    reader.expect("first*")
    shared.node.stop(signal.SIGKILL)
    leader.start()
    other = Stomp(follower).subscribe(source)
    assert [other.get().body.decode() for _ in range(101)] == ["first", *map(str, range(100))]
    shared.node.start()
