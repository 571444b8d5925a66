"""Addresses of both versions, the anonymous terminus, dynamic termini and direct reply-to."""
import urllib.parse

import pika
import pytest
from proton import Terminus

from amqp10 import REJECTED, RELEASED, Client, Ended, Management, message, name_of
from harness import eventually

TEMPORARY = {"dynamic": True, "capability": "temporary-queue"}
VOLATILE = {"dynamic": True, "capability": "rabbitmq:volatile-queue", "settled": True,
            "expiry_policy": Terminus.EXPIRE_WITH_LINK}


def route_of(delivery):
    return delivery.annotations["x-exchange"], delivery.annotations["x-routing-key"]


def test_targets_name_a_queue_or_an_exchange_percent_encoded(broker, client):
    name = broker.declare(name=f"{broker.name()} é/+%")
    encoded = urllib.parse.quote(name, safe="")
    broker.bind(name, "amq.direct", name)
    broker.bind(name, "amq.direct", "")
    receiver, anonymous = client.receiver(f"/queues/{encoded}"), client.sender()
    for address, route in [(f"/queues/{encoded}", ("", name)), ("/exchanges/amq.direct", ("amq.direct", "")),
                           (f"/exchanges/amq.direct/{encoded}", ("amq.direct", name))]:
        client.sender(address).publish("fixed", subject="ignored", address="/queues/ignored")
        anonymous.publish("anonymous", address=address)
        assert [route_of(delivery) for delivery in receiver.expect("fixed anonymous")] == [route, route]
    broker.site.channel.queue_delete(name)


@pytest.mark.parametrize("role, address, condition", [
    ("sender", "/queues/missing", "not-found"), ("receiver", "/queues/missing", "not-found"),
    ("sender", "/exchanges/missing/key", "not-found"), ("sender", "/exchange/missing/key", "not-found"),
    ("sender", "/amq/queue/missing", "not-found"), ("receiver", "/amq/queue/missing", "not-found"),
    ("sender", "/queues/", "invalid-field"), ("sender", "/queues/%", "invalid-field"),
    ("sender", "/exchanges/", "invalid-field"), ("sender", "/exchanges//key", "invalid-field"),
    ("sender", "/exchanges/amq.default/key", "invalid-field"), ("sender", "/exchanges/amq.direct/a/b", "invalid-field"),
    ("sender", "/unknown/a", "invalid-field"), ("receiver", "/exchanges/amq.direct/key", "invalid-field"),
    ("receiver", None, "invalid-field")])
def test_a_bad_address_is_refused(client, role, address, condition):
    with pytest.raises(Ended, match=f"link amqp:{condition}"):
        getattr(client, role)(address, **({"credit": 0} if role == "receiver" else {}))
    client.sender("/exchanges/amq.direct")


@pytest.mark.parametrize("address, condition", [
    (None, "amqp:precondition-failed"), ("plain", "amqp:precondition-failed"),
    ("/exchanges/missing", "amqp:not-found")])
def test_a_bad_to_rejects_the_message_or_detaches_a_settled_link(broker, client, address, condition):
    sender = client.sender()
    delivery = sender.send(message(address=address))
    assert (delivery.remote_state, delivery.remote.condition.name) == (REJECTED, condition)
    sender.publish("a", address=broker.queue())
    settled = client.sender(settled=True)
    settled.start(message(address=address))
    with pytest.raises(Ended, match=f"link {condition}"):
        settled.wait()


def test_an_unroutable_message_is_released(client):
    assert client.sender("/exchanges/amq.direct/unbound").send(message()).remote_state == RELEASED
    assert client.sender().send(message(address="/queues/missing")).remote_state == RELEASED


def test_x_cc_adds_routing_keys(broker, client):
    first, second = broker.queue(), broker.queue()
    client.sender(first).publish("a", annotations={"x-cc": [name_of(second)]})
    for queue in first, second:
        assert client.receiver(queue).expect("a").annotations["x-cc"] == [name_of(second)]


def test_deleting_a_queue_detaches_its_links(broker, client, any_kind):
    queue = broker.queue(any_kind)
    sender, receiver = client.sender(queue), client.receiver(queue)
    sender.publish("a")
    receiver.expect("a")
    broker.site.channel.queue_delete(name_of(queue))
    for link in receiver, sender:
        with pytest.raises(Ended, match="link amqp:resource-deleted"):
            link.wait()


def test_deleting_an_exchange_detaches_a_sender_at_its_next_message(broker, client):
    name = broker.name()
    broker.api("PUT", f"exchanges/%2F/{name}", {"type": "fanout"})
    sender = client.sender(f"/exchanges/{name}")
    broker.api("DELETE", f"exchanges/%2F/{name}")
    assert sender.send(message()).remote_state == RELEASED
    with pytest.raises(Ended, match="link amqp:not-found"):
        sender.wait()


def test_an_exclusive_queue_takes_no_receiver_of_another_connection(broker, client):
    with pytest.raises(Ended, match="amqp:resource-locked"):
        broker.connect().receiver(client.receiver(**TEMPORARY).terminus.address, credit=0)


# ---- Version 1 ----

@pytest.mark.parametrize("form", ["{}", "/queue/{}"])
@pytest.mark.parametrize("durability", [Terminus.NONDURABLE, Terminus.DELIVERIES], ids=["transient", "durable"])
def test_a_v1_queue_address_declares_a_classic_queue(broker, client, form, durability):
    name = broker.name()
    client.sender(form.format(name), durability=durability).publish("a")
    _, queue = Management(client)("GET", f"/queues/{name}")
    assert (queue["type"], queue["durable"], queue["auto_delete"]) == ("classic", bool(durability), False)
    client.receiver(form.format(name), durability=durability).expect("a")


def test_amq_queue_names_an_existing_queue(broker, client, kind):
    address = f"/amq/queue/{broker.declare(kind)}"
    client.sender(address).publish("a")
    client.receiver(address).expect("a")


def test_v1_exchange_addresses_publish_and_subscribe(broker, client):
    key = broker.name()
    receivers = [client.receiver(f"/topic/{key}.*"), client.receiver(f"/exchange/amq.topic/{key}.#")]
    client.sender(f"/topic/{key}.a").publish("a")
    client.sender(f"/exchange/amq.topic/{key}.b").publish("b")
    client.sender("/exchange/amq.topic").publish("c", subject=f"{key}.c")
    for receiver in receivers:
        assert [route_of(got) for got in receiver.expect("a b c")] == [("amq.topic", f"{key}.{end}") for end in "abc"]


def test_the_v1_target_queue_takes_the_name_from_the_subject(broker, client):
    queue = broker.queue()
    client.sender("/queue").publish("a", subject=name_of(queue))
    client.receiver(queue).expect("a")


# ---- Dynamic termini ----

@pytest.mark.parametrize("role", ["sender", "receiver"])
def test_a_temporary_queue_is_exclusive_and_ends_with_its_link(client, role):
    link, manage = getattr(client, role)(name="own", **TEMPORARY), Management(client)
    address = link.terminus.address
    assert link.terminus.dynamic and address.startswith("/queues/amq.dyn-tests-own-")
    _, queue = manage("GET", address)
    assert queue["exclusive"] and queue["type"] == "classic"
    (link if role == "sender" else client.sender(address)).publish("a")
    (link if role == "receiver" else client.receiver(address)).expect("a")
    link.close()
    eventually(lambda: manage("GET", address)[0] == 404)


def test_a_temporary_queue_ends_with_its_session(client):
    session, manage = client.begin(), Management(client)
    address = client.receiver(session=session, **TEMPORARY).terminus.address
    client.end(session)
    eventually(lambda: manage("GET", address)[0] == 404)


# ---- Direct reply-to ----

def test_replies_reach_a_volatile_queue(broker, client):
    replies = client.receiver(**VOLATILE)
    address = replies.terminus.address
    assert address.startswith("/queues/amq.rabbitmq.reply-to.")
    client.sender().close()  # The credit has arrived once this returns.
    responder = Client(broker.site.nodes[0])
    responder.sender(address).publish("fixed", correlation_id="request")
    assert replies.expect("fixed").message.correlation_id == "request"
    responder.sender().publish("anonymous", address=address)
    assert replies.expect("anonymous").delivery.settled
    manage = Management(client)
    status, queue = manage("GET", address)
    assert (status, queue["consumer_count"], queue["message_count"]) == (200, 1, 0)
    replies.close()
    eventually(lambda: manage("GET", address)[0] == 404)
    responder.close()


def test_a_volatile_queue_needs_a_settled_link(client):
    with pytest.raises(Ended, match="amqp:not-implemented"):
        client.receiver(credit=0, **VOLATILE | {"settled": False})


def test_an_amqp_091_responder_answers_a_volatile_queue(broker, client):
    queue, replies = broker.queue(), client.receiver(**VOLATILE)
    client.sender(queue).publish("request", reply_to=replies.terminus.address)
    reader = broker.site.read(name_of(queue))
    broker.site.publish(reader.expect("request").properties.reply_to, "reply")
    replies.expect("reply")
    reader.close()


def test_an_amqp_091_requester_gets_its_direct_reply(broker, client):
    queue, channel, replies = broker.queue(), broker.site.connect(), []
    channel.basic_consume("amq.rabbitmq.reply-to", lambda *got: replies.append(got[3]), auto_ack=True)
    channel.basic_publish("", name_of(queue), "request", pika.BasicProperties(reply_to="amq.rabbitmq.reply-to"))
    client.sender().publish("reply", address=client.receiver(queue).expect("request").message.reply_to)
    assert eventually(lambda: channel.connection.process_data_events(0.005) or replies) == [b"reply"]
    channel.connection.close()
