"""A queue that no node serves never seems empty."""
import signal
import subprocess
import urllib.request

import pika
import pytest

from harness import HOST, PATIENCE, PROGRAM, eventually


def everywhere(site):
    """The queue's row, alone and in a listing, and the totals that include it."""
    return [site.queue("q"), site.api("GET", "queues")[0], site.api("GET", "vhosts/%2F"),
            site.api("GET", "overview")["queue_totals"]]


def fill(site, kind):
    site.declare("q", kind)
    site.publish("q", "a b c")
    eventually(lambda: all(row.get("messages") == 3 and "stale" not in row for row in everywhere(site)))
    return next(node for node in site.nodes if node.name == site.queue("q")["node"])


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "paused"])
def test_a_classic_queue_whose_node_is_down_has_no_counts(cluster, how):
    home = fill(cluster, "classic")
    cluster.prefer(next(node for node in cluster.nodes if node is not home))
    home.process.send_signal(how)
    for row in everywhere(cluster):
        assert row["stale"] is True and not {"messages", "messages_ready", "messages_details"} & row.keys()
    listed = subprocess.run([PROGRAM + "ctl", "--data-dir", cluster.node.data, "-s", "list_queues"],
                            capture_output=True, text=True, timeout=PATIENCE)
    assert listed.stdout == "q\t\n" and "stale or missing" in listed.stderr

    home.stop(signal.SIGKILL)
    home.start()
    eventually(lambda: all(row.get("messages") == 3 and "stale" not in row for row in everywhere(cluster)))


@pytest.mark.parametrize("kind", ["quorum", "stream"])
@pytest.mark.parametrize("survivor", ["leader", "follower"])
def test_a_queue_without_a_majority_has_the_counts_of_its_last_replica(cluster, kind, survivor):
    leader = fill(cluster, kind)
    cluster.channel.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "direct"})
    cluster.prefer(next(node for node in cluster.nodes if (node is leader) == (survivor == "leader")))
    # With one node down, a confirm shows that both others have all messages.
    spare = next(node for node in cluster.nodes[1:] if node is not leader)
    spare.stop(signal.SIGKILL)
    channel = cluster.connect()
    channel.basic_publish("", "q", "d")
    channel.basic_publish("later", "", "", pika.BasicProperties(headers={"x-delay": 3600_000}))
    next(node for node in cluster.nodes[1:] if node.is_up).stop(signal.SIGKILL)
    eventually(lambda: cluster.queue("q")["state"] == "minority")
    for row in everywhere(cluster):
        assert (row["stale"], row["messages"], row["messages_ready"]) == (True, 4, 4)
    eventually(lambda: cluster.api("GET", "exchanges/%2F/later").get("stale"))
    assert cluster.api("GET", "exchanges/%2F/later")["messages_delayed"] == 1
    for node in cluster.nodes[1:]:
        node.launch()
    for node in cluster.nodes[1:]:
        node.await_start()


def test_only_the_node_that_serves_a_queue_has_a_series_for_its_length(cluster, kind):
    leader = fill(cluster, kind)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for node in cluster.nodes:
        with opener.open(f"http://{HOST}:{node.metrics_port}/metrics/per-object", timeout=PATIENCE) as page:
            lengths = [line.split()[-1] for line in page if line.startswith(b"rabbitmq_queue_messages{")]
        assert lengths == ([b"3"] if node is leader else [])


def test_only_the_totals_that_include_such_a_queue_are_stale(cluster):
    home = fill(cluster, "classic")
    cluster.api("PUT", "vhosts/other", {})
    cluster.api("PUT", "queues/other/r", {"durable": True, "arguments": {"x-queue-type": "quorum"}})
    home.stop(signal.SIGKILL)
    eventually(lambda: "stale" not in cluster.api("GET", "vhosts/other"))
    assert cluster.api("GET", "queues/other/r")["messages"] == 0
    assert cluster.api("GET", "vhosts/%2F")["stale"]
    home.start()
