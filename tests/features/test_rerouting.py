"""A dead letter that waits for a queue on another node is routed again when that queue is deleted."""
import signal

import pytest

from harness import eventually


@pytest.mark.parametrize("strategy", ["at-least-once", "at-most-once"])
def test_dead_letters_outlast_the_deletion_of_their_unavailable_target(cluster, strategy):
    cluster.declare("old", "quorum", quorum_initial_group_size=1)
    cluster.channel.queue_bind("old", "amq.fanout")
    cluster.declare("new", "quorum")
    cluster.declare("q", "quorum", dead_letter_exchange="amq.fanout", dead_letter_strategy=strategy,
                    overflow="reject-publish")
    cluster.publish("q", "a b c")
    home = cluster.leader("old")
    home.stop(signal.SIGKILL)

    reader = cluster.read("q")
    for delivery in reader.take(3):
        delivery.reject(requeue=False)
    reader.sync()
    eventually(lambda: cluster.queue("q")["messages_dlx"] == 3)
    reader.channel.queue_bind("new", "amq.fanout")
    cluster.api("DELETE", "queues/%2F/old")
    assert {delivery.body for delivery in cluster.read("new").take(3)} == {"a", "b", "c"}
    home.start()
