"""The x-delayed-message exchange."""
import random
import shutil
import time

import pika
import pytest

from harness import eventually

HOUR = 3600_000


def declare(site, inner="direct", **arguments):
    site.channel.exchange_declare("later", "x-delayed-message", durable=True,
                                  arguments={"x-delayed-type": inner, **arguments})


def bind(site, queue, key="key", kind="quorum", **arguments):
    site.declare(queue, kind, **arguments)
    site.channel.queue_bind(queue, "later", key)


def send(site, bodies, delay, key="key", exchange="later", **properties):
    site.publish(key, bodies, exchange, headers={"x-delay": delay}, **properties)


def held(site):
    return site.api("GET", "exchanges/%2F/later").get("messages_delayed")


def send_together(site, delays):
    channel = site.connect().connection.channel()
    channel.tx_select()
    for number, delay in enumerate(delays):
        properties = pika.BasicProperties(delivery_mode=2, headers={"x-delay": delay})
        channel.basic_publish("later", "key", f"{number}".ljust(500), properties)
    channel.tx_commit()


@pytest.mark.parametrize("arguments", [{}, {"x-delayed-type": 1}, {"x-delayed-type": "odd"},
                                       {"x-delayed-type": "x-delayed-message"}])
def test_the_inner_type_is_checked(broker, arguments):
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="406.*'x-delayed-type' must be"):
        broker.channel.exchange_declare("later", "x-delayed-message", arguments=arguments)


def test_a_message_waits_for_its_delay(broker):
    declare(broker, "topic")
    bind(broker, "q", "a.*")
    reader = broker.read("q")
    send(broker, "never", HOUR, "a.b")
    send(broker, "never", 2 ** 40, "a.b")
    for delay in 0, -5, "soon", None:
        send(broker, "now", delay, "a.b")
        assert reader.expect("now").headers == {"x-delay": delay}
    for delay in 200, "200":
        start = time.monotonic()
        send(broker, "m", delay, "a.b")
        delivery = reader.expect("m")
        assert delivery.headers == {"x-delay": -200} and delivery.time - start >= 0.2
    eventually(lambda: held(broker) == 2)
    assert broker.metric("rabbitmq_exchange_messages_delayed") == 2


def test_equal_delays_keep_their_order(broker):
    declare(broker)
    bind(broker, "q", kind="classic")
    send_together(broker, [50] * 3000)
    assert [int(delivery.body) for delivery in broker.read("q", 0).take(3000)] == list(range(3000))


def test_none_is_lost(site):
    declare(site)
    bind(site, "q")
    chance = random.Random(1)
    delays = [chance.choice([HOUR, chance.randrange(1, 3000)]) for _ in range(6000)]
    send_together(site, delays)
    eventually(lambda: site.count("q"))
    site.disrupt("q")
    eventually(lambda: held(site) == delays.count(HOUR))
    count = site.count("q")
    reader = site.read("q", 0)
    arrived = {int(delivery.body) for delivery in reader.take(count)}
    assert arrived == {number for number, delay in enumerate(delays) if delay != HOUR}
    reader.close()
    site.disrupt("q")
    send(site, "after", 1)
    eventually(lambda: site.count("q") == count + 1 and held(site) == delays.count(HOUR))


def test_it_is_routed_when_it_is_due(broker):
    declare(broker)
    send(broker, "lost", 1)
    eventually(lambda: "dropped a delayed message" in broker.log and held(broker) == 0)
    assert broker.metric("rabbitmq_exchange_messages_unroutable_dropped_total") == 1
    broker.declare("rest", "classic")
    broker.channel.queue_bind("rest", "amq.fanout")
    broker.api("PUT", "policies/%2F/p", {"pattern": "later", "definition": {"alternate-exchange": "amq.fanout"}})
    broker.channel.exchange_bind("later", "amq.direct", "key")
    send(broker, "never", HOUR)
    send(broker, "m", 1, exchange="amq.direct")
    assert broker.read("rest").expect("m").headers == {"x-delay": -1}


def test_only_a_queue_that_refused_gets_it_again(broker):
    declare(broker)
    bind(broker, "open")
    bind(broker, "full", kind="classic", max_length=1, overflow="reject-publish")
    send(broker, "a b", 1)
    eventually(lambda: "keeps a delayed message" in broker.log)
    broker.read("full").expect("a b")
    eventually(lambda: held(broker) == 0)
    assert broker.count("open") == 2


def test_its_messages_are_hidden_and_go_with_it(site):
    site.api("PUT", "vhost-limits/%2F/max-queues", {"value": 1})
    declare(site)
    bind(site, "q")
    send(site, "a b", HOUR)
    definitions = site.api("GET", "definitions")
    assert [row["name"] for row in site.api("GET", "queues") + definitions["queues"]] == ["q", "q"]
    assert held(site) == 2
    site.channel.exchange_delete("later")
    site.api("POST", "definitions", definitions)
    eventually(lambda: held(site) == 0)
    send(site, "c", HOUR)
    site.disrupt("q")
    eventually(lambda: held(site) == 1)


def test_an_auto_delete_exchange_goes_with_a_transient_queue(broker):
    broker.channel.exchange_declare("later", "x-delayed-message", durable=True, auto_delete=True,
                                    arguments={"x-delayed-type": "fanout"})
    broker.channel.queue_declare("q")
    broker.channel.queue_bind("q", "later")
    send(broker, "m", HOUR)
    broker.disrupt("q")
    assert broker.http("GET", "exchanges/%2F/later").status == 404


@pytest.mark.parametrize("site", [3], indirect=True)
def test_members_that_were_rebuilt_from_nothing_release_what_waits(site):
    declare(site)
    bind(site, "q", "other")
    bind(site, "full", max_length=1, overflow="reject-publish")
    site.publish("full", "1 2")
    send(site, "gone", 1, "other")
    send(site, "never", HOUR)
    send(site, "refused", 1)
    eventually(lambda: held(site) == 2 and "keeps a delayed message" in site.log)
    for node in site.nodes:
        node.stop()
        shutil.rmtree(node.data)
        node.start()
        eventually(lambda: site.http("GET", "health/checks/node-is-quorum-critical").status == 200)
    site.read("full").expect("1 2 refused")
    eventually(lambda: held(site) == 1)
    reader = site.read("q")
    reader.expect("gone")
    reader.expect_nothing()
