"""Dead letters go back to the queue where they died."""
import concurrent.futures
import json
import signal

import pika
import pytest

from harness import eventually


def redrive(site, **body):
    return site.api("POST", "queues/%2F/dead/redrive", body)


def kill_all(site, queue, bodies):
    before = site.count("dead")
    reader = site.read(queue)
    deliveries = reader.take(len(bodies.split()))
    assert [delivery.body for delivery in deliveries] == bodies.split()
    for delivery in deliveries:
        delivery.reject(requeue=False)
    reader.close()
    site.await_dead_letters(queue, before + len(deliveries))


def forge(site, bodies, queue, exchange="", key="key"):
    death = {"queue": queue, "reason": "rejected", "exchange": exchange, "routing-keys": [key]}
    site.publish("dead", bodies, headers={"x-death": [death]})


def test_letters_return_as_they_were_published(site, kind):
    site.declare_with_dead_letters("q", kind, deduplication_window=3600_000)
    site.declare("bystander", "classic")
    for queue in "q", "bystander":
        site.channel.queue_bind(queue, "amq.direct", "key")
    for body in "abc":
        site.publish("key", body, "amq.direct", message_id=body, headers={"own": 1})
    kill_all(site, "q", "a b c")
    site.disrupt("dead")
    assert redrive(site, count=2) == {"moved": 2}
    assert site.count("dead") == 1
    assert json.loads(site.ctl("redrive", "dead", "--formatter", "json")) == {"moved": 1}
    site.disrupt("q")
    assert (site.count("dead"), site.count("bystander")) == (0, 3)
    for body in b"a", b"b", b"c":
        method, properties, got = site.channel.basic_get("q", auto_ack=True)
        assert (got, method.exchange, method.routing_key) == (body, "amq.direct", "key")
        assert properties.headers["own"] == 1 and properties.headers["x-death"][0]["queue"] == "q"


def test_the_delivery_count_starts_afresh(broker):
    broker.declare_with_dead_letters("q", "quorum", delivery_limit=1)
    broker.publish("q", "m")
    for _ in range(2):
        reader = broker.read("q")
        first = reader.expect("m")
        assert "x-delivery-count" not in first.headers and not first.redelivered
        first.reject()
        reader.expect("m").reject()
        eventually(lambda: broker.count("dead") == 1)
        reader.close()
        broker.api("POST", "queues/%2F/dead/get", {"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"})
        assert redrive(broker, reason="rejected") == {"moved": 0, "skipped": {"not_selected": 1}}
        assert broker.ctl("redrive", "dead", "--reason", "delivery_limit") == "Moved 1 messages\n"


def test_what_cannot_move_stays_in_order_and_unchanged(broker, kind):
    broker.declare("dead", kind)
    broker.declare("q", "quorum")
    broker.declare("full", "classic", max_length=1, overflow="reject-publish")
    broker.declare("stream", "stream")
    broker.publish("dead", "plain")
    forge(broker, "a", "q")
    forge(broker, "orphan", "missing")
    forge(broker, "fits refused later", "full")
    forge(broker, "streamed", "stream")
    forge(broker, "long", "q", key="k" * 256)
    broker.publish("dead", "odd", headers={"x-death": [1]})
    forge(broker, "b", "q")
    skipped = {"from_stream": 1, "not_dead": 3, "queue_missing": 1, "refused": 2}
    assert redrive(broker) == {"moved": 3, "skipped": skipped}
    broker.read("q").expect("a b")
    for delivery in broker.read("dead").expect("plain orphan refused later streamed long odd"):
        assert not delivery.redelivered and "x-delivery-count" not in delivery.headers


def test_it_ends_although_letters_die_again_at_once(broker):
    broker.declare_with_dead_letters("q", "classic", max_length=0)
    broker.publish("q", "a b c")
    eventually(lambda: broker.count("dead") == 3)
    assert redrive(broker) == {"moved": 3}
    eventually(lambda: broker.count("dead") == 3)


def test_each_target_needs_permission(broker):
    for queue in "dead", "q", "secret":
        broker.declare(queue, "classic")
    broker.channel.queue_bind("q", "amq.direct", "key")
    forge(broker, "forged", "secret", "amq.direct")
    forge(broker, "honest", "q", "amq.direct")
    broker.api("PUT", "users/u", {"password": "p", "tags": "management"})

    def attempt(read, write):
        broker.api("PUT", "permissions/%2F/u", {"configure": "^$", "read": read, "write": write})
        return broker.http("POST", "queues/%2F/dead/redrive", {}, "u:p")

    assert attempt("^$", ".*").status == attempt(".*", "^$").status == 401
    assert broker.count("dead") == 2
    answer = attempt("^dead$", "^amq.direct$")
    assert answer.status == 401 and answer.json["reason"].startswith("1 moved")
    assert (broker.count("q"), broker.count("secret")) == (1, 0)
    assert attempt("^dead$", "^amq.default$") == (200, {"moved": 1})


def test_bad_requests_are_refused(broker):
    broker.declare("dead", "quorum")
    broker.declare("stream", "stream")
    for queue, body, status in ("dead", {"count": -1}, 400), ("dead", {"reason": "x"}, 400), ("missing", {}, 404):
        assert broker.http("POST", f"queues/%2F/{queue}/redrive", body).status == status
    assert broker.http("POST", "queues/%2F/stream/redrive", {}).status == 400
    assert broker.http("POST", "queues/%2F/dead/redrive") == (200, {"moved": 0})


@pytest.mark.parametrize("victim", ["dead", "q"])
def test_a_crash_in_the_middle_loses_none(site, victim):
    site.declare("dead", "quorum")
    site.declare("q", "quorum", queue_leader_locator="balanced")
    bodies = {str(number) for number in range(10_000)}
    channel = site.connect().connection.channel()
    channel.tx_select()
    properties = pika.BasicProperties(delivery_mode=2, headers={"x-death": [{"queue": "q"}]})
    for body in bodies:
        channel.basic_publish("", "dead", body, properties)
    channel.tx_commit()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        pool.submit(site.http, "POST", "queues/%2F/dead/redrive", {})
        eventually(lambda: site.count("q"))
        site.disrupt(victim)
    eventually(lambda: redrive(site) and site.queue("dead")["messages"] == 0)
    count = site.count("q")
    assert {delivery.body for delivery in site.read("q", 0).take(count)} == bodies


def test_a_dead_letter_queue_with_groups_of_its_own_is_emptied(site, kind):
    site.declare("dead", kind, message_group_header="key")
    site.declare("q", "quorum")
    site.publish("dead", "a b c", headers={"key": "one", "x-death": [{"queue": "q", "reason": "rejected"}]})
    site.disrupt("dead")
    assert redrive(site) == {"moved": 3}
    site.read("q").expect("a b c")


def test_suspects_in_the_dead_letter_queue_are_moved_too(broker, kind):
    broker.declare("dead", kind, isolate_failures=True)
    broker.declare("q", "quorum")
    broker.publish("dead", "plain")
    forge(broker, "a b", "q")
    reader = broker.read("dead")
    reader.expect("plain a b")
    reader.close()
    assert redrive(broker) == {"moved": 2, "skipped": {"not_dead": 1}}
    broker.read("q").expect("a b")
    broker.read("dead").expect("plain")


@pytest.mark.parametrize("site", [3], indirect=True)
@pytest.mark.parametrize("mishap", ["timeout", "crash"])
def test_what_a_redrive_holds_is_never_counted_as_returned(site, mishap):
    keeper, mover, stalled = site.nodes
    site.declare("dead", "classic", delivery_limit=0, **({"visibility_timeout": 1} if mishap == "timeout" else {}))
    site.publish("dead", "plain")
    forge(site, "letter", "q")
    site.nodes = [stalled, mover, keeper]
    site.connect().queue_declare("q", durable=True)
    site.nodes = [mover, keeper, stalled]
    stalled.process.send_signal(signal.SIGSTOP)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        try:
            call = pool.submit(site.http, "POST", "queues/%2F/dead/redrive", {})
            eventually(lambda: site.count("dead") == 0 or call.done())
            if mishap == "crash":
                mover.stop(signal.SIGKILL)
        finally:
            stalled.process.send_signal(signal.SIGCONT)
    if mishap == "crash":
        mover.start()
    assert "x-delivery-count" not in site.read("dead", 1).expect("plain").headers
