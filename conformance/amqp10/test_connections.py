"""SASL, vhosts, idle timeouts, permissions and alarms."""
import contextlib
import select
import socket

import pytest
from proton import symbol

from amqp10 import ACCEPTED, Client, Ended, Management, message, name_of
from amqp10_frames import AMQP_HEADER, SASL_HEADER, Frames
from harness import HOST, eventually, running

UNAUTHORIZED = "amqp:unauthorized-access"
ELSEWHERE, SECOND_PORT = "192.0.2.1", 26291


def is_logged_in_as(broker, client, user):
    return client.sender(broker.queue()).send(message(user_id=user.encode())).remote_state == ACCEPTED


def test_the_open_describes_the_broker(client):
    assert set(client.connection.remote_offered_capabilities) == {"ANONYMOUS-RELAY", "LINK_PAIR_V1_0"}
    assert {"product", "version", "node", "cluster_name", "platform"} <= set(client.connection.remote_properties)
    assert client.transport.remote_channel_max == 63
    assert client.transport.remote_max_frame_size == 131072
    assert client.transport.remote_idle_timeout == 30
    client.close()


def test_sasl_is_compulsory(broker):
    frames = broker.connect(kind=Frames, logs_in=False)
    assert frames.exchange_headers(AMQP_HEADER) == SASL_HEADER
    frames.expect("hangup")


def test_a_wrong_password_is_refused(broker):
    with pytest.raises(Ended, match=UNAUTHORIZED):
        broker.connect("guest", "wrong")


def test_anonymous_is_guest(broker):
    assert is_logged_in_as(broker, broker.connect(mechanism="ANONYMOUS"), "guest")


def test_external_is_the_user_of_the_certificate(broker, tls):
    with pytest.raises(Ended, match=UNAUTHORIZED):
        broker.connect(mechanism="EXTERNAL", **tls)
    broker.api("PUT", "users/certified", {"password_hash": "", "tags": ""})
    broker.api("PUT", "permissions/%2F/certified", {"configure": "", "write": ".*", "read": ""})
    assert is_logged_in_as(broker, broker.connect(mechanism="EXTERNAL", **tls), "certified")


def test_external_needs_a_certificate(broker):
    frames = broker.connect(kind=Frames, logs_in=False)
    frames.exchange_headers(SASL_HEADER)
    assert set(frames.expect("mechanisms").names) == {"PLAIN", "ANONYMOUS"}
    frames.send("init", mechanism=symbol("EXTERNAL"), response=b"")
    answer = frames.receive()
    assert answer.kind == "hangup" or answer.code == 1


def test_the_hostname_picks_a_vhost(broker):
    vhost = broker.name()
    broker.api("PUT", f"vhosts/{vhost}")
    broker.api("PUT", f"permissions/{vhost}/guest", {"configure": ".*", "write": ".*", "read": ".*"})
    for hostname, wanted in (f"vhost:{vhost}", vhost), (vhost, "/"), ("vhost:/", "/"):
        _, queue = Management(broker.connect(hostname=hostname))("PUT", f"/queues/{broker.name()}", {})
        assert queue["vhost"] == wanted
    user = broker.user()
    with pytest.raises(Ended, match="connection|transport"):
        broker.connect(user, user, hostname=f"vhost:{vhost}")
    with pytest.raises(Ended, match="connection|transport"):
        broker.connect(hostname="vhost:missing")


def test_deleting_its_user_closes_a_connection(broker):
    user = broker.user()
    client = broker.connect(user, user)
    broker.api("DELETE", f"users/{user}")
    with pytest.raises(Ended, match="connection amqp:"):
        client.wait()


def test_the_broker_sends_empty_frames_to_a_client_with_an_idle_timeout(broker):
    frames = broker.connect(kind=Frames, idle_timeout=1000)
    assert frames.receive().kind == "empty"


# ---- Other settings ----

@pytest.fixture(scope="module")
def elsewhere():
    """An address that is not loopback, if this network namespace has been given it; see ../README.md."""
    with socket.socket() as probe, contextlib.suppress(OSError):
        probe.bind((ELSEWHERE, 0))
        return ELSEWHERE
    return HOST


@pytest.fixture(scope="module")
def strict(tmp_path_factory, elsewhere):
    """To tell a client from elsewhere, Leveret asks the proxy, and RabbitMQ looks at the listener's address."""
    with running(tmp_path_factory.mktemp("strict"), "anonymous_login_user = visitor", "anonymous_login_pass = secret",
                 "loopback_users.visitor = true", "loopback_users.guest = false", "heartbeat = 1",
                 "proxy_protocol = true", f"listeners.tcp.2 = {elsewhere}:{SECOND_PORT}",
                 "deprecated_features.permit.amqp_address_v1 = false", first=4) as site:
        site.api("PUT", "users/visitor", {"password": "secret", "tags": ""})
        site.api("PUT", "permissions/%2F/visitor", {"configure": ".*", "write": ".*", "read": ".*"})
        yield site


def proxied(site, *login, origin="127.0.0.1", **options):
    return Client(site.node, *login, preamble=f"PROXY TCP4 {origin} {origin} 1 2\r\n".encode(), **options)


def test_anonymous_logs_in_with_the_configured_user_and_password(strict):
    client = proxied(strict, mechanism="ANONYMOUS")
    assert client.sender(dynamic=True, capability="temporary-queue").send(
        message(user_id=b"visitor")).remote_state == ACCEPTED
    strict.api("PUT", "users/visitor", {"password": "changed", "tags": ""})
    with pytest.raises(Ended, match=UNAUTHORIZED):
        proxied(strict, mechanism="ANONYMOUS")
    strict.api("PUT", "users/visitor", {"password": "secret", "tags": ""})


@pytest.mark.parametrize("mechanism", ["ANONYMOUS", "PLAIN"])
def test_a_loopback_user_cannot_come_from_elsewhere(strict, elsewhere, mechanism):
    remote = {"origin": ELSEWHERE, "address": (elsewhere, SECOND_PORT)}
    proxied(strict, "guest", "guest", **remote).close()
    proxied(strict, "visitor", "secret", mechanism).close()
    with pytest.raises(Ended):
        proxied(strict, "visitor", "secret", mechanism, **remote)


def test_the_broker_closes_a_silent_connection_and_keeps_one_that_sends_empty_frames(strict):
    lively, silent = proxied(strict), proxied(strict)
    assert silent.transport.remote_idle_timeout == 0.5
    lively.wait(lambda: select.select([silent.socket], [], [], 0)[0])
    with pytest.raises(Ended, match="connection amqp:resource-limit-exceeded"):
        silent.wait()
    lively.close()


def test_addresses_of_version_1_can_be_forbidden(strict):
    with pytest.raises(Ended, match="link amqp:invalid-field"):
        proxied(strict).sender("/topic/key")


# ---- Permissions ----

def test_a_receiver_needs_read_on_its_queue(broker):
    allowed, other = broker.queue(), broker.queue()
    user = broker.user(read=f"^{name_of(allowed)}$")
    client = broker.connect(user, user)
    client.receiver(allowed)
    with pytest.raises(Ended, match=f"session {UNAUTHORIZED}: read access to queue '{name_of(other)}'"):
        client.receiver(other)
    client.receiver(allowed, session=client.begin())


def test_a_sender_needs_write_on_its_exchange(broker):
    user = broker.user(write="^amq.direct$")
    client = broker.connect(user, user)
    client.sender("/exchanges/amq.direct/key")
    for address, exchange in ("/exchanges/amq.fanout", "amq.fanout"), (broker.queue(), "amq.default"):
        with pytest.raises(Ended, match=f"session {UNAUTHORIZED}: write access to exchange '{exchange}'"):
            client.sender(address, session=client.begin())
        with pytest.raises(Ended, match=f"session {UNAUTHORIZED}: write access to exchange '{exchange}'"):
            client.sender(session=client.begin()).send(message(address=address))


def test_topic_permissions_apply_to_each_key(broker):
    user, queue = broker.user(write=".*"), broker.queue()
    broker.bind(queue, "amq.topic", f"{user}.#")
    broker.api("PUT", f"topic-permissions/%2F/{user}", {"exchange": "amq.topic", "write": "^{username}", "read": ""})
    sender = broker.connect(user, user).sender()
    sender.publish("a", address=f"/exchanges/amq.topic/{user}.a")
    with pytest.raises(Ended, match=f"session {UNAUTHORIZED}: write access to topic 'other'"):
        sender.send(message(address="/exchanges/amq.topic/other"))


@pytest.mark.parametrize("options", [{"address": "/queue/undeclared"},
                                     {"dynamic": True, "capability": "temporary-queue"}], ids=["v1", "dynamic"])
def test_a_link_that_declares_needs_configure(broker, options):
    user = broker.user(write=".*", read=".*")
    with pytest.raises(Ended, match=f"session {UNAUTHORIZED}: configure access to queue"):
        broker.connect(user, user).receiver(**options)


@pytest.mark.parametrize("method, path, body", [
    ("PUT", "/queues/{}", {}), ("DELETE", "/queues/{}", None), ("DELETE", "/queues/{}/messages", None),
    ("PUT", "/exchanges/{}", {"type": "direct"}), ("DELETE", "/exchanges/{}", None),
    ("DELETE", "/bindings/src=amq.direct;dstq={};key=;args=", None)])
def test_a_management_request_needs_its_permission(broker, method, path, body):
    user, queue = broker.user(), broker.declare()
    with pytest.raises(Ended, match=f"session {UNAUTHORIZED}"):
        Management(broker.connect(user, user))(method, path.format(queue), body)


def test_the_user_id_must_be_the_publishers(broker, client):
    with pytest.raises(Ended, match=f"link {UNAUTHORIZED}"):
        client.sender(broker.queue()).send(message(user_id=b"another"))


def test_an_internal_exchange_takes_no_sender(broker, client):
    name = broker.name()
    broker.api("PUT", f"exchanges/%2F/{name}", {"type": "fanout", "internal": True})
    with pytest.raises(Ended, match=f"link {UNAUTHORIZED}"):
        client.sender(f"/exchanges/{name}")


# ---- Alarms ----

def test_an_alarm_closes_the_session_windows_while_consumers_go_on(broker, client):
    queue, control = broker.queue(), broker.site.through(broker.node)
    sender, frames = client.sender(queue), broker.connect(kind=Frames)
    sender.publish("before")
    control.ctl("set_vm_memory_high_watermark", "absolute", "1")
    try:
        assert frames.expect("flow").incoming_window == 0
        assert frames.begin(1).incoming_window == 0
        receiver = client.receiver(queue)
        receiver.expect("before").settle()
        held = sender.start(message("during"))
        assert receiver.drain() == [] and not held.remote_state
    finally:
        control.ctl("set_vm_memory_high_watermark", "0.6")
    eventually(lambda: frames.expect("flow").incoming_window)
    assert sender.wait(lambda: held.remote_state) == ACCEPTED
