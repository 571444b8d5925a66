"""Backups and disasters. The runbooks of docs/guide/backup.md run as they are written."""
import json
import os
import pathlib
import re
import shutil
import signal
import subprocess
import threading

import pytest

from harness import HOST, PATIENCE, PROGRAM, Site, contents, eventually, flip_bit

GUIDE = (pathlib.Path(__file__).parents[2] / "docs/guide/backup.md").read_text()
LARGE = {"padding": "x" * 40000}  # Such a message goes straight into a segment.


def runbook(heading, node):
    """Runs the section's commands for that node, which stands in for the service. Returns what they print."""
    script = re.search(rf"# {heading}\n.*?```sh\n(.*?)```", GUIDE, re.DOTALL)[1]
    variables = {"PATH": f"{os.path.dirname(PROGRAM)}:{os.environ['PATH']}", "LEVERET_DATA_DIR": str(node.data),
                 "RABBITMQ_CONFIG_FILE": str(node.conf)}
    output = ""
    for line in script.splitlines():
        line = re.sub(r"^sudo (-u leveret )?", "", line).replace("leveret: ", f"{os.getuid()} ")
        line = line.replace("/var/lib/leveret", str(node.data)).replace("/backup/leveret", str(backup_of(node)))
        if line == "systemctl stop leveret":
            node.stop()
        elif line == "systemctl start leveret":
            node.start()
        else:
            output += subprocess.run(line, shell=True, check=True, stdout=subprocess.PIPE, text=True,
                                     env=os.environ | variables, timeout=PATIENCE).stdout
    return output


def backup_of(node):
    return node.data.with_suffix(".backup")


def back_up(node, *options):
    return json.loads(node.tool("leveretctl", "backup", backup_of(node), "--formatter", "json", *options))


def lose(site, *nodes):
    for node in nodes:
        node.stop(signal.SIGKILL)
        site.nodes.remove(node)
    site._channel = None


def await_copies(site, queue):
    def are_equal():
        members = site.api("GET", f"queues/%2F/{queue}/members")
        ends = {member[key] for member in members for key in ("last_written_index", "last_applied")}
        return len(members) == len(site.queue(queue)["members"]) and len(ends) == 1
    eventually(are_equal)


# ---- Backups ----

def test_a_backup_under_load_has_all_that_was_confirmed_before(broker, kind):
    broker.declare("orders", kind)
    confirmed, is_done = [], threading.Event()

    def publish(view):
        while not is_done.is_set():
            view.publish("orders", str(len(confirmed)), headers=LARGE if len(confirmed) % 7 == 0 else None)
            confirmed.append(str(len(confirmed)))
    publisher = threading.Thread(target=publish, args=[broker.through(broker.node)])
    publisher.start()
    try:
        for count in (20, 60):
            eventually(lambda: len(confirmed) >= count)
            before = list(confirmed)
            assert "No damage was found" in runbook("Backup and recovery", broker.node)
    finally:
        is_done.set()
        publisher.join()
    runbook("Restore a single node", broker.node)
    broker.through(broker.node).read("orders", prefetch=0).expect(" ".join(before))


def test_a_second_backup_copies_only_what_is_new_and_drops_what_is_gone(broker):
    node = broker.node
    for queue in ("kept", "gone"):
        broker.declare(queue, "quorum")
        broker.publish(queue, "a " * 50, headers=LARGE)
    first = back_up(node)
    broker.channel.queue_delete("gone")
    broker.publish("kept", "b", headers=LARGE)
    second = back_up(node, "--url", f"http://guest:guest@{HOST}:{node.http_port}")
    assert first["copied_bytes"] > 100 * 40000 > 10 * 40000 > second["copied_bytes"]
    assert len(list(backup_of(node).glob("segments/*"))) == 1
    assert "backup.started by 'guest'" in node.log


def test_a_backup_that_is_killed_leaves_the_earlier_one(broker):
    node = broker.node
    broker.declare("orders", "quorum")
    broker.publish("orders", "early", headers=LARGE)
    back_up(node)
    broker.publish("orders", "late " * 400, headers=LARGE)
    command = [PROGRAM + "ctl", "--data-dir", node.data, "-q", "backup", backup_of(node), "--rate", "1"]
    with subprocess.Popen(command) as slow:
        eventually(lambda: list(backup_of(node).glob("backup.staging/*.seg")))
        assert "another backup is running" in node.tool("leveretctl", "backup", node.data.parent / "other", status=69)
        slow.kill()
    runbook("Restore a single node", node)
    assert broker.through(node).count("orders") == 1


def test_a_backup_overwrites_no_other_data(broker, tmp_path):
    node = broker.node
    assert "a broker or a backup uses" in node.tool("leveretctl", "backup", node.data, status=73)
    back_up(node)
    node.stop()
    node.data.rename(tmp_path / "old")
    node.start()
    for folder, cause in ((tmp_path / "old", "holds a broker's data"), (backup_of(node), "backup of another node")):
        before = {path: file for path, file in contents(folder).items() if file}
        assert cause in node.tool("leveretctl", "backup", folder, status=73)
        assert before == {path: file for path, file in contents(folder).items() if file}
    broker.api("PUT", "users/watcher", {"password": "secret", "tags": "monitoring"})
    for method, path in (("POST", "backup"), ("POST", "node/scrub"), ("DELETE", "damage")):
        assert broker.http(method, path, login="watcher:secret").status == 401


def test_a_backup_takes_no_other_file_or_folder_for_its_marker(broker, tmp_path):
    script, folder = tmp_path / "home/backup", tmp_path / "srv/backup"
    script.parent.mkdir()
    script.write_text("#!/bin/sh\n")
    folder.mkdir(parents=True)
    for path in script, folder:
        assert "is not a backup's marker" in broker.node.tool("leveretctl", "backup", path.parent, status=73)
        assert not (path.parent / "segments").exists()
    assert script.read_text() == "#!/bin/sh\n"


# ---- Lost nodes ----

def fill_cluster(cluster):
    """Returns a node that does not lead `orders`, and has no copy of `elsewhere`."""
    for queue, kind in (("orders", "quorum"), ("events", "stream")):
        cluster.declare(queue, kind)
        cluster.publish(queue, "a b c")
        await_copies(cluster, queue)
    leader = cluster.leader("orders")
    cluster.through(leader).declare("elsewhere", "classic")
    survivor = next(node for node in cluster.nodes if node is not leader)
    view = cluster.through(survivor)
    view.declare("own", "classic")
    view.publish("own", "a b c")
    return survivor


def check_recovered(site):
    assert {queue["name"] for queue in site.api("GET", "queues")} == {"orders", "events", "own"}
    for queue, arguments in (("orders", {}), ("own", {}), ("events", {"stream_offset": "first"})):
        site.publish(queue, "d")
        reader = site.read(queue, **arguments)
        reader.expect("a b c d")
        reader.close()


def test_a_survivor_goes_on_alone_refuses_an_old_node_and_takes_it_back_empty(cluster):
    survivor = fill_cluster(cluster)
    old, other = (node for node in cluster.nodes if node is not survivor)
    lose(cluster, old, other)
    survivor.stop()
    survivor.start()
    eventually(lambda: "--force-standalone" in survivor.log)
    report = runbook("Go on from one survivor", survivor)
    assert "queue 'elsewhere' in vhost '/': this node has no usable copy" in report
    assert "queue 'orders' in vhost '/': keeps 3 message(s)" in report
    check_recovered(cluster)

    cluster.nodes.append(old)
    old.start()
    eventually(lambda: "another cluster" in old.log + survivor.log)
    assert len(cluster.api("GET", "nodes")) == 1
    old.stop()
    shutil.rmtree(old.data)
    old.start()
    cluster.ctl("grow", old.name, "all")
    await_copies(cluster, "orders")
    assert len(cluster.queue("orders")["members"]) == 2


def test_a_cluster_is_restored_from_the_backup_of_one_node(cluster):
    survivor = fill_cluster(cluster)
    assert back_up(survivor)["queues_on_other_nodes"] == ["queue 'elsewhere' in vhost '/'"]
    lose(cluster, *(node for node in cluster.nodes if node is not survivor))
    refused = subprocess.run([PROGRAM, "--data-dir", backup_of(survivor), "--config", survivor.conf],
                             stderr=subprocess.PIPE, text=True, timeout=PATIENCE)
    assert refused.returncode and "--force-standalone" in refused.stderr
    runbook("Restore a cluster", survivor)
    check_recovered(cluster)


@pytest.mark.parametrize("loses_leader", [False, True])
def test_a_queue_without_its_majority_is_peeked_and_shrunk_or_deleted(cluster, loses_leader):
    for queue in ("orders", "unwanted"):
        cluster.declare(queue, "quorum")
        cluster.ctl("delete_member", queue, cluster.nodes[2].name)
        eventually(lambda: len(cluster.api("GET", f"queues/%2F/{queue}/members")) == 2)
        cluster.publish(queue, "first second")
        await_copies(cluster, queue)
    survivor, lost = sorted(cluster.nodes[:2], key=lambda node: (node is cluster.leader("orders")) == loses_leader)
    assert "has a leader" in survivor.tool("leveretctl", "force_shrink", "orders", status=69)
    lose(cluster, lost)
    eventually(lambda: cluster.queue("orders")["state"] != "running" and not cluster.queue("orders").get("leader"))
    # Both commands are refused until the survivor knows that the other's process has ended.
    eventually(lambda: cluster.through(survivor).http("DELETE", "queues/%2F/unwanted").status == 204)
    assert "second" in runbook("Recover one queue", survivor)
    cluster.publish("orders", "third")

    cluster.nodes.append(lost)
    lost.start()
    cluster.through(lost).read("orders").expect("first second third")
    assert cluster.queue("orders")["members"] == [survivor.name] and "queue.force_shrunk" in survivor.log


def test_a_queue_with_two_damaged_copies_is_shrunk_to_the_third(cluster):
    cluster.declare("orders", "quorum")
    cluster.publish("orders", "first second", headers=LARGE)
    await_copies(cluster, "orders")
    cluster.stop()
    *damaged, intact = cluster.nodes
    for node in damaged:
        for path in node.data.glob("segments/*.seg"):
            if b"second" in path.read_bytes():
                path.unlink()
    cluster.start()
    assert "name the node to keep" in intact.tool("leveretctl", "force_shrink", "orders", status=69)
    intact.tool("leveretctl", "force_shrink", "orders", intact.name)
    cluster.read("orders").expect("first second")


def test_a_forced_shrink_does_not_choose_an_empty_member(cluster):
    cluster.declare("orders", "quorum", quorum_initial_group_size=1)
    cluster.publish("orders", "a")
    lose(cluster, cluster.leader("orders"))
    added = cluster.node
    cluster.api("POST", "queues/quorum/%2F/orders/replicas/add", {"node": added.name})
    eventually(lambda: cluster.api("GET", "queues/%2F/orders/members"))
    assert "may be empty" in added.tool("leveretctl", "force_shrink", "orders", status=65)


def test_reconciliation_restores_the_number_of_members(tmp_path):
    site = Site(tmp_path, 3)
    prefix = "quorum_queue.continuous_membership_reconciliation"
    for node in site.nodes:
        node.configure(f"{prefix}.enabled = true", f"{prefix}.trigger_interval = 100")
    try:
        site.start()
        site.declare("orders", "quorum", quorum_initial_group_size=2)
        site.publish("orders", "a")
        lost = next(node for node in site.nodes[1:] if node.name in site.queue("orders")["members"])
        spare = next(node for node in site.nodes[1:] if node is not lost)
        site.ctl("delete_member", "orders", lost.name)
        eventually(lambda: len(site.api("GET", "queues/%2F/orders/members")) == 1 or "too few" in site.log)
        lose(site, lost)
        eventually(lambda: site.http("DELETE", f"nodes/{lost.name}").status == 204)
        eventually(lambda: sorted(site.queue("orders")["members"]) == sorted([site.nodes[0].name, spare.name]))
        site.read("orders").expect("a")
    finally:
        site.stop()


# ---- Damage ----

def test_a_loss_is_listed_and_stops_message_groups_until_it_is_acknowledged(broker):
    node = broker.node
    broker.declare("orders", "quorum", message_group_header="key")
    for body in ("first-order", "second-order", "third-order"):
        broker.publish("orders", body, headers=LARGE | {"key": body})
    broker.restart()
    flip_bit(node.data / "segments", b"second-order")
    assert "1 segments were damaged, and 1 were repaired" in node.tool("leveretctl", "scrub", status=65)
    node.tool("leveretctl", "check_damage", status=69)
    reader = broker.read("orders")
    reader.expect_nothing()
    assert "/\torders\t1\t1\t1\tsegments/" in runbook("Acknowledge damage", node)
    reader.expect("first-order third-order")
    assert broker.api("GET", "damage") == [] and "damage.acknowledged" in node.log


@pytest.mark.parametrize("asked", [0, 1])
def test_an_acknowledgement_during_a_repair_does_not_claim_success(cluster, asked):
    node, frozen = cluster.nodes[0], cluster.nodes[2]
    cluster.declare("own", "classic")
    cluster.declare("shared", "quorum")
    cluster.ctl("delete_member", "shared", cluster.nodes[1].name)
    eventually(lambda: len(cluster.api("GET", "queues/%2F/shared/members")) == 2)
    for queue in ("own", "shared"):
        cluster.publish(queue, f"first {queue}-order last", headers=LARGE)
    await_copies(cluster, "shared")
    cluster.restart()
    flip_bit(node.data / "segments", b"own-order")
    assert cluster.api("POST", "node/scrub")["unacknowledged_losses"] == 1
    damaged = flip_bit(node.data / "segments", b"shared-order")
    # The repair lasts for as long as it waits for the only other member.
    frozen.process.send_signal(signal.SIGSTOP)
    with subprocess.Popen([PROGRAM + "ctl", "--data-dir", node.data, "-q", "scrub"]):
        try:
            eventually(lambda: f"{damaged.name} is damaged" in node.log)
            answer = cluster.through(cluster.nodes[asked]).http("DELETE", "damage")
        finally:
            frozen.process.send_signal(signal.SIGCONT)
    is_on_record = cluster.http("GET", "health/checks/damage").status != 200
    assert is_on_record == (answer.status != 204)
    assert not is_on_record or "is being repaired" in answer.json["reason"]


def test_a_scrub_repairs_a_follower_from_its_peers(cluster):
    cluster.declare("orders", "quorum")
    cluster.publish("orders", "first-order second-order third-order", headers=LARGE)
    await_copies(cluster, "orders")
    cluster.restart()
    follower = next(node for node in cluster.nodes if node is not cluster.leader("orders"))
    flip_bit(follower.data / "segments", b"second-order")
    assert "1 segments were damaged, and 1 were repaired" in follower.tool("leveretctl", "scrub")
    assert "0 segments were damaged" in follower.tool("leveretctl", "scrub")
    assert any(b"second-order" in path.read_bytes() for path in follower.data.glob("segments/*.seg"))
    assert cluster.api("GET", "damage") == []


def test_a_node_that_has_lost_its_journal_rejoins_by_itself(cluster):
    node = fill_cluster(cluster)
    node.stop(signal.SIGKILL)
    for path in node.data.glob("journal.*"):
        os.truncate(path, 5000)
    node.start()
    view = cluster.through(node)
    view.read("orders").expect("a b c")
    eventually(lambda: len(view.api("GET", "queues/%2F/orders/members")) == 3)


def test_a_single_node_whose_topology_is_damaged_waits_for_a_salvage(broker):
    node = broker.node
    broker.declare("orders", "quorum")
    broker.publish("orders", "a")
    broker.declare("marked-queue", "quorum")
    broker.publish("orders", "b")
    node.stop()
    for path in node.data.glob("journal.*"):
        path.write_bytes(path.read_bytes().replace(b"marked-queue", b"Marked-queue"))
    before = contents(node.data)
    assert "changes to the topology may be lost" in node.run().stderr and contents(node.data) == before
    assert "has been salvaged" in runbook("Salvage a node", node)
    broker.through(node).read("orders").expect("a b")
