"""Shovels, between two brokers and within one."""
import contextlib
import signal
import socket
import struct
import subprocess

import pytest

from bridging import Relay, await_row, numbers, shovel, take_without_repeats, uri
from harness import HOST, Site, eventually


def test_it_moves_messages_both_ways_with_their_properties_and_shows_no_password(broker, remote):
    remote.ctl("add_user", "mover", "s3cr:et")
    remote.ctl("set_permissions", "mover", ".*", ".*", ".*")
    there = [uri(remote, port=1), uri(remote, "mover:s3cr%3Aet") + "?heartbeat=5&password=s3cr"]
    broker.declare("out", "quorum")
    broker.publish("out", "a b c", headers={"key": 7}, correlation_id="id")
    shovel(broker, "push", src_queue="out", dest_uri=there, dest_queue="far", dest_add_forward_headers=True)
    shovel(broker, "pull", src_uri=there, src_queue="far", dest_queue="in", dest_add_forward_headers=True,
           dest_queue_args={"x-queue-type": "quorum"}, dest_publish_properties={"app_id": "app", "priority": 3})
    eventually(lambda: broker.http("GET", "queues/%2F/in").status == 200)
    last = broker.read("in").expect("a b c")[-1]
    assert (last.properties.correlation_id, last.properties.app_id, last.properties.priority) == ("id", "app", 3)
    assert [hop["shovel-name"] for hop in last.headers["x-shovelled"]] == ["pull", "push"] and last.headers["key"] == 7
    eventually(lambda: [row["forwarded"] for row in broker.api("GET", "shovels")] == [3, 3])
    assert broker.queue("in")["type"] == "quorum" and broker.metric("rabbitmq_shovel_dynamic") == 2
    assert "s3cr" not in broker.log + broker.ctl("shovel_status", "src_uri", "dest_uri") + str(last.headers)


@pytest.mark.parametrize("keys, cause", [
    ({}, "'src-queue' or 'src-exchange'"),
    ({"src_queue": "a", "src_exchange": "b"}, "either"),
    ({"src_queue": "a", "src_protocol": "amqp10"}, "amqp10"),
    ({"src_queue": "a", "prefetch": 1}, "'prefetch' is not a known key"),
    ({"src_queue": "a", "dest_uri": "amqp://user:s3/cr@host"}, "percent-encoded"),
    ({"src_queue": "a", "dest_uri": "http://host"}, "another protocol"),
    ({"src_queue": "a", "src_delete_after": 3, "ack_mode": "no-ack"}, "no-ack"),
    ({"src_queue": "a", "dest_publish_properties": {"colour": "red"}}, "colour"),
])
def test_a_wrong_definition_is_refused_by_name(broker, keys, cause):
    answer = shovel(broker, **keys)
    assert answer.status == 400 and cause in answer.json["reason"] and "s3" not in answer.json["reason"]


def test_a_local_side_has_the_rights_of_whoever_defined_it(broker):
    broker.api("PUT", "users/ann", {"password": "p", "tags": "policymaker"})
    broker.ctl("set_permissions", "ann", "^ann", ".*", "^ann")
    broker.ctl("add_vhost", "other")
    broker.declare("private", "quorum")
    broker.publish("private", "secret")
    assert "may not connect" in shovel(broker, login="ann:p", src_uri="amqp:///other", src_queue="q").json["reason"]
    shovel(broker, login="ann:p", src_queue="private", dest_queue="ann-copy")
    assert "ACCESS_REFUSED" in await_row(broker, "shovels", state="terminated")["reason"]
    broker.ctl("restart_shovel", "s")
    broker.ctl("delete_user", "ann")
    eventually(lambda: "has been deleted" in await_row(broker, "shovels").get("reason", ""))
    assert broker.count("private") == 1


@pytest.mark.parametrize("after, moved", [(0, 0), (7, 7), ("queue-length", 20)])
def test_it_deletes_itself_after_a_count_and_touches_no_later_message(broker, kind, after, moved):
    for queue in ("from", "to"):
        broker.declare(queue, kind)
    broker.publish("from", numbers(0, 20))
    shovel(broker, src_queue="from", dest_queue="to", src_delete_after=after, src_prefetch_count=3)
    eventually(lambda: broker.api("GET", "parameters/shovel") == [])
    assert (broker.count("to"), broker.count("from")) == (moved, 20 - moved)
    assert not any(delivery.redelivered for delivery in broker.read("from").take(20 - moved))


def test_a_full_destination_costs_no_message_no_order_and_no_delivery_count(broker, remote):
    broker.declare("from", "quorum", delivery_limit=0)
    remote.declare("to", "classic", max_length=3, overflow="reject-publish")
    broker.publish("from", numbers(0, 12))
    shovel(broker, src_queue="from", dest_uri=uri(remote), dest_queue="to")
    assert "refuses" in await_row(broker, "shovels", state="blocked")["reason"]
    remote.disrupt("to")
    assert take_without_repeats(remote.read("to"), 12) == numbers(0, 12)


def test_a_destination_without_a_majority_shows_as_blocked(cluster, remote):
    cluster.declare("to", "quorum")
    shovel(remote, src_queue="from", dest_uri=uri(cluster), dest_queue="to")
    await_row(remote, "shovels", state="running")
    for node in cluster.nodes[1:]:
        node.stop(signal.SIGKILL)
    remote.publish("from", "a")
    await_row(remote, "shovels", state="blocked", reason="the destination does not confirm messages")
    for node in cluster.nodes[1:]:
        node.start()
    await_row(remote, "shovels", state="running", forwarded=1)


def test_an_unroutable_message_waits_while_others_go_on(broker):
    for queue in ("from", "known", "late"):
        broker.declare(queue, "quorum")
    for key in ("known", "late"):
        broker.channel.queue_bind("from", "amq.topic", key)
    broker.channel.queue_bind("known", "amq.direct", "known")
    broker.publish("late", "first", "amq.topic")
    broker.publish("known", "second", "amq.topic")
    shovel(broker, src_queue="from", dest_exchange="amq.direct")
    broker.read("known").expect("second")
    await_row(broker, "shovels", state="blocked", pending=1)
    eventually(lambda: broker.queue("from")["messages"] == 1)
    broker.channel.queue_bind("late", "amq.direct", "late")
    broker.read("late").expect("first")
    eventually(lambda: broker.queue("from")["messages"] == 0)


def test_a_deleted_destination_queue_is_declared_again(broker):
    shovel(broker, src_exchange="amq.topic", src_exchange_key="a.#", dest_queue="to")
    await_row(broker, "shovels", state="running")
    broker.channel.queue_delete("to")
    broker.publish("a.b", "one two", "amq.topic")
    await_row(broker, "shovels", forwarded=2)
    broker.read("to").expect("one two")


def test_a_source_that_keeps_breaking_does_not_use_up_delivery_limits(broker, remote):
    remote.declare("from", "quorum", delivery_limit=5)
    broker.declare("to", "quorum")
    remote.publish("from", numbers(0, 60), headers={"padding": "x" * 1000})
    with contextlib.closing(Relay(remote.node.port, limit=8000)) as relay:
        shovel(broker, src_uri=uri(remote, port=relay.port), src_queue="from", dest_queue="to", reconnect_delay=0.01)
        assert set(take_without_repeats(broker.read("to"), 60).split()) == set(numbers(0, 60).split())
        assert relay.connections > 6


def test_a_shovel_from_a_stream_keeps_its_position(broker):
    broker.declare("events", "stream")
    broker.declare("to", "quorum")
    broker.publish("events", "a b")
    keys = {"src_queue": "events", "dest_queue": "to", "src_consumer_args": {"x-stream-offset": "first"}}
    shovel(broker, **keys)
    await_row(broker, "shovels", forwarded=2)
    shovel(broker, **keys, src_prefetch_count=5)
    await_row(broker, "shovels", forwarded=0, state="running")
    broker.restart()
    broker.publish("events", "c")
    reader = broker.read("to")
    reader.expect("a b c")
    reader.expect_nothing()


@pytest.mark.parametrize("count", [1, 5], ids=["shorter", "longer"])
def test_a_stream_that_is_declared_anew_is_read_from_its_start(broker, count):
    broker.declare("to", "quorum")
    shovel(broker, src_queue="events", src_predeclared=True, dest_queue="to")
    broker.declare("events", "stream")
    eventually(lambda: broker.queue("events")["consumers"] == 1)
    broker.publish("events", "a b c")
    await_row(broker, "shovels", forwarded=3)
    broker.channel.queue_delete("events")
    broker.declare("events", "stream")
    broker.publish("events", numbers(0, count))
    broker.read("to").expect("a b c " + numbers(0, count))


def test_a_new_stream_with_the_same_bodies_is_told_by_its_message_ids(broker):
    broker.declare("to", "quorum")
    broker.declare("events", "stream")
    broker.publish("events", "tick tick", message_id="old")
    shovel(broker, src_queue="events", src_predeclared=True, dest_queue="to",
           src_consumer_args={"x-stream-offset": "first"})
    await_row(broker, "shovels", forwarded=2)
    broker.channel.queue_delete("events")
    broker.declare("events", "stream")
    broker.publish("events", "tick tick tock", message_id="new")
    broker.read("to").expect("tick tick tick tick tock")


def test_it_runs_once_in_a_cluster_and_moves_when_its_node_fails(cluster, remote):
    remote.declare("from", "quorum")
    cluster.declare("to", "quorum")
    shovel(cluster, src_uri=uri(remote) + "?heartbeat=2", src_queue="from", dest_queue="to")
    for first, how in ((0, signal.SIGKILL), (50, signal.SIGSTOP)):
        name = await_row(cluster, "shovels", state="running")["node"]
        victim = next(node for node in cluster.nodes if node.name == name)
        view = cluster.through(next(node for node in cluster.nodes if node is not victim))
        remote.publish("from", numbers(first, first + 25))
        if how == signal.SIGKILL:
            victim.stop(how)
        else:
            victim.process.send_signal(how)
        remote.publish("from", numbers(first + 25, first + 50))
        eventually(lambda: remote.queue("from")["messages"] == 0)
        if how == signal.SIGKILL:
            victim.start()
        else:
            victim.process.send_signal(signal.SIGCONT)
    assert take_without_repeats(view.read("to"), 100) == numbers(0, 100)
    eventually(lambda: "its bridges stop until" in victim.log)


@pytest.mark.parametrize("answer, cause", [
    (b"HTTP/1.1 400 Bad Request\r\n\r\n", "does not speak AMQP"),
    (struct.pack(">BHI", 1, 0, 4) + b"\0\x0a\0\x0a\xce", "cannot decode"),
    (struct.pack(">BHI", 3, 1, 1) + b"x\xce", "out of turn"),
    (b"", "not answered in time"),
])
def test_a_broken_peer_is_named_and_harms_nothing(broker, answer, cause):
    with socket.create_server((HOST, 0)) as listener:
        address = uri(broker, port=listener.getsockname()[1]) + "?connection_timeout=500"
        shovel(broker, src_queue="from", dest_uri=address, dest_queue="to", reconnect_delay=0)
        with listener.accept()[0] as peer:
            peer.sendall(answer)
            assert cause in await_row(broker, "shovels", state="terminated")["reason"]


def test_tls_verifies_the_authority_and_the_host(broker, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                    "-subj", "/CN=far.example", "-addext", "subjectAltName=DNS:far.example", "-keyout", key,
                    "-out", certificate], check=True, capture_output=True)
    (tmp_path / "far").mkdir()
    far = Site(tmp_path / "far", 1, first=5)
    far.nodes[0].configure(f"listeners.ssl.1 = {HOST}:26299", f"ssl_options.certfile = {certificate}",
                           f"ssl_options.keyfile = {key}")
    far.start()
    try:
        for number, (options, state, cause) in enumerate([
            ("server_name_indication=far.example", "terminated", "self-signed"),
            (f"cacertfile={certificate}", "terminated", "mismatch"),
            (f"cacertfile={tmp_path}", "terminated", "not a regular file"),
            (f"cacertfile={certificate}&server_name_indication=far.example", "running", ""),
        ]):
            shovel(broker, f"s{number}", src_queue="q", dest_queue="q", dest_uri=f"amqps://{HOST}:26299?{options}")
            assert cause in await_row(broker, "shovels", name=f"s{number}", state=state).get("reason", "")
            broker.ctl("delete_shovel", f"s{number}")
    finally:
        far.stop()


def test_an_import_starts_valid_shovels_and_stores_the_rest_as_inactive(broker):
    value = {"src-uri": "amqp://", "src-queue": "from", "dest-uri": "amqp://", "dest-queue": "to"}
    parameters = [{"vhost": "/", "component": "shovel", "name": name, "value": value | more}
                  for name, more in (("good", {}), ("newer", {"dest-protocol": "amqp10"}))]
    assert "amqp10" in broker.api("POST", "definitions", {"parameters": parameters})["warnings"][0]
    eventually(lambda: [row["state"] for row in broker.api("GET", "shovels")] == ["running", "terminated"])
    assert [row.get("state") for row in broker.api("GET", "parameters")] == [None, "inactive"]
    assert "amqp10" in broker.http("DELETE", "shovels/vhost/%2F/newer/restart").json["reason"]
