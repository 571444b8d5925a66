"""The metrics and fields that RabbitMQ's dashboards and monitoring agents read, and our own dashboard."""
import pathlib
import re
import signal
import urllib.request

from harness import HOST, eventually

MONITORING = pathlib.Path(__file__).parents[2] / "packaging/monitoring"


def test_sums_over_the_nodes_count_each_thing_once_and_a_dead_node_shows(cluster):
    def total(name):
        return sum(cluster.through(node).metric(name) for node in cluster.nodes if node.is_up)
    cluster.declare("q", "quorum")
    cluster.declare("c", "classic")
    cluster.publish("q", "abc de", timestamp=1700000000)
    readers = [cluster.through(node).read("c") for node in cluster.nodes]
    assert (total("rabbitmq_queues"), total("rabbitmq_consumers"), total("rabbitmq_queue_consumers")) == (2, 3, 3)
    assert total("rabbitmq_queue_messages_bytes") == 5 == total("rabbitmq_message_size_bytes_sum")
    assert cluster.metric("rabbitmq_queue_head_message_timestamp", "/metrics/per-object") == 1700000000
    assert cluster.queue("q")["message_bytes"] == 5 and len(readers) == cluster.queue("c")["consumers"]
    assert cluster.api("GET", f"nodes/{cluster.nodes[1].name}/memory")["memory"]["total"]["rss"] > 0
    assert total("rabbitmq_unreachable_cluster_peers_count") == 0
    for node in cluster.nodes[1:]:
        node.stop(signal.SIGKILL)
    eventually(lambda: cluster.metric("rabbitmq_unreachable_cluster_peers_count") == 2)
    eventually(lambda: cluster.metric("leveret_cut_off"))
    for node in cluster.nodes[1:]:
        node.start()


def test_our_dashboard_and_alerts_name_only_metrics_that_exist(start, tmp_path):
    broker = start(f"object_store.url = file://{tmp_path}/store")
    broker.declare("s", "stream")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{HOST}:{broker.node.metrics_port}/metrics/per-object") as page:
        served = set(re.findall(r"^\w+", page.read().decode(), re.MULTILINE))
    used = {name for file in MONITORING.iterdir() for name in re.findall(r"(?:leveret|rabbitmq)_\w+", file.read_text())}
    assert len(used) > 10 and used <= served
