"""What a cluster does before its feature version rises, what holds that back, and what it refuses afterwards."""
import shutil

import pika
import pytest

import format_sample
from format_checks import check_sample
from harness import PROGRAM, contents, eventually
from versions import RELEASED, RISE, assert_no_rise, await_rise, await_spare, feature_version, switch

TOO_EARLY = "needs cluster feature version 2, and the cluster has 1"


def supported_versions(site):
    return [(row["feature_version"], row["supported_feature_version"]) for row in site.api("GET", "nodes?sort=name")]


def reject(site, queue, body):
    site.publish(queue, body)
    reader = site.read(queue)
    reader.expect(body).reject(requeue=False)
    reader.sync()
    reader.close()


def test_new_features_are_refused_until_the_last_node_is_upgraded(cluster):
    *upgraded, last = cluster.nodes
    for node in upgraded:
        switch(cluster, node)
    policy = {"pattern": "^p", "definition": {"max-parked": 5}}
    for node in upgraded:
        view = cluster.through(node)
        assert supported_versions(view) == [(1, 2), (1, 2), (1, 1)]
        assert "Feature version: 1\n" in view.ctl("cluster_status")
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match=f"'x-max-parked' {TOO_EARLY}"):
            view.declare("bounded", "quorum", max_parked=5)
        view.declare("q", "quorum", dead_letter_exchange="typo")
        reject(view, "q", "dropped")
        for method, path, body in (
                ("PUT", "queues/%2F/bounded", {"durable": True, "arguments": {"x-max-parked": 5}}),
                ("PUT", "policies/%2F/p", policy),
                ("PUT", "operator-policies/%2F/p", policy),
                ("POST", "definitions", {"policies": [{"vhost": "/", "name": "p", **policy}]}),
                ("POST", "definitions", {"queues": [
                    {"vhost": "/", "name": "bounded", "durable": True, "arguments": {"x-max-parked": 5}}]}),
                ("POST", "queues/%2F/q/peek", {"count": 1, "parked": True}),
                ("POST", "queues/%2F/q/redrive", {"parked": True})):
            answer = view.http(method, path, body)
            assert answer.status == 400 and TOO_EARLY in answer.json["reason"], (path, answer)

    switch(cluster, last)
    await_rise(cluster)
    assert supported_versions(cluster) == [(2, 2)] * 3
    cluster.declare("bounded", "quorum", max_parked=5)
    cluster.api("PUT", "policies/%2F/p", policy)
    reject(cluster, "q", "parked")
    eventually(lambda: cluster.queue("q").get("messages_parked"))
    rows = cluster.api("POST", "queues/%2F/q/peek", {"count": 9, "parked": True})
    assert [row["payload"] for row in rows] == ["parked"]


@pytest.mark.parametrize("old", range(3))
def test_upgraded_nodes_go_back_to_the_release_with_their_data(cluster, old):
    """The old node is down meanwhile, so the new ones lead every group and write all of the sample."""
    laggard = cluster.nodes[old]
    upgraded = [node for node in cluster.nodes if node is not laggard]
    for node in upgraded:
        switch(cluster, node)
    cluster.prefer(upgraded[0])
    format_sample.write_streams(cluster)
    await_spare(cluster, laggard)
    laggard.stop()
    format_sample.write_rest(cluster)
    cluster.declare("q", "quorum", dead_letter_exchange="typo", message_ttl=format_sample.HOUR)
    reject(cluster, "q", "dropped")
    cluster.publish("q", "kept")
    laggard.start()
    cluster.restart()
    assert_no_rise(cluster)
    for node in upgraded:
        switch(cluster, node, RELEASED)
    check_sample(cluster, 1)
    cluster.read("q").expect("kept")
    cluster.stop()
    for node in cluster.nodes:
        assert node.run("--check-data").stdout == "No damage was found.\n"


def test_a_mixed_cluster_with_an_old_leader_writes_what_both_can_read(cluster):
    switch(cluster, cluster.nodes[0])
    format_sample.write(cluster)
    switch(cluster, cluster.nodes[0], RELEASED)
    for node in cluster.nodes:
        switch(cluster, node)
    await_rise(cluster)
    check_sample(cluster, 1)


def test_an_old_member_that_is_down_holds_the_version_back(cluster):
    *upgraded, old = cluster.nodes
    for node in upgraded:
        switch(cluster, node)
    old.stop()
    for node in upgraded:
        node.stop()
        node.start()
    assert_no_rise(cluster)
    assert supported_versions(cluster) == [(1, 2), (1, 2), (1, 1)]
    old.start()
    assert_no_rise(cluster)
    old.stop()
    assert_no_rise(cluster)
    eventually(lambda: cluster.http("DELETE", f"nodes/{old.name}").status == 204)
    await_rise(cluster)


def test_a_member_that_went_back_holds_the_version_back_while_it_is_down(cluster):
    wavering, *others = cluster.nodes
    switch(cluster, wavering)
    assert_no_rise(cluster)
    switch(cluster, wavering, RELEASED)
    assert_no_rise(cluster)
    switch(cluster, others[0])
    wavering.stop()
    others[1].stop()
    others[1].program = PROGRAM
    others[1].start()
    assert_no_rise(cluster)
    wavering.start()
    assert_no_rise(cluster)


def test_an_upgraded_member_that_is_down_does_not_hold_it_back(cluster):
    absent, second, last = cluster.nodes
    switch(cluster, absent)
    switch(cluster, second)
    assert_no_rise(cluster)
    absent.stop()
    last.stop()
    last.program = PROGRAM
    last.start()
    await_rise(cluster)
    absent.start()
    await_rise(cluster)


def assert_release_refuses(node):
    node.program = RELEASED
    before = contents(node.data)
    for options, status in (((), 1), (("--check-data",), 3), (("--check-data", "--salvage"), 3)):
        result = node.run(*options)
        assert result.returncode == status and "has format version 2" in result.stderr
        assert contents(node.data) == before
    node.program = PROGRAM


def test_after_the_rise_the_release_is_refused(cluster):
    cluster.declare("q", "quorum")
    cluster.publish("q", "kept")
    for node in cluster.nodes:
        switch(cluster, node)
    await_rise(cluster)
    cluster.stop()
    for node in cluster.nodes:
        assert_release_refuses(node)

    *others, stranger = cluster.nodes
    shutil.rmtree(stranger.data)
    stranger.program = RELEASED
    for node in others:
        node.start()
    stranger.launch()
    refusal = f"{stranger.name} is too old for this cluster, whose feature version is 2"
    eventually(lambda: all(refusal in node.log for node in others))
    assert "Server startup complete" not in stranger.log[stranger.log_start:]
    stranger.stop()
    stranger.program = PROGRAM
    stranger.start()
    cluster.through(stranger).read("q").expect("kept")


def test_a_single_node_opens_its_released_directory_whole(broker):
    format_sample.write(broker)
    node = broker.node
    assert RISE not in node.log
    switch(broker, node)
    eventually(lambda: feature_version(broker, node) == 2)
    check_sample(broker, 1)
    node.stop()
    assert_release_refuses(node)


def test_a_shovel_that_the_release_stored_stays_stopped_until_it_is_restarted(broker):
    value = {"src-uri": "amqp://", "src-queue": "from", "dest-uri": "amqp://", "dest-queue": "to"}
    broker.api("PUT", "parameters/shovel/%2F/old", {"value": value})
    for queue in ("from", "to"):
        broker.declare(queue, "quorum")
    broker.publish("from", "a")
    definitions = broker.api("GET", "definitions")
    switch(broker, broker.node)
    eventually(lambda: feature_version(broker, broker.node) == 2)
    broker.api("POST", "definitions", definitions)
    assert "stored as inactive" in eventually(lambda: broker.api("GET", "shovels"))[0]["reason"]
    assert broker.queue("from")["messages"] == 1
    broker.ctl("restart_shovel", "old")
    broker.read("to").expect("a")
