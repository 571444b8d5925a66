"""Session windows, link credit, and deliveries of many frames."""
import random

import pytest
from proton import int32

from amqp10 import ACCEPTED, DATA, FIRST, Ended, bodies, message, name_of, section
from amqp10_frames import Frames, composite, serial
from harness import eventually
from streams import words


def from_start(kind):
    return FIRST if kind == "stream" else {}


def test_a_receiver_gets_no_more_than_its_credit(broker, client, any_kind):
    queue = broker.queue(any_kind)
    sender = client.sender(queue)
    sender.publish("a b c d e")
    receiver = client.receiver(queue, credit=2, filters=from_start(any_kind))
    for delivery in receiver.expect("a b"):
        delivery.settle()
    sender.publish("f")
    assert not receiver.arrived
    receiver.grant(3)
    receiver.expect("c d e")
    assert bodies(receiver.drain()) == "f"


def test_a_drain_uses_up_the_credit(broker, client, any_kind):
    queue = broker.queue(any_kind)
    sender, receiver = client.sender(queue), client.receiver(queue, credit=0, filters=from_start(any_kind))
    assert receiver.drain(5) == []
    sender.publish("a b c")
    assert not receiver.arrived
    receiver.grant(1)
    receiver.expect("a")
    assert bodies(receiver.drain(1)) == "b"
    assert bodies(receiver.drain(1000)) == "c"


@pytest.mark.parametrize("settled", [False, True], ids=["unsettled", "settled"])
def test_credit_is_renewed_in_both_directions(broker, client, any_kind, settled):
    queue, count = broker.queue(any_kind), 1200
    sender = client.sender(queue, settled=settled)
    receiver = client.receiver(queue, credit=0, settled=settled, filters=from_start(any_kind))
    for number in range(count):
        sender.start(section(DATA, b"%d" % number))
    for first in range(0, count, 400):
        receiver.grant(400)
        assert {delivery.delivery.settled for delivery in receiver.expect(words(first, first + 400))} == {settled}


def test_an_echo_tells_the_state_of_a_receivers_link(broker, client, kind):
    queue, frames = broker.queue(kind), broker.connect(kind=Frames)
    client.sender(queue).publish("a b c")
    count = frames.attach_receiver(0, queue)
    frames.flow(handle=0, delivery_count=count, credit=1)
    frames.expect("transfer")
    frames.flow(handle=0, delivery_count=serial(count + 1), credit=0, echo=True)
    state = frames.expect("flow")
    assert (state.handle, state.delivery_count, state.credit, state.available) == (0, serial(count + 1), 0, 2)


def test_credit_can_be_taken_back(broker, client, kind):
    queue, frames = broker.queue(kind), broker.connect(kind=Frames)
    count = frames.attach_receiver(0, queue)
    for credit in 10, 0:
        frames.flow(handle=0, delivery_count=count, credit=credit, echo=True)
        assert frames.expect("flow").credit == credit
    client.sender(queue).publish("a")
    client.receiver(queue).expect("a")


def test_credit_counts_from_the_receivers_delivery_count(broker, client, kind):
    queue, frames = broker.queue(kind), broker.connect(kind=Frames)
    client.sender(queue).publish("a b c d")
    count = frames.attach_receiver(0, queue)
    for credit in 1, 2:
        frames.flow(handle=0, delivery_count=count, credit=credit)
        frames.expect("transfer")
    assert bodies(client.receiver(queue, credit=0).drain()) == "c d"


def test_a_window_of_one_frame_gets_one_frame_at_a_time(broker, client, kind):
    queue, body = broker.queue(kind), random.Random(1).randbytes(3000)
    sender = client.sender(queue)
    for _ in range(2):
        sender.send(message(body))
    frames = broker.connect(kind=Frames, window=0, frame_max=512)
    frames.flow(0, handle=0, delivery_count=frames.attach_receiver(0, queue), credit=2)
    for _ in range(2):
        payload, has_more = b"", True
        while has_more:
            # No transfer may come before the answers to these.
            frames.attach_sender(1, None)
            frames.call("detach", handle=1, closed=True)
            frames.flow(1)
            transfer = frames.expect("transfer")
            assert transfer.size <= 512
            payload, has_more = payload + transfer.payload, transfer.more
        assert payload.endswith(body)


def test_large_messages_pass_through_small_frames_and_windows(broker, any_kind):
    queue, client = broker.queue(any_kind), broker.connect(max_frame_size=1024)
    contents = [random.Random(size).randbytes(size) for size in (0, 900, 1024, 300_000, 1)]
    sender = client.sender(queue)
    for content in contents:
        assert sender.send(section(DATA, content)).remote_state == ACCEPTED
    receiver = client.receiver(queue, session=client.begin(incoming_capacity=4096), filters=from_start(any_kind))
    assert [delivery.bare for delivery in receiver.take(5)] == [section(DATA, content) for content in contents]


def test_a_closed_window_holds_back_only_its_session(broker, client):
    queue, frames = broker.queue(), broker.connect(kind=Frames, window=0)
    client.sender(queue).publish("a b")
    frames.flow(0, handle=0, delivery_count=frames.attach_receiver(0, queue), credit=1)
    frames.begin(1)
    frames.flow(channel=1, handle=0, delivery_count=frames.attach_receiver(0, queue, channel=1), credit=1)
    assert frames.expect("transfer").channel == 1


def test_a_drain_is_answered_after_deliveries_that_wait_for_the_window(broker, client, kind):
    queue, frames = broker.queue(kind), broker.connect(kind=Frames, window=1)
    client.sender(queue).publish("a b c")
    count = frames.attach_receiver(0, queue)
    frames.flow(1, handle=0, delivery_count=count, credit=5, drain=True)
    for _ in range(3):
        assert frames.receive().kind == "transfer"
        frames.flow(1)
    state = frames.expect("flow")
    assert (state.delivery_count, state.credit, state.drain) == (serial(count + 5), 0, True)


def test_the_frames_of_two_links_may_interleave(broker, client):
    queue, frames = broker.queue(), broker.connect(kind=Frames)
    for handle in 0, 1:
        frames.attach_sender(handle, queue)
    for handle in 0, 1:
        frames.transfer(handle, handle, section(DATA, b"link%d" % handle)[:4], more=True)
    for handle in 1, 0:
        frames.send("transfer", section(DATA, b"link%d" % handle)[4:], handle=handle)
        answer = frames.expect("disposition")
        assert (answer.first, answer.settled, answer.state.descriptor) == (handle, True, ACCEPTED)
    client.receiver(queue).expect("link1 link0")


def test_one_disposition_settles_a_range_across_links(broker, client, kind):
    queues, frames = [broker.queue(kind), broker.queue(kind)], broker.connect(kind=Frames)
    ids = []
    for handle, queue in enumerate(queues):
        client.sender(queue).publish("a b")
        frames.flow(handle=handle, delivery_count=frames.attach_receiver(handle, queue), credit=2)
        ids += [frames.expect("transfer").id for _ in range(2)]
    frames.send("disposition", is_receiver=True, first=ids[1], last=ids[2], settled=True, state=composite("accepted"))
    frames.call("end")
    for queue, left in zip(queues, "ab"):
        receiver = client.receiver(queue)
        receiver.expect(left)
        assert receiver.drain() == []


def test_a_message_beyond_the_brokers_limit_ends_the_session(broker, client):
    sender = client.sender(broker.queue())
    assert sender.link.remote_max_message_size == 2_000_000
    with pytest.raises(Ended, match="session amqp:link:message-size-exceeded"):
        sender.send(message(bytes(2_000_001)))


def test_a_message_beyond_the_receivers_limit_ends_the_session_and_stays(broker, client, kind):
    queue = broker.queue(kind)
    client.sender(queue).send(message(bytes(2000)))
    with pytest.raises(Ended, match="session amqp:link:message-size-exceeded"):
        client.receiver(queue, max_message_size=1000).get()
    eventually(lambda: broker.site.count(name_of(queue)) == 1)


def test_a_higher_priority_receiver_is_served_while_it_has_credit(broker, client, kind):
    queue = broker.queue(kind)
    low, high = client.receiver(queue), client.receiver(queue, credit=2, properties={"rabbitmq:priority": int32(5)})
    client.receiver(queue, credit=0).drain()
    client.sender(queue).publish("a b c")
    high.expect("a b")
    low.expect("c")
