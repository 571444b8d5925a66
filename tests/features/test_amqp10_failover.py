"""AMQP 1.0 clients on a node that stays up, while their queues' leader fails."""
import contextlib
import signal

import pytest

from amqp10 import ACCEPTED, FIRST, MODIFIED, RELEASED, Client, Coordinator, Ended, bodies, message, name_of
from amqp10 import settle_in
from shared_site import SharedSite
from streams import words


@pytest.fixture
def shared(cluster):
    with contextlib.closing(SharedSite(cluster)) as shared:
        yield shared


def read_through(receiver, last):
    """Accepts messages up to that one, and returns their bodies."""
    seen = []
    while last not in seen[-1:]:
        received = receiver.get()
        seen.append(received.body)
        received.settle()
        receiver.grant(1)
    return seen


def test_links_carry_on_across_a_failover(shared):
    queue, stream, grouped, idle, held = (shared.queue(kind) for kind in "quorum stream stream quorum quorum".split())
    client, leader = shared.connect(), shared.site.nodes[0]
    senders = [client.sender(address) for address in (queue, stream, grouped)]
    receivers = [client.receiver(queue, credit=5), client.receiver(stream, credit=5, filters=FIRST), client.receiver(
        grouped, credit=5, filters=FIRST, properties={"x-stream-group": "g", "x-stream-group-mode": "shared"})]
    for sender in senders:
        sender.publish("before")
    client.sender(idle).publish("a b c d")
    client.sender(held).publish("held")
    draining, limited = client.receiver(idle, credit=0), client.receiver(held, credit=1, second=True)
    unsettled = limited.expect("held")
    assert shared.site.leader(name_of(queue)) is leader

    # What is sent to a stopped leader is surely in flight when that dies.
    sent = [[sender.start(message(str(number))) for number in range(100)] for sender in senders]
    leader.process.send_signal(signal.SIGSTOP)
    for sender, deliveries in zip(senders, sent):
        deliveries += [sender.start(message(str(number))) for number in range(100, 200)]
    draining.link.drain(10)
    unsettled.update(ACCEPTED)
    client.sender().close()
    leader.stop(signal.SIGKILL)
    try:
        draining.wait(lambda: not draining.link.credit)
        assert bodies(draining.arrived) == "a b c d"
        limited.wait(lambda: unsettled.delivery.settled)
        assert not limited.arrived
        assert bodies(limited.drain()) == {ACCEPTED: "", RELEASED: "held"}[unsettled.delivery.remote_state]
        for sender, deliveries, receiver in zip(senders, sent, receivers):
            assert {sender.wait(lambda: delivery.remote_state) for delivery in deliveries} == {ACCEPTED}
            sender.publish("after")
            assert len(receiver.wait(lambda: len(receiver.arrived) >= 5 and receiver.arrived)) == 5
            seen = read_through(receiver, "after")
            wanted = ["before", *map(str, range(200)), "after"]
            assert (seen if sender is senders[1] else list(dict.fromkeys(seen))) == wanted
    finally:
        leader.start()


def test_the_annotations_of_modified_outlast_a_failover_and_a_restart(shared):
    queue = shared.queue("quorum")

    def modify(step):
        receiver = shared.connect().receiver(queue, credit=1, second=True)
        received = receiver.expect("a")
        assert [received.annotations[f"x-opt-{earlier}"] for earlier in range(step)] == list(range(step))
        assert received.message.delivery_count == step
        received.update(MODIFIED, failed=True, annotations={f"x-opt-{step}": step})
        receiver.wait(lambda: received.delivery.settled)

    shared.connect().sender(queue).publish("a")
    modify(0)
    shared.site.disrupt(name_of(queue))
    modify(1)
    shared.site.restart()
    modify(2)


def test_drains_of_streams_and_a_commit_end_after_a_failover(shared):
    stream, source, destination, classic = (shared.queue(kind) for kind in ("stream", "quorum", "quorum", "classic"))
    client, leader = shared.connect(), shared.site.nodes[0]
    for address in stream, source:
        client.sender(address).publish("a b")
    client.receiver(stream, filters=FIRST).expect("a b")
    drained = [client.receiver(stream, credit=0, filters=FIRST, properties=properties) for properties in (
        None, {"x-stream-group": "plain"}, {"x-stream-group": "shared", "x-stream-group-mode": "shared"})]
    session = client.begin()
    coordinator, lost = Coordinator(client, session=session), client.receiver(classic)
    transaction = coordinator.declare()
    settle_in(transaction, client.receiver(source, credit=1, session=session).expect("a"))
    client.sender(destination, session=session).send(message("A"), transaction)

    leader.process.send_signal(signal.SIGSTOP)
    for receiver in *drained, lost:
        receiver.link.drain(10)
    commit = coordinator.start_discharge(transaction)
    client.sender().close()
    leader.stop(signal.SIGKILL)
    try:
        for receiver in drained:
            receiver.wait(lambda: not receiver.link.credit)
            # The member of a consumer group has nothing until the new leader has activated it.
            if receiver is drained[1] and not receiver.arrived:
                receiver.grant(2)
                receiver.wait(lambda: len(receiver.arrived) == 2)
            assert bodies(receiver.arrived) == "a b"
        # The commit's settlement may be lost with the leader, but then the commit must not succeed.
        is_committed = coordinator.link.wait(lambda: commit.remote_state) == ACCEPTED
        assert bodies(client.receiver(destination, credit=0).drain()) == "A"
        assert sorted(bodies(client.receiver(source, credit=0).drain()).split()) == ["a", "b"][is_committed:]
        with pytest.raises(Ended, match="link amqp:resource-deleted"):
            lost.wait()
    finally:
        leader.start()


def test_a_commit_fails_if_its_delivery_was_lost_with_the_node_of_a_classic_queue(shared):
    source, destination, client = shared.queue("classic"), shared.queue("quorum"), shared.connect()
    client.sender(source).publish("a")
    coordinator, receiver = Coordinator(client), client.receiver(source, credit=1)
    transaction = coordinator.declare()
    settle_in(transaction, receiver.expect("a"))
    client.sender(destination).send(message("A"), transaction)
    home = shared.site.nodes[0]
    home.stop(signal.SIGKILL)
    try:
        with pytest.raises(Ended, match="link amqp:resource-deleted"):
            receiver.wait()
        assert coordinator.discharge(transaction) == "amqp:transaction:rollback"
    finally:
        home.start()
    assert bodies(client.receiver(destination, credit=0).drain()) == ""


def test_a_client_whose_own_node_dies_finds_all_that_was_accepted(shared):
    queues, leader = [shared.queue("quorum"), shared.queue("stream")], shared.site.nodes[0]
    client = Client(leader)
    for queue in queues:
        client.sender(queue).publish(words(0, 50))
    leader.stop(signal.SIGKILL)
    try:
        for queue, filters in zip(queues, [{}, FIRST]):
            shared.connect().receiver(queue, filters=filters).expect(words(0, 50))
    finally:
        client.socket.close()
        leader.start()
