"""The console never changes or ignores what was typed."""
import pika

from browser import card
from harness import eventually


def test_headers_keep_their_digits_types_and_commas(broker, page):
    broker.declare("q", "classic")
    page.go("queues/%2F/q")
    page.open("Publish")
    page.refuse("Publish", "would not stay 12e345", headers={"n": ("number", "12e345")})
    page.refuse("Publish", "does not fit into 64 bits", headers={"n": ("integer", "9" * 19)})
    page.refuse("Publish", "Use content_type", headers={}, properties={"content-type": "text/plain"})
    page.refuse("Publish", "Use correlation_id", properties={"correlationId": "7"})
    page.confirm("Publish", properties={"correlation_id": "007"},
                 headers={"id": ("integer", "1234567890123456789"), "v": "1.10", "to": "a, b"})
    _, properties, _ = broker.channel.basic_get("q")
    assert properties.headers == {"id": 1234567890123456789, "v": "1.10", "to": "a, b"}
    assert properties.correlation_id == "007"


def test_peek_rounds_nothing_and_cuts_a_body_between_characters(broker, page):
    broker.declare("q", "classic")
    headers = {"id": 1234567890123456789, "sum": 0.1 + 0.2, "price": 1.1, "text": "1.10"}
    broker.api("POST", "exchanges/%2F/amq.default/publish", {
        "routing_key": "q", "payload": "x" + "é" * 15_000, "payload_encoding": "string",
        "properties": {"headers": headers}})
    page.go("queues/%2F/q")
    page.click("Peek")
    page.find(".message summary").click()
    page.await_text('id = 1234567890123456789\nsum = 0.30000000000000004\nprice = 1.1\ntext = "1.10"', ".message")
    assert "éé… (the first" in page.text(".message") and "base64" not in page.text(".message")


def test_a_queue_takes_only_the_arguments_of_its_type(broker, page):
    page.go("queues")
    page.open("Add queue")
    page.find("dialog option[value=x-delivery-limit]")
    page.refuse("Add queue", "must be an integer", name="q", vhost="/", arguments={"x-delivery-limit": "two"})
    page.refuse("Add queue", "Use x-max-age", type="stream", arguments={"max-age": "7D"})
    eventually(lambda: not page.all("dialog option[value=x-delivery-limit]"))
    page.refuse("Add queue", "no effect here", type="quorum", arguments={"x-max-age": "7D"})
    page.confirm("Add queue", type="stream")
    assert broker.queue("q")["arguments"] == {"x-queue-type": "stream", "x-max-age": "7D"}


def test_a_vhost_whose_name_ends_with_a_space_is_not_taken_for_another(broker, page):
    for vhost in "shop", "shop%20":
        broker.api("PUT", f"vhosts/{vhost}", {})
    broker.ctl("add_user", "ann", "secret")
    page.go("users/ann")
    page.act("Add permission", vhost="shop ")
    assert [row["vhost"] for row in broker.api("GET", "users/ann/permissions")] == ["shop "]
    page.await_text("“shop ”", "tbody")


def test_add_replaces_nothing_and_says_so(broker, page):
    broker.api("POST", "definitions", {
        "vhosts": [{"name": "/", "description": "old"}], "queues": [{"vhost": "/", "name": "q", "type": "quorum"}],
        "exchanges": [{"vhost": "/", "name": "x", "type": "topic"}],
        "permissions": [{"vhost": "/", "user": "guest", "configure": "^[qx]", "write": ".*", "read": ".*"}],
        "bindings": [{"vhost": "/", "source": "x", "destination": "q", "destination_type": "queue",
                      "routing_key": "a b/~"}]})
    for kind in "policies", "operator-policies":
        broker.api("PUT", f"{kind}/%2F/p", {"pattern": "old", "definition": {"max-length": 5}})
    before = broker.api("GET", "definitions")
    policy = {"name": "p", "vhost": "/", "definition": {"max-length": "1"}}
    for address, label, submit, values in (
            ("policies", "Add policy", "Check", policy), ("policies", "Add operator policy", "Check", policy),
            ("vhosts", "Add virtual host", None, {"name": "/"}),
            ("users/guest", "Add permission", None, {"vhost": "/"}),
            ("users", "Add user", None, {"name": "guest", "password": "new"}),
            ("queues", "Add queue", None, {"name": "q", "vhost": "/"}),
            ("exchanges", "Add exchange", None, {"name": "x", "vhost": "/"}),
            ("exchanges/%2F/x", "Bind", None, {"destination": "q", "key": "a b/~"})):
        page.go(address)
        page.open(label)
        page.refuse(submit or label, "already", **values)
    assert broker.api("GET", "definitions") == before


def test_misspelt_tags_and_names_that_cannot_log_in_are_warned_of(page):
    page.go("users")
    page.open("Add user")
    page.fill(name="a:b", tags="monitoring, adminstrator")
    page.await_text("cannot log in", "dialog .warn")
    page.await_text("knows no tag “adminstrator”, so", "dialog .warn")


def test_a_group_with_a_binary_key_is_listed_after_a_restart_and_resumed(broker, page):
    broker.declare_with_dead_letters("q", "quorum", message_group_header="k", message_group_on_failure="pause")
    for body in "first", "second":
        broker.channel.basic_publish("", "q", body, pika.BasicProperties(headers={"k": b"\xff\x00"}))
    broker.read("q").expect("first").reject(requeue=False)
    broker.await_dead_letters("q", 1)
    broker.restart()
    eventually(lambda: broker.queue("q").get("paused_groups"))
    page.go("")
    page.await_text("1 paused group", card("Failing"))
    page.go("queues/%2F/q")
    page.await_text("/wA= base64\t1", card("Paused groups"))
    page.act("Resume", within=card("Paused groups"))
    broker.read("q").expect("second")
