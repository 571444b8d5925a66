"""What a consumer's outcomes do, and what the header and the annotations then say."""
import pytest
from proton import timestamp

from amqp10 import ACCEPTED, MODIFIED, REJECTED, RELEASED, bodies, message, name_of


def attempt_of(delivery):
    return delivery.message.first_acquirer, delivery.message.delivery_count


def test_accepted_removes_a_message(broker, client, kind):
    queue = broker.queue(kind)
    client.sender(queue).publish("a b")
    receiver = client.receiver(queue)
    first, _ = receiver.expect("a b")
    assert attempt_of(first) == (True, 0)
    first.settle()
    receiver.close()
    again = client.receiver(queue)
    again.expect("b")
    assert again.drain() == []


@pytest.mark.parametrize("outcome", [RELEASED, MODIFIED], ids=["released", "modified"])
def test_a_requeue_without_failure_is_not_counted(broker, client, kind, outcome):
    queue = broker.queue(kind)
    client.sender(queue).publish("a")
    receiver = client.receiver(queue)
    for _ in range(2):
        receiver.expect("a").settle(outcome)
    assert attempt_of(receiver.expect("a")) == (False, 0)


def test_a_quorum_queue_counts_failed_deliveries(broker, client):
    queue = broker.queue("quorum")
    client.sender(queue).publish("a")
    receiver = client.receiver(queue)
    for count, failed in (0, True), (1, False), (1, True), (2, False):
        delivery = receiver.expect("a")
        assert attempt_of(delivery) == (count == 0, count)
        delivery.settle(MODIFIED, failed=failed)


@pytest.mark.parametrize("ending", ["link", "session", "connection"])
def test_what_is_unsettled_is_requeued_when_its_receiver_goes(broker, client, kind, ending):
    queue, other = broker.queue(kind), broker.connect()
    client.sender(queue).publish("a b")
    receiver = other.receiver(queue)
    receiver.expect("a b")
    {"link": receiver.close, "session": lambda: other.end(other.session), "connection": other.close}[ending]()
    assert [delivery.message.first_acquirer for delivery in client.receiver(queue).expect("a b")] == [False, False]


def test_a_quorum_queue_applies_the_annotations_of_modified(broker, client):
    queue, dead = broker.queue_with_dead_letters("quorum")
    client.sender(queue).publish("a", annotations={"x-opt-kept": 1, "x-opt-step": "new"})
    receiver = client.receiver(queue)
    original = receiver.expect("a")
    original.settle(MODIFIED, annotations={"x-opt-step": "retried", "x-opt-list": [1, "two"]})
    again = receiver.expect("a")
    assert {"x-opt-kept": 1, "x-opt-step": "retried", "x-opt-list": [1, "two"]}.items() <= again.annotations.items()
    again.settle(MODIFIED, failed=True, undeliverable=True, annotations={"x-opt-step": "given up"})
    letter = client.receiver(dead).expect("a")
    assert {"x-opt-kept": 1, "x-opt-step": "given up", "x-opt-list": [1, "two"]}.items() <= letter.annotations.items()
    assert original.bare == again.bare == letter.bare


def test_the_annotations_of_modified_are_headers_in_amqp_091(broker, client):
    queue = broker.queue("quorum")
    client.sender(queue).publish("a")
    receiver = client.receiver(queue, credit=1)
    receiver.expect("a").settle(MODIFIED, annotations={"x-opt-reason": "busy"})
    reader = broker.site.read(name_of(queue))
    assert reader.expect("a").headers["x-opt-reason"] == "busy"
    reader.close()


@pytest.mark.parametrize("outcome, details", [(REJECTED, {}), (MODIFIED, {"undeliverable": True})],
                         ids=["rejected", "undeliverable"])
def test_a_dead_letter_tells_its_history(broker, client, kind, outcome, details):
    queue, dead = broker.queue_with_dead_letters(kind)
    client.sender(queue).publish("a", ttl=600)
    client.receiver(queue).expect("a").settle(outcome, **details)
    letter = client.receiver(dead).expect("a")
    annotations, name = dict(letter.annotations), name_of(queue)
    death, = annotations.pop("x-opt-deaths")
    assert isinstance(death["first-time"], timestamp) and death.pop("first-time") == death.pop("last-time")
    assert list(death.pop("routing-keys")) == [name]
    assert death == {"queue": name, "reason": "rejected", "count": 1, "exchange": "", "ttl": 600_000}
    assert annotations == {"x-exchange": "", "x-routing-key": name_of(dead)} | {
        f"x-{which}-death-{key}": value for which in ("first", "last")
        for key, value in {"queue": name, "reason": "rejected", "exchange": ""}.items()}
    assert (letter.message.ttl, letter.message.first_acquirer) == (0, False)


def test_deaths_are_counted_with_the_latest_first(broker, client, kind):
    first, second = broker.name(), broker.name()
    for name, other in (first, second), (second, first):
        broker.declare(kind, name, dead_letter_exchange="", dead_letter_routing_key=other)
    client.sender(f"/queues/{first}").publish("a")
    receivers = {name: client.receiver(f"/queues/{name}") for name in (first, second)}
    for name in first, second, first:
        receivers[name].expect("a").settle(REJECTED)
    deaths = list(receivers[second].expect("a").annotations["x-opt-deaths"])
    assert [(death["queue"], death["count"]) for death in deaths] == [(first, 2), (second, 1)]
    assert deaths[0]["first-time"] <= deaths[1]["first-time"] <= deaths[0]["last-time"]


def test_failed_deliveries_reach_the_delivery_limit(broker, client):
    queue, dead = broker.queue_with_dead_letters("quorum", delivery_limit=1)
    client.sender(queue).publish("a")
    receiver = client.receiver(queue)
    for _ in range(2):
        receiver.expect("a").settle(MODIFIED, failed=True)
    assert client.receiver(dead).expect("a").annotations["x-first-death-reason"] == "delivery_limit"


def test_the_headers_ttl_expires_a_message(broker, client, kind):
    queue, dead = broker.queue_with_dead_letters(kind)
    client.sender(queue).publish("a", ttl=0.001)
    assert client.receiver(dead).expect("a").annotations["x-first-death-reason"] == "expired"


def test_the_headers_priority_orders_a_queue(broker, client):
    queue = broker.queue(max_priority=9)
    sender = client.sender(queue)
    for priority in 1, 9, 5:
        sender.publish(str(priority), priority=priority)
    assert [delivery.message.priority for delivery in client.receiver(queue).expect("9 5 1")] == [9, 5, 1]


def test_a_full_queue_does_not_accept(broker, client):
    queue = broker.queue(max_length=1, overflow="reject-publish")
    sender = client.sender(queue)
    assert [sender.send(message(body)).remote_state for body in "ab"] == [ACCEPTED, REJECTED]
    assert bodies(client.receiver(queue, credit=0).drain()) == "a"
