"""leveretctl under the names of RabbitMQ's tools, as scripts, Ansible and Kubernetes use them."""
import json
import signal
import subprocess

import pika
import pytest

from harness import HOST, PROGRAM, Site, eventually
from streams import Native


def ctl(node, *arguments, **expected):
    return node.tool("rabbitmqctl", *arguments, **expected)


def test_stop_app_reset_join_cluster_start_app(tmp_path):
    site = Site(tmp_path, 2)
    first, second = site.nodes
    for node in site.nodes:
        node.conf.write_text("".join(line for line in node.conf.open() if "cluster.peers" not in line))
    try:
        site.start()
        site.declare("kept", "quorum")
        site.through(second).declare("set-aside", "quorum")
        assert "to be stopped" in ctl(second, "reset", status=64)
        ctl(second, "stop_app")
        assert "start_app" in ctl(second, "list_queues", status=64)
        assert "Ping succeeded" in ctl(second, "ping")
        ctl(second, "check_running", status=69)
        assert "run reset first" in ctl(second, "join_cluster", f"{HOST}:26301", status=69)
        for command in (["reset"], ["join_cluster", "--disc", f"{HOST}:26301"], ["start_app"],
                        ["await_online_nodes", "2"]):
            ctl(second, *command)
        assert ctl(second, "-s", "list_queues", "name") == "kept\n"
        assert (second.data / "before-join").is_dir()
        # Provisioning tools run it again.
        for command in (["stop_app"], ["join_cluster", first.name], ["start_app"]):
            ctl(second, *command)
        status = json.loads(ctl(second, "cluster_status", "--formatter", "json"))
        assert status["running_nodes"] == [first.name, second.name] == sorted(status["listeners"])
    finally:
        site.stop()


def test_stop_app_does_not_cancel_a_sigterm_and_the_pid_file_goes(broker, tmp_path):
    node, pid_file = broker.node, tmp_path / "pid"
    node.stop()
    node.variables["RABBITMQ_PID_FILE"] = str(pid_file)
    node.start()
    ctl(node, "wait", pid_file)
    silent = broker.connect()  # The broker waits for it to answer the close.
    node.process.terminate()
    eventually(lambda: "stopping" in node.log[node.log_start:])
    subprocess.run([PROGRAM + "ctl", "--data-dir", node.data, "stop_app"], capture_output=True, timeout=60)
    assert node.process.wait(60) == 0 and not pid_file.exists()
    with pytest.raises(pika.exceptions.AMQPError):
        silent.queue_declare("q")


def test_a_command_reaches_the_node_that_it_names(cluster):
    first, second, third = cluster.nodes
    ctl(first, "-n", third.name, "drain")
    status = json.loads(ctl(second, "-n", third.name, "status", "--formatter", "json"))
    assert status["is_under_maintenance"] and status["pid"] == third.process.pid
    assert not json.loads(ctl(first, "status", "--formatter", "json"))["is_under_maintenance"]
    ctl(first, "-n", third.name, "shutdown")
    assert third.process.wait(60) == 0 and first.is_up
    assert "it is down" in ctl(first, "-n", third.name, "add_vhost", "v", status=69)
    assert ctl(first, "-s", "list_vhosts") == "/\n"


def test_a_url_reaches_a_broker_with_the_rights_of_its_user(broker):
    node, port = broker.node, f"{HOST}:{broker.node.http_port}"
    ctl(node, "--url", f"http://guest:guest@{port}/", "add_user", "ann", "secret")
    assert node.name in ctl(node, "--url", f"http://guest:guest@{port}", "status")
    assert "refused" in ctl(node, "--url", f"http://ann:secret@{port}", "list_users", status=77)
    assert "control socket" in ctl(node, "--url", f"http://guest:guest@{port}", "stop_app", status=64)


def test_a_rolling_restart_with_the_operators_hooks_leaves_every_node_serving(cluster):
    cluster.declare("q", "quorum")
    cluster.publish("q", "a")
    for node in cluster.nodes:
        for hook in ("await_online_quorum_plus_one", "await_online_synchronized_mirror", "drain"):
            node.tool("rabbitmq-upgrade", hook, "-t", "50")
        node.stop()
        node.start()
        assert ctl(node, "eval", "rabbit_nodes:reached_target_cluster_size().") == "true\n"
    for node in cluster.nodes:
        cluster.through(node).publish("q", "b")
    assert "Number of quorum queues" in node.tool("rabbitmq-queues", "rebalance", "all")
    cluster.nodes[2].stop(signal.SIGTERM)
    eventually(lambda: len(cluster.queue("q")["online"]) == 2)
    cluster.node.tool("rabbitmq-upgrade", "await_online_quorum_plus_one", "-t", "1", status=75)


def test_grow_shrink_and_rebalance_reach_the_queues_of_every_batch(cluster):
    queue = {"vhost": "/", "durable": True, "arguments": {"x-queue-type": "quorum"}}
    cluster.api("POST", "definitions", {"queues": [queue | {"name": f"q{number}"} for number in range(150)]})

    def count_led_by_first():
        return sum(row.get("leader") == cluster.node.name for row in cluster.api("GET", "queues"))
    eventually(lambda: count_led_by_first() == 150)

    def is_balanced():
        leaders = [row.get("leader") for row in cluster.api("GET", "queues")]
        return all(leaders.count(node.name) == 50 for node in cluster.nodes)

    def rebalance():
        """A member that has not caught up is passed over, so it may take several."""
        eventually(lambda: is_balanced() or cluster.http("POST", "rebalance/queues").status >= 300)
        assert is_balanced()
    rebalance()
    for method, action, size in ("DELETE", "shrink", 2), ("POST", "grow", 3):
        cluster.api(method, f"queues/quorum/replicas/on/{cluster.nodes[1].name}/{action}", {})
        eventually(lambda: [len(row["members"]) for row in cluster.api("GET", "queues")] == [size] * 150)
    rebalance()


def test_members_are_listed_grown_and_shrunk_by_type(cluster):
    node, other = cluster.nodes[:2]
    cluster.declare("q", "quorum")
    cluster.declare("s", "stream")
    cluster.publish("s", "a b")
    assert node.tool("rabbitmq-queues", "-s", "shrink", other.name) == "/\tq\t2\tok\n"
    assert len(cluster.queue("s")["members"]) == 3
    assert node.tool("rabbitmq-queues", "-s", "grow", other.name, "all") == "/\tq\t3\tok\n"

    def members(tool, *command):
        return json.loads(node.tool(tool, *command, "--formatter", "json"))
    eventually(lambda: [row["Membership"] for row in members("rabbitmq-queues", "quorum_status", "q")] == ["voter"] * 3)
    other.tool("rabbitmq-queues", "check_if_new_quorum_queue_replicas_have_finished_initial_sync")
    roles = {row["role"]: row["offset"] for row in members("rabbitmq-streams", "stream_status", "s")}
    assert roles.keys() == {"writer", "replica"} and roles["writer"] == 1
    assert len(members("rabbitmq-diagnostics", "metadata_store_status")) == 3


@pytest.mark.parametrize("formatter, text", [
    ("csv", '"name","messages"\n"é""","1"\n'),
    ("erlang", '[[{name,<<"é\\"">>},{messages,1}]]\n'),
    ("pretty_table", '┌──────┬──────────┐\n│ name │ messages │\n├──────┼──────────┤\n'
                     '│ é"   │ 1        │\n└──────┴──────────┘\n'),
])
def test_formatters(broker, formatter, text):
    broker.declare('é"', "classic")
    broker.publish('é"', "a")
    assert ctl(broker.node, "-q", "list_queues", "--formatter", formatter) == text


def test_plugins_open_and_close_their_ports_and_stay_so(broker):
    def plugins(*arguments, **expected):
        return broker.node.tool("rabbitmq-plugins", *arguments, **expected)
    node = broker.node
    assert "rabbitmq_stream\n" in plugins("list", "-E", "-m")
    assert "plugins_not_found" in plugins("enable", "rabbitmq_nothing", status=70)
    assert "have been disabled:\n  rabbitmq_stream\n" in plugins("disable", "rabbitmq_stream")
    # A port that the configuration names stays open.
    node.tool("rabbitmq-diagnostics", "check_protocol_listener", "stream")
    node.stop()
    node.conf.write_text("".join(line for line in node.conf.open() if "stream.listeners" not in line))
    node.start()
    plugins("is_enabled", "rabbitmq_stream", status=69)
    node.tool("rabbitmq-diagnostics", "check_protocol_listener", "stream", status=69)
    plugins("enable", "rabbitmq_stream_management")
    node.tool("rabbitmq-diagnostics", "check_protocol_listener", "stream")
    assert "[e*] rabbitmq_stream " in plugins("list", "-e")


def test_suspended_listeners_keep_their_connections(broker):
    broker.declare("q", "classic")
    ctl(broker.node, "suspend_listeners")
    with pytest.raises(pika.exceptions.AMQPConnectionError):
        broker.connect()
    broker.publish("q", "a")
    ctl(broker.node, "resume_listeners")
    broker.read("q").expect("a")


def test_single_active_consumers_and_stored_offsets(broker):
    broker.declare("s", "stream")
    broker.publish("s", "a b c")
    clients = [Native(broker.node) for _ in range(2)]
    for client in clients:
        client.subscribe(0, {"single-active-consumer": "true", "name": "g"})
    group = ["--stream", "s", "--reference", "g"]
    assert broker.ctl("-s", "list_stream_consumer_groups") == "s\tg\t-1\t2\n"
    assert broker.ctl("-s", "list_stream_group_consumers", *group, "state").count("waiting (connected)") >= 1
    assert "no stored offset" in ctl(broker.node, "reset_offset", *group, status=69)


def test_reports_and_diagnostics(start, tmp_path):
    broker = start(f"log.file = {tmp_path}/broker.log")
    node = broker.node
    broker.declare("q", "quorum")
    broker.publish("q", "first second")
    broker.ctl("set_policy", "p", "^q", '{"max-length": 9}')
    broker.ctl("set_policy", "streams", "^q", '{"max-age": "1D"}', "--apply-to", "streams")
    broker.ctl("add_vhost", "v")
    ctl(node, "set_permissions_globally", "guest", "a", "b", "c")
    assert broker.ctl("-s", "list_user_permissions", "guest") == "/\ta\tb\tc\nv\ta\tb\tc\n"
    ctl(node, "set_permissions_globally", "guest", ".*", ".*", ".*")
    assert [line.split("\t")[1] for line in broker.ctl("-s", "list_policies_that_match", "q").splitlines()] == ["p"]
    assert "│ second" in node.tool("rabbitmq-queues", "peek", "q", "2")
    assert "Server startup complete" in node.tool("rabbitmq-diagnostics", "log_tail", "-N", "100")
    assert "other_system: " in node.tool("rabbitmq-diagnostics", "memory_breakdown")
    assert "amqp091\t1\t0\t1" in ctl(node, "list_node_auth_attempt_stats")
    assert "RabbitMQ on node node1@localhost is fully booted" in node.tool("rabbitmq-diagnostics", "is_running")
    assert "Listing queues for vhost v" in ctl(node, "report")
    assert ctl(node, "-s", "list_queues", "--offline") == ctl(node, "-s", "list_unresponsive_queues") == ""
    ctl(node, "wait", "--pid", str(node.process.pid))
    ctl(node, "enable_vhost_deletion_protection", "v")
    ctl(node, "delete_vhost", "v", status=69)


def test_a_command_without_a_meaning_says_what_to_do_instead():
    done = subprocess.run([PROGRAM + "ctl", "rotate_logs"], capture_output=True, text=True)
    assert done.returncode == 64 and "SIGHUP" in done.stderr
