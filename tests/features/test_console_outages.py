"""The console never shows old or unknown data as current."""
import signal

from browser import card
from harness import eventually, flip_bit


def test_a_frozen_broker_is_noticed_and_what_it_last_said_is_dimmed_and_dated(broker, page):
    broker.declare("q", "quorum")
    page.go("queues/%2F/q")
    page.open("Delete")
    assert "0 messages" in page.text("dialog") and not page.all(".old")
    broker.node.process.send_signal(signal.SIGSTOP)
    try:
        page.await_text("The broker does not answer. What this page shows is from", ".status")
        page.await_text("an unknown number of messages", "dialog")
        assert "As of" in page.text("main")
        assert [page.find(part).value_of_css_property("opacity") for part in (".about", ".figures")] == ["0.5"] * 2
    finally:
        broker.node.process.send_signal(signal.SIGCONT)
    eventually(lambda: not page.all(".unreachable") and "0 messages" in page.text("dialog"))


def test_a_chart_has_no_line_before_the_start(broker, page):
    totals = broker.api("GET", "overview?lengths_age=600&lengths_incr=300")["queue_totals"]
    assert [sample["before_start"] for sample in totals["messages_details"]["samples"][1:]] == [True] * 2
    page.click("1 day")
    # Only the newest sample can have a value, and one point makes no line.
    eventually(lambda: len(page.all("canvas")) == 2 and page.driver.execute_script("""
        return [...document.querySelectorAll("canvas")].every((canvas) => {
            const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width * 0.9, canvas.height)
            const isColoured = ([red, green, blue, alpha]) =>
                alpha > 128 && Math.max(red, green, blue) - Math.min(red, green, blue) > 60
            return data.every((_, at) => at % 4 || !isColoured(data.subarray(at, at + 4)))
        })"""))


def test_alarms_are_shown_to_everyone_and_forbidden_buttons_to_nobody(broker, page):
    for name, tag in ("ann", "management"), ("bob", "monitoring"):
        broker.api("PUT", f"users/{name}", {"password": "secret", "tags": tag})
        broker.ctl("set_permissions", name, ".*", ".*", ".*")
    broker.api("PUT", "policies/%2F/p", {"pattern": "q", "definition": {"max-length": 1}})
    broker.declare("q", "classic")
    broker.ctl("set_disk_free_limit", "1000000GB")
    page.switch_user("ann", "secret")
    page.go("policies")
    page.await_text("node1@localhost is low on disk space", ".status")
    page.await_text("max-length = 1")
    assert not page.buttons() & {"Add policy", "Add operator policy", "Edit", "Delete"}
    page.go("definitions")
    page.await_text("needs the tag administrator")
    page.switch_user("bob", "secret")
    page.go("cluster")
    page.await_text("alarm", card("Nodes"))
    assert "Drain" not in page.buttons()
    page.go("connections")
    page.click(eventually(lambda: page.text("tbody a")))
    page.await_text("publisher_confirms", card("Client"))
    assert not any("Close" in button for button in page.buttons())


def test_damage_is_announced_listed_and_acknowledged(broker, browser):
    broker.declare("orders", "quorum")
    # Such a large message goes straight into a segment.
    broker.publish("orders", "first-order second-order third-order", headers={"padding": "x" * 40000})
    broker.restart()
    flip_bit(broker.node.data / "segments", b"second-order")
    broker.node.tool("leveretctl", "scrub", status=65)
    browser.visit(broker)
    browser.click("1 damage report", ".status")
    browser.await_text("1 to 1", card("Damage"))
    assert browser.text(card("Damage") + " a") == "orders"
    browser.act("Acknowledge")
    assert broker.api("GET", "damage") == []
    eventually(lambda: not browser.text(".status"))


def test_three_nodes_are_drained_and_lost_one_by_one(cluster, browser):
    page, (_, second, third) = browser, cluster.nodes
    cluster.declare("safe", "quorum")
    cluster.publish("safe", "a")
    cluster.api("PUT", "queues/%2F/lone", {"durable": True, "node": third.name})
    cluster.publish("lone", "a b")
    page.visit(cluster)
    page.go("cluster")
    page.await_text("has all its members", card("Short of members"))
    page.act("Drain", within="tbody tr:nth-child(2)")
    page.await_text("maintenance", "tbody tr:nth-child(2)")
    assert [node["being_drained"] for node in cluster.api("GET", "nodes")] == [False, True, False]
    page.act("Revive")
    page.act("Rebalance")

    third.stop()
    eventually(lambda: cluster.queue("safe").get("degraded") and cluster.queue("safe")["leader"])
    cluster.publish("safe", "b")
    page.go("cluster")
    page.await_text("node3@localhost is down. One more failure loses the majority.")
    page.await_text("at risk\t2 of 3 up", card("Short of members"))
    page.await_text("lone", card("Unavailable"))
    page.await_text("safe", card("Replica lag"))
    page.go("queues/%2F/safe")
    page.await_text("node3@localhost\tdown", card("Members"))
    assert not page.all(".about .good")
    page.go("queues/%2F/lone")
    page.await_text("It is unavailable")
    assert page.text(".figures dd").split()[:3] == ["–"] * 3
    page.open("Delete")
    assert "an unknown number of messages" in page.text("dialog")
    page.go("vhosts")
    page.open("Delete")
    assert "an unknown number of messages (at least 2 when last seen)" in page.text("dialog")
    page.go("policies")
    page.open("Add policy")
    page.submit("Check", name="p", vhost="/", pattern="lone", definition={"max-length": "1"})
    page.await_text("What 1 unavailable queue would lose is unknown", card("Dry run") + " .bad")

    second.stop()
    eventually(lambda: cluster.queue("safe").get("stale"))
    page.go("cluster")
    page.await_text("The majority is lost")
    page.await_text("safe", card("Unavailable"))
    page.await_text("cut off from the cluster's majority", ".status")
    report = cluster.api("PUT", "policies/%2F/p?dry_run=true", {"pattern": "safe", "definition": {"max-length": 1}})
    assert [row["error"] for row in report["queues"]] == ["its node, or most of its members, are down"]
