"""The console's views of routing, streams and clients."""
import pika
import pytest

from browser import card
from harness import HOST, eventually
from streams import words


def define(broker, exchanges, queues, bindings):
    """A binding is its source, its destination and its key."""
    broker.api("POST", "definitions/%2F", {
        "exchanges": [{"name": name, **rest} for name, rest in exchanges.items()],
        "queues": [{"name": name} for name in queues],
        "bindings": [{"source": source, "destination": to, "routing_key": key,
                      "destination_type": "queue" if to in queues else "exchange"} for source, to, key in bindings]})


def test_the_trial_lights_only_what_matched_follows_exchanges_and_knows_delays(broker, page):
    delayed = {"type": "x-delayed-message", "arguments": {"x-delayed-type": "direct", "alternate-exchange": "rest"}}
    define(broker, {"in": {"type": "topic"}, "later": delayed, "rest": {"type": "fanout"}}, ["eu", "late", "other"],
           [("in", "eu", "eu.#"), ("in", "eu", "us.#"), ("in", "later", "*.new"), ("later", "late", "eu.new"),
            ("later", "in", "eu.new"), ("rest", "other", "")])
    broker.api("PUT", "policies/%2F/spare", {"pattern": "^in$", "definition": {"alternate-exchange": "rest"}})
    page.go("exchanges/%2F/in")
    page.await_text("with the policy spare", ".about")
    page.submit("Try", key="eu.new", **{"with": {"x-delay": ("integer", "5000")}})
    page.await_text("held for 5 s")
    assert "It would reach 2 queues: eu, late" in page.text()
    page.await_text("us.#", ".missed")
    assert page.text(".reached .edge").split() == ["*.new", "eu.#"]
    page.submit("Try", key="asia.new")
    page.await_text("later\tits alternate exchange\trest")
    broker.channel.queue_unbind("other", "rest", "")
    page.await_text("It would reach no queue")


@pytest.mark.parametrize("kind, key", [("x-consistent-hash", "1"), ("fanout", ""), ("direct", "k"), ("headers", "")])
def test_the_trial_names_the_queues_that_a_publish_reaches(broker, kind, key):
    define(broker, {"x": {"type": kind}}, ["a", "b"], [("x", "a", key), ("x", "b", key)])
    route = broker.api("POST", "exchanges/%2F/x/route", {"routing_key": "k"})
    broker.publish("k", "m", exchange="x")
    assert route["queues"] == [step["destination"] for step in route["steps"]] == [q for q in "ab" if broker.count(q)]


def test_a_super_stream_is_added_summed_up_protected_and_deleted(broker, page):
    page.go("super-streams")
    page.open("Add super stream")
    page.confirm("Add super stream", name="orders", vhost="/", partitions="3", arguments={"max-age": "7D"})
    assert broker.queue("orders-2")["arguments"]["x-max-age"] == "7D"
    for partition, total in ("orders-0", 2), ("orders-1", 5):
        broker.publish(partition, words(0, total))
        broker.api("PUT", f"stream/groups/%2F/{partition}/billing", {"offset": "first"})
    page.await_text("1 found")
    for address, label in ("exchanges/%2F/orders", "Unbind"), ("queues/%2F/orders-0", "Delete"):
        page.go(address)
        page.open(label)
        assert "orders-0 is a partition of the super stream orders" in page.text("dialog")
    page.go("super-streams/%2F/orders")
    page.await_text("on 2 of 3 partitions", card("Groups"))
    assert page.text(card("Groups") + " td:last-child") == "7" and page.text(card("Groups") + " a") == "orders-1"
    page.open("Delete")
    assert "3 partitions for good, with their groups and 7 messages" in page.text("dialog")
    page.confirm("Delete")
    assert broker.api("GET", "queues") == []


def test_a_stream_pages_its_groups_and_says_why_retention_has_not_acted(broker, page):
    broker.declare("s", "stream", max_length_bytes=10, stream_max_segment_size_bytes=2 ** 20)
    broker.publish("s", "a b")
    for number in range(21):
        broker.api("PUT", f"stream/groups/%2F/s/g{number:02}", {"offset": "next"})
    page.go("queues/%2F/s")
    page.await_text("It is over its max-length-bytes, but retention removes only whole segments")
    assert "closes at 1 MiB" in page.text() and "Segment size\n1 MiB" in page.text(".figures")
    page.click("Next", card("Groups"))
    page.await_text("g20", ".timeline")
    assert "g00" not in page.text(".timeline")


def test_the_vhost_the_search_and_the_order_are_kept_in_the_address(broker, page):
    broker.api("POST", "definitions", {"vhosts": [{"name": "a&b"}], "queues": [
        {"vhost": vhost, "name": name} for vhost, name in [("/", "q0"), ("a&b", "q1"), ("a&b", "q2"), ("a&b", "x")]]})
    page.go("queues")
    page.fill(filter="a&b")
    page.find("input[type=search]").send_keys("q")
    for order in "ascending", "descending":
        page.click("Name")
        page.find(f"th[aria-sort={order}]")
    page.driver.refresh()
    eventually(lambda: page.text("tbody a").split() == ["q2", "q1"])


def test_clients_are_found_by_name_user_and_vhost_and_closed_with_a_reason(broker, page):
    broker.api("PUT", "vhosts/shop", {})
    broker.ctl("add_user", "ann", "secret")
    broker.ctl("set_permissions", "-p", "shop", "ann", ".*", ".*", ".*")
    broker.declare("other", "classic")
    broker.read("other")
    channels = [pika.BlockingConnection(pika.ConnectionParameters(
        HOST, broker.node.port, "shop", pika.PlainCredentials("ann", "secret"),
        client_properties={"connection_name": name})).channel() for name in ("billing", "mailer", "spare")]
    for channel, queue in zip(channels, ("invoices", "mails")):
        channel.queue_declare(queue, durable=True)
        channel.basic_consume(queue, print)
    for listing in "channels", "connections":
        for text, found in ("ann", 3), ("SHOP", 3), ("billing", 1):
            page.go(f"{listing}?search={text}")
            page.await_text(f"{found} found")
    page.click(page.text("tbody a"))
    eventually(lambda: page.text(card("consumers") + " a") == "invoices")
    page.act("Close", reason="wegen Störung")
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="wegen Störung"):
        channels[0].queue_declare("q")
    page.go("users/ann")
    page.act("Close user's connections", reason="rotation")
    for channel in channels[1:]:
        with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="rotation"):
            channel.queue_declare("q")
    assert broker.count("other") == 0


def test_a_table_in_place_of_a_text_breaks_no_page(broker, page):
    table = {"toString": 1}
    connection = pika.BlockingConnection(
        pika.ConnectionParameters(HOST, broker.node.port, client_properties={"connection_name": table}))
    page.go("connections")
    page.await_text('{"toString":1}', "tbody")
    connection.close()
    broker.declare("q", "classic")
    broker.publish("q", "odd", headers={"x-last-death-reason": table})
    page.go("queues/%2F/q")
    page.click("Peek")
    page.await_text("odd", ".message")


def test_a_message_that_came_from_a_stream_can_be_deleted_from_a_queue(broker, page):
    broker.declare("q", "classic")
    broker.publish("q", "copied", headers={"x-stream-offset": 7})
    page.go("queues/%2F/q")
    page.click("Peek")
    page.find(".message summary").click()
    page.act("Delete message")
    assert broker.count("q") == 0
