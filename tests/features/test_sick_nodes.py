"""Nodes that are cut off, paused or killed, as real processes; and a large delivery among other frames."""
import concurrent.futures
import contextlib
import random
import signal

import pika
import pytest
from pika.spec import Basic, Channel, Confirm, Queue

from harness import Site, eventually
from wire import Amqp, method_frame, publish_frames

READY = "health/checks/ready-to-serve-clients"
DELETED = "exclusive queue 'mine' in vhost '/' is deleted"


@contextlib.contextmanager
def paused(*nodes):
    for node in nodes:
        node.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for node in nodes:
            node.process.send_signal(signal.SIGCONT)


@pytest.fixture
def timed_cluster(tmp_path, request):
    """Three nodes, whose `cluster.node_timeout` is the parameter."""
    site = Site(tmp_path, 3)
    for node in site.nodes:
        node.conf.write_text(node.conf.read_text() + f"cluster.node_timeout = {request.param}\n")
    try:
        site.start()
        yield site
    finally:
        site.stop()


def test_a_node_that_is_cut_off_confirms_nothing_as_unroutable(cluster):
    def publish_over_http():
        body = {"routing_key": "nowhere", "payload": "m", "payload_encoding": "string", "properties": {}}
        return cluster.http("POST", "exchanges/%2F/amq.direct/publish", body)

    cluster.declare("local", "classic")
    with paused(*cluster.nodes[1:]):
        eventually(lambda: cluster.http("GET", READY).status == 503)
        assert "cut off" in cluster.http("GET", READY).json["reason"]
        with pytest.raises(pika.exceptions.NackError):
            cluster.publish("nowhere", "m", "amq.direct")
        answer = publish_over_http()
        assert answer.status == 503 and "cut off" in answer.json["reason"]
        cluster.publish("local", "stored")
    eventually(lambda: cluster.http("GET", READY).status == 200)
    eventually(lambda: publish_over_http() == (200, {"routed": False}))
    cluster.read("local").expect("stored")


def test_a_drain_ends_a_redrive_as_unavailable_and_not_as_unauthorised(cluster):
    home = cluster.nodes[2]
    cluster.declare("dead", "classic")
    remote = cluster.through(home)
    remote.declare("q", "quorum", quorum_initial_group_size=1, message_ttl=0,
                   dead_letter_exchange="", dead_letter_routing_key="dead")
    remote.publish("q", "m")
    eventually(lambda: cluster.count("dead") > 0)
    home.stop()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        answer = pool.submit(cluster.http, "POST", "queues/%2F/dead/redrive", {})
        eventually(lambda: cluster.count("dead") == 0)
        cluster.ctl("drain")
        assert answer.result().status == 503


def declare_exclusive(site):
    """Returns the owner's channel, and a view of the site through another node."""
    owner = site.connect()
    owner.queue_declare("mine", exclusive=True)
    survivor = site.through(site.nodes[1])
    eventually(lambda: survivor.http("GET", "queues/%2F/mine").status == 200)
    return owner, survivor


@pytest.mark.parametrize("timed_cluster", [3_600_000], indirect=True)
def test_an_exclusive_queue_outlasts_a_pause_and_goes_with_its_process(timed_cluster):
    home = timed_cluster.node
    owner, survivor = declare_exclusive(timed_cluster)
    with paused(home):
        eventually(lambda: f"node {home.name} is down" in survivor.log)
    eventually(lambda: timed_cluster.http("GET", READY).status == 200)
    owner.basic_publish("", "mine", b"kept")
    assert owner.basic_get("mine")[2] == b"kept" and DELETED not in timed_cluster.log

    home.stop(signal.SIGKILL)
    eventually(lambda: DELETED in survivor.log)
    assert survivor.http("GET", "queues/%2F/mine").status == 404
    home.start()


@pytest.mark.parametrize("timed_cluster", [2000], indirect=True)
def test_an_exclusive_queue_goes_after_the_node_timeout_and_its_owner_is_disconnected(timed_cluster):
    owner, survivor = declare_exclusive(timed_cluster)
    with paused(timed_cluster.node):
        eventually(lambda: DELETED in survivor.log)
        assert survivor.http("GET", "queues/%2F/mine").status == 404
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match=f"320.*{DELETED}"):
        eventually(lambda: owner.connection.process_data_events(0.01))


@pytest.mark.parametrize("place", [0, 1], ids=["local", "remote"])
def test_a_large_delivery_arrives_whole_among_confirms_and_replies(cluster, place):
    body, rounds = random.Random(1).randbytes(12_000_000), 20
    cluster.declare("large", "classic")
    cluster.declare("small", "classic")
    cluster.channel.basic_publish("", "large", body)
    client = Amqp(cluster.nodes[place])
    client.call(Channel.Open(), 2)
    client.call(Confirm.Select())
    client.call(Basic.Consume(0, "large", "tag"))
    assert isinstance(client.receive(), Basic.Deliver)
    assert client.receive_frame().body_size == len(body)
    # The client has stopped reading, and the sockets cannot hold the body, so the answers meet a delivery under way.
    question = Queue.Declare(0, "small", passive=True)
    client.send((publish_frames("small", b"m") + method_frame(question) + method_frame(question, 2)) * rounds)
    eventually(lambda: cluster.count("small") > 0)

    received, confirmed, replies = bytearray(), 0, {1: 0, 2: 0}
    while (len(received), confirmed, replies) != (len(body), rounds, {1: rounds, 2: rounds}):
        got = client.receive_frame()
        if isinstance(got, pika.frame.Body):
            assert got.channel_number == 1
            received += got.fragment
            continue
        assert got.channel_number == 2 or len(received) == len(body), "a method has interrupted its channel's content"
        if isinstance(got.method, Basic.Ack):
            assert got.method.delivery_tag > confirmed
            confirmed = got.method.delivery_tag
        else:
            assert isinstance(got.method, Queue.DeclareOk)
            replies[got.channel_number] += 1
    assert received == body
    client.close()


def test_the_node_listing_gives_the_feature_version_of_nodes_that_are_up_and_down(cluster):
    def versions():
        return [(row["feature_version"], row["supported_feature_version"]) for row in cluster.api("GET", "nodes")]

    eventually(lambda: versions() == [(2, 2)] * 3)
    with paused(cluster.nodes[2]):
        eventually(lambda: f"node {cluster.nodes[2].name} is down" in cluster.node.log)
        assert versions() == [(2, 2)] * 3
