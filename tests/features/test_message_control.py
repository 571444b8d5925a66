"""Searching, deleting and moving messages, listing who holds them, pausing a queue, and finding its dead letters."""
import os
import pathlib
import random
import re
import subprocess

import pytest

from harness import PATIENCE, PROGRAM, eventually
from streams import words
from wire import Amqp, publish_frames

PERSISTENT = b"\x10\0\2"


def peek(site, queue="q", **members):
    return site.api("POST", f"queues/%2F/{queue}/peek", {"count": 30000, **members})


def bodies(site, queue="q", **members):
    return " ".join(row["payload"] for row in peek(site, queue, **members))


def delete(site, body, **members):
    row, = (row for row in peek(site, **members) if row["payload"] == body)
    site.api("DELETE", f"queues/%2F/q/messages/{row['id']}")
    return row["id"]


def fill(site, queue, count, padding=0):
    """Quicker than waiting for each confirm."""
    client, before = Amqp(site.node), site.count(queue)
    client.send(b"".join(publish_frames(queue, str(number).encode().ljust(padding), properties=PERSISTENT)
                         for number in range(count)))
    eventually(lambda: site.count(queue) == before + count)


def dead_letters(site, queue="q"):
    return {row["queue"]: row["by_reason"] for row in site.api("GET", f"queues/%2F/{queue}/dead-letters")["targets"]}


def reject(site, queue, names):
    site.publish(queue, names)
    reader = site.read(queue)
    for delivery in reader.take(len(names.split())):
        delivery.reject(requeue=False)
    reader.close()


@pytest.mark.parametrize("queue_type", ["classic", "stream"])
def test_a_search_finds_headers_and_text_within_its_limit(broker, queue_type):
    broker.declare("q", queue_type)
    broker.publish("q", "apple pear", headers={"n": 7})
    broker.publish("q", "grape", headers={"n": "7", "kind": "vine"})
    broker.publish("q", "éé")
    assert bodies(broker, headers={"n": 7}) == "apple pear grape"
    assert bodies(broker, headers={"n": "7", "kind": None}, contains="ap") == "apple"
    assert bodies(broker, contains="ap", scan_limit=2) == "apple"
    assert bodies(broker, contains="ap", scan_limit=2, offset=2) == "grape"
    assert bodies(broker, offset=3, truncate=3) == "é"
    assert len({row["id"] for row in peek(broker)}) == 4
    assert "grape" in broker.ctl("peek", "q", "--headers", '{"kind": "vine"}')


def test_deleted_messages_stay_deleted_wherever_they_waited(site, kind):
    site.declare("q", kind)
    fill(site, "q", 600, padding=1000)  # More than a queue without consumers keeps in memory.
    reader = site.read("q", prefetch=5)
    reader.take(5)
    held = site.api("GET", "queues/%2F/q/unacked")[0]["id"]
    assert "holds that message" in site.http("DELETE", f"queues/%2F/q/messages/{held}").json["reason"]
    reader.close()
    eventually(lambda: site.count("q") == 600)
    ids = {int(row["payload"]): row["id"] for row in peek(site, truncate=4)}
    victims = [0, 3, 5, 6, 599, *random.Random(1).sample(range(7, 599), 10)]
    for victim in victims[:-3]:
        site.through(site.nodes[-1]).ctl("delete_message", "q", ids[victim])
    assert site.http("DELETE", f"queues/%2F/q/messages/{ids[599]}").status == 404
    site.disrupt("q")
    eventually(lambda: site.queue("q").get("messages") == 588)
    for victim in victims[-3:]:
        site.http("DELETE", f"queues/%2F/q/messages/{ids[victim]}")  # A second change of leader may turn it into a 404.
    assert (site.count("q"), site.queue("q")["message_bytes"]) == (585, 585000)
    reader = site.read("q", prefetch=1000)
    assert [int(delivery.body) for delivery in reader.take(585)] == sorted(set(ids) - set(victims))
    reader.expect_nothing()


def test_a_deleted_message_is_passed_over_without_a_restart(broker, kind):
    broker.declare("q", kind)
    fill(broker, "q", 400, padding=1000)
    ids = [row["id"] for row in peek(broker, truncate=0)]
    for victim in (1, 350, 351, 399):
        broker.api("DELETE", f"queues/%2F/q/messages/{ids[victim]}")
    broker.publish("q", "400")
    reader = broker.read("q", prefetch=1000)
    assert [int(delivery.body) for delivery in reader.take(397)] == sorted(set(range(401)) - {1, 350, 351, 399})
    reader.channel.basic_ack(0, multiple=True)
    reader.expect_nothing()
    broker.restart()
    assert broker.count("q") == 0


def test_retried_blocked_and_parked_messages_can_be_deleted(broker, kind):
    broker.declare("q", kind, message_group_header="g", delayed_retry_min=3600000, delayed_retry_type="all")
    broker.publish("q", "a b c d", headers={"g": 1})
    reader = broker.read("q")
    reader.expect("a").reject()
    eventually(lambda: broker.queue("q")["messages_delayed"] == 1)
    delete(broker, "c")
    old_id = delete(broker, "a")
    reader.expect("b").ack()
    reader.expect("d").ack()
    reader.close()
    broker.channel.queue_delete("q")
    broker.declare("q", kind, dead_letter_exchange="missing")
    reject(broker, "q", "x y")
    eventually(lambda: broker.queue("q")["messages_parked"] == 2)
    assert broker.http("DELETE", f"queues/%2F/q/messages/{old_id}").status == 404
    delete(broker, "x", parked=True)
    answer = broker.api("GET", "queues/%2F/q/dead-letters")
    assert answer == {"exchange": "missing", "exchange_exists": False, "targets": []}
    assert broker.ctl("move_messages", "q", "q", "--parked") == "Moved 1 messages\n"
    assert (bodies(broker), bodies(broker, parked=True)) == ("y", "")


def test_a_move_keeps_order_and_properties_and_leaves_the_rest(site, kind):
    site.declare("q", kind, single_active_consumer=True)
    site.through(site.nodes[-1]).declare("to", "classic", max_length=4, overflow="reject-publish")
    site.channel.queue_bind("q", "amq.direct", "key")
    for body in "abcdefgh":
        site.publish("key", body, "amq.direct", headers={"vowel": body in "ae"}, message_id=body)
    site.api("PUT", "queues/%2F/q/pause")
    before = peek(site)
    assert site.api("POST", "queues/%2F/q/move", {"to": "to", "headers": {"vowel": False}, "count": 3}) == {"moved": 3}
    for moved, original in zip(peek(site, "to"), before[1:4], strict=True):
        assert all(moved[key] == original[key] for key in ("payload", "properties", "exchange", "routing_key"))
    refusal = site.http("POST", "queues/%2F/q/move", {"to": "to"})
    assert (refusal.status, refusal.json["reason"]) == (400, "1 moved, but queue 'to' in vhost '/' refused a message")
    assert [site.http("POST", "queues/%2F/q/move", {"to": to}).status for to in ("q", "", "missing")] == [400, 400, 404]
    assert bodies(site, "to") == "b c d a"
    site.ctl("resume_queue", "q")
    site.read("q").expect("e f g h")


def test_a_move_is_not_deduplicated(site, kind):
    site.declare("q", kind, deduplication_window=3600000)
    site.declare("held", kind)
    site.publish("q", "a", message_id="same")
    site.publish("held", "b", message_id="same")
    for node in site.nodes:
        site.through(node).api("POST", "queues/%2F/q/move", {"to": "held"})
        assert site.through(node).api("POST", "queues/%2F/held/move", {"to": "q"}) == {"moved": 2}
    site.publish("q", "duplicate", message_id="same")
    assert bodies(site) == "b a"


def test_a_crash_during_a_move_loses_nothing(site):
    site.declare("q", "quorum")
    site.declare("to", "quorum")
    fill(site, "q", 5000)
    site.prefer(site.leader("q"))
    mover = subprocess.Popen([PROGRAM + "ctl", "--data-dir", site.nodes[-1].data, "move_messages", "q", "to"])
    eventually(lambda: site.count("to"))
    site.disrupt("q")
    mover.wait(PATIENCE)
    eventually(lambda: site.http("POST", "queues/%2F/q/move", {"to": "to"}).status == 200
               and not site.queue("q")["messages"])
    assert " ".join(dict.fromkeys(bodies(site, "to").split())) == words(0, 5000)


def test_unacked_lists_the_holders_on_all_nodes(cluster):
    cluster.declare("q", "quorum")
    cluster.declare("other", "classic")
    cluster.publish("q", "a b c d")
    cluster.publish("other", "x")
    ids = [row["id"] for row in peek(cluster)]
    reader = cluster.through(cluster.nodes[1]).read("q", prefetch=2)
    reader.expect("a b")
    getter = cluster.through(cluster.nodes[2]).connect()
    assert [getter.basic_get(queue)[2] for queue in ("other", "q")] == [b"x", b"c"]
    rows = cluster.api("GET", "queues/%2F/q/unacked")
    assert [(row["id"], row["consumer_tag"], row["node"][:5], row["user"]) for row in rows] == [
        (ids[0], reader.tag, "node2", "guest"), (ids[1], reader.tag, "node2", "guest"), (ids[2], "", "node3", "guest")]
    assert rows[0]["channel"] == rows[0]["connection"] + " (1)"
    eventually(lambda: cluster.api("GET", "queues/%2F/q/unacked")[0]["held_ms"] > rows[0]["held_ms"])
    assert reader.tag in cluster.ctl("list_unacked", "q")


def test_a_pause_outlasts_a_crash_and_stops_only_deliveries(site, kind):
    site.declare("q", kind, max_length=2)
    site.publish("q", "a")
    reader = site.read("q")
    held = reader.expect("a")
    site.through(site.nodes[-1]).ctl("pause_queue", "q")
    held.ack()
    site.publish("q", "b c d")
    reader.expect_nothing()
    assert site.channel.basic_get("q")[0] is None and bodies(site) == "c d"
    site.disrupt("q")
    site.restart()
    eventually(lambda: site.queue("q")["state"] == "paused")
    reader = site.read("q")
    reader.expect_nothing()
    assert site.ctl("list_queues", "--online", "--no-table-headers", "name") == "q\n"
    site.api("DELETE", "queues/%2F/q/pause")
    reader.expect("c d")
    eventually(lambda: site.queue("q")["state"] == "running")


def test_dead_letters_are_counted_behind_a_second_exchange_in_a_shared_queue(site):
    for exchange in ("dlx", "second"):
        site.channel.exchange_declare(exchange, "topic", durable=True)
    site.channel.exchange_bind("second", "dlx", "#")
    site.through(site.nodes[-1]).declare("dead", "quorum")
    site.declare("unrelated", "classic")
    site.channel.queue_bind("dead", "second", "#")
    site.channel.queue_bind("unrelated", "dlx", "unrelated")
    site.declare("noisy", "classic", dead_letter_exchange="dlx", dead_letter_routing_key="k", max_length=0)
    site.declare("q", "quorum", dead_letter_exchange="dlx")
    Amqp(site.node).send(publish_frames("noisy", b"n", properties=PERSISTENT) * 5000)
    eventually(lambda: site.count("dead") == 5000)
    reject(site, "q", "a b")
    site.publish("q", "c", expiration="0")
    site.await_dead_letters("q", 5003)
    assert dead_letters(site) == {"unrelated": {}, "dead": {"rejected": 2, "expired": 1}}
    assert dead_letters(site, "noisy") == {"dead": {"maxlen": 5000}}
    site.channel.basic_get("dead", auto_ack=True)
    answer = site.api("POST", "queues/%2F/dead/redrive", {"queue": "q", "count": 1})
    assert answer == {"moved": 1, "skipped": {"not_selected": 4999}}
    assert dead_letters(site, "noisy") == {"dead": {"maxlen": 4999}}
    site.disrupt("dead")
    eventually(lambda: dead_letters(site)["dead"] == {"rejected": 1, "expired": 1})
    assert "dead\t2\t" in site.ctl("list_dead_letters", "q")


def test_a_redriven_message_is_live(broker, kind):
    broker.declare("dead", kind, dead_letter_exchange="", dead_letter_routing_key="dead")
    broker.declare("q", kind, dead_letter_exchange="", dead_letter_routing_key="dead")
    reject(broker, "q", "a")
    eventually(lambda: dead_letters(broker) == {"dead": {"rejected": 1}})
    broker.ctl("redrive", "dead")
    broker.api("POST", "queues/%2F/q/get", {"count": 1, "ackmode": "ack_requeue_true", "encoding": "auto"})
    assert peek(broker)[0]["redriven"]
    assert broker.ctl("redrive", "q") == "Moved 0 messages\nLeft 1: not_dead\n"
    broker.ctl("move_messages", "q", "dead")
    assert dead_letters(broker) == {"dead": {}} and bodies(broker, "dead") == "a"


def test_a_paused_group_with_a_binary_name_is_counted_after_a_restart(broker, kind):
    def paused():
        return [(row["group_base64"], row["messages"]) for row in broker.api("GET", "queues/%2F/q/paused-groups")]
    broker.declare("q", kind, message_group_header="g", message_group_on_failure="pause")
    broker.publish("q", "a b c", headers={"g": b"\xff\0"})
    reader = broker.read("q")
    reader.expect("a").reject(requeue=False)
    reader.close()
    broker.publish("q", "other", headers={"g": "fine"})
    broker.publish("q", "d", headers={"g": b"\xff\0"})
    assert paused() == [("/wA=", 3)]
    broker.restart()
    assert paused() == [("/wA=", 3)] and broker.queue("q")["paused_groups"] == 1 and broker.queue("q")["failure_score"]
    broker.ctl("resume", "q", "--base64", "/wA=")
    broker.read("q").expect("b other")


def test_each_operation_needs_its_permission(broker):
    def statuses(configure, write, read):
        broker.ctl("set_permissions", "ann", configure, write, read)
        return [broker.http(method, f"queues/%2F/q/{path}", {"to": "dead"}, "ann:secret").status
                for method, path in calls]
    broker.declare_with_dead_letters("q", "classic")
    broker.publish("q", "a b")
    broker.api("PUT", "users/ann", {"password": "secret", "tags": "management"})
    calls = [("PUT", "pause"), ("DELETE", "pause"), ("GET", "unacked"), ("GET", "dead-letters"),
             ("DELETE", "messages/" + peek(broker)[0]["id"]), ("POST", "move")]
    assert statuses("", ".*", "") == [401] * 6
    assert statuses("", "", "^q$") == [401, 401, 200, 200, 204, 401]
    target, = broker.http("GET", "queues/%2F/q/dead-letters", login="ann:secret").json["targets"]
    assert target["messages"] is None and "refused" in target["error"] and bodies(broker) == "b"
    assert statuses("^q$", "^amq.default$", "^q$") == [204, 204, 200, 200, 404, 200]


def test_the_runbook_turns_a_classic_queue_into_a_quorum_queue(site):
    guide = (pathlib.Path(__file__).parents[2] / "docs/guide/managing-messages.md").read_text()
    site.declare("orders", "classic")
    site.channel.queue_bind("orders", "amq.topic", "order.#")
    site.publish("order.new", "a b c", "amq.topic")
    variables = {"PATH": f"{os.path.dirname(PROGRAM)}:{os.environ['PATH']}",
                 "LEVERET_DATA_DIR": str(site.nodes[-1].data)}
    subprocess.run(["sh", "-c", re.findall(r"```sh\n(.*?)```", guide, re.DOTALL)[-1]], env=os.environ | variables,
                   check=True, timeout=PATIENCE)
    site.publish("order.new", "d", "amq.topic")
    assert [(row["name"], row["type"]) for row in site.api("GET", "queues")] == [("orders", "quorum")]
    site.read("orders").expect("a b c d")
