"""`leveretctl migrate`, with another Leveret as the old broker."""
import contextlib
import json
import signal
import threading

from bridging import ApiRelay, await_row, numbers, shovel, take_without_repeats
from harness import HOST, PATIENCE, eventually


def url(site, login="guest:guest"):
    return f"http://{login}@{HOST}:{site.nodes[0].http_port}"


def migrate(site, *arguments):
    return json.loads(site.ctl("migrate", *arguments, "--formatter", "json"))


def test_a_check_reports_and_changes_nothing(broker, remote):
    remote.declare("orders", "quorum")
    remote.declare("single", "quorum", single_active_consumer=True)
    remote.channel.queue_declare("mine", exclusive=True)
    remote.publish("orders", "a b c")
    before = broker.api("GET", "definitions")
    report = migrate(broker, "check", url(remote) + "/#/queues")
    assert (report["will_move"]["queues"], report["will_move"]["messages"]) == (1, 3)
    assert sorted(queue["name"] for queue in report["left_alone"]) == ["mine", "single"]
    assert migrate(broker, "check", url(remote), "--queues", "single")["will_move"]["queues"] == 2
    assert broker.api("GET", "definitions") == before and remote.count("orders") == 3

    node = broker.node
    assert "login is refused" in node.tool("leveretctl", "migrate", "check", url(remote, "guest:s3cret"), status=69)
    assert "cluster's own" in node.tool("leveretctl", "migrate", "start", url(broker), status=69)
    broker.declare("orders", "classic")
    assert "orders" in broker.ctl("migrate", "check", url(remote))
    assert "s3cret" not in broker.log


def test_a_broker_moves_whole_across_crashes_of_both_sides(site, remote):
    remote.ctl("add_vhost", "shop")
    remote.ctl("set_permissions", "-p", "shop", "guest", ".*", ".*", ".*")
    remote.declare_with_dead_letters("orders", "quorum")
    remote.channel.queue_bind("orders", "amq.topic", "order.*")
    remote.publish("order.new", "failed " + numbers(0, 100), "amq.topic", headers={"key": 1})
    failing = remote.read("orders", prefetch=1)
    rejected = failing.expect("failed")
    failing.channel.basic_cancel(failing.tag)
    rejected.reject(requeue=False)
    remote.await_dead_letters("orders", 1)
    remote.declare("single", "quorum", single_active_consumer=True)
    remote.publish("single", "stays")
    shovel(remote, src_queue="idle", dest_uri="amqp://127.0.0.1:1", dest_queue="nowhere")

    migrate(site, "start", url(remote))
    assert "migration" in await_row(site, "shovels", state="terminated")["reason"]
    assert "guest:guest" not in json.dumps([site.api("GET", path) for path in ("definitions", "global-parameters")])
    runner = next(node for node in site.nodes if node.name == migrate(site, "status")["node"])
    runner.stop(signal.SIGKILL)
    remote.publish("order.new", numbers(100, 150), "amq.topic")
    runner.start()
    remote.disrupt("orders")
    site._channel = None
    late = remote.connect(vhost="shop")
    late.queue_declare("late", durable=True)
    late.queue_bind("late", "amq.fanout")
    late.basic_publish("amq.fanout", "", "new")

    site.api("POST", "migration/finish")
    eventually(lambda: "has published" in str(site.http("GET", "migration").json.get("waits_for")))
    late.connection.close()
    said = site.node.tool("leveretctl", "migrate", "finish").splitlines()
    assert all(line != following for line, following in zip(said, said[1:]))
    result = migrate(site, "status")
    assert result["state"] == "finished" and [queue["name"] for queue in result["left_alone"]] == ["single"]
    assert remote.count("orders") == 0 and remote.count("single") == 1

    first, = site.api("POST", "queues/%2F/orders/peek", {"count": 1, "encoding": "auto"})
    assert (first["exchange"], first["routing_key"]) == ("amq.topic", "order.new")
    assert first["properties"]["headers"] == {"key": 1}
    assert take_without_repeats(site.read("orders"), 150) == numbers(0, 150)
    assert site.api("POST", "queues/%2F/dead/redrive", {})["moved"] >= 1
    assert site.connect(vhost="shop").basic_get("late")[2] == b"new"
    assert len(site.api("GET", "queues/shop/late/bindings")) == 2
    eventually(lambda: "refused" in await_row(site, "shovels").get("reason", ""))
    site.restart()
    assert migrate(site, "status")["state"] == "finished"


def status(site):
    return site.http("GET", "migration").json


def test_a_finish_that_is_held_up_notices_new_messages(broker, remote):
    answers = threading.Event()
    answers.set()
    remote.declare("orders", "classic")
    remote.declare("s", "stream")
    with contextlib.closing(ApiRelay(remote, lambda path, _: "tracking" in path and answers.wait(PATIENCE))) as relay:
        migrate(broker, "start", relay.url)
        eventually(lambda: status(broker)["left"] == 0 and remote.queue("orders")["consumers"] == 1)
        answers.clear()
        broker.api("POST", "migration/finish")
        eventually(lambda: remote.queue("orders")["consumers"] == 0)
        remote.publish("orders", "late")
        eventually(lambda: broker.count("orders") == 1)
        remote.channel.connection.close()
        answers.set()
        assert migrate(broker, "finish")["moved"] == 1


def test_a_stream_listener_that_is_enabled_later_is_found(broker, remote):
    hidden = {"stream"}

    def hide_listeners(path, answer):
        if path == "overview":
            answer["listeners"] = [row for row in answer["listeners"] if row["protocol"] not in hidden]
    with contextlib.closing(ApiRelay(remote, hide_listeners)) as relay:
        migrate(broker, "start", relay.url)
        remote.declare("s", "stream")
        remote.publish("s", "a")
        eventually(lambda: "has no stream listener" in str(status(broker)))
        hidden.clear()
        eventually(lambda: broker.count("s") == 1)


def test_a_queue_that_is_declared_anew_as_a_stream_is_copied(broker, remote):
    answers = threading.Lock()

    def await_change(path, _):
        with answers:
            pass
    remote.declare("s", "classic")
    with contextlib.closing(ApiRelay(remote, await_change)) as relay:
        migrate(broker, "start", relay.url)
        eventually(lambda: remote.queue("s")["consumers"] == 1)
        with answers:
            for side in (remote, broker):
                side.api("DELETE", "queues/%2F/s")
                side.declare("s", "stream")
        remote.publish("s", "a b")
        eventually(lambda: broker.count("s") == 2)


def test_a_queue_that_is_deleted_on_both_sides_does_not_hold_up_the_finish(broker, remote):
    remote.declare("full", "classic")
    broker.declare("full", "classic", max_length=1, overflow="reject-publish")
    remote.publish("full", "a b")
    remote.channel.connection.close()
    migrate(broker, "start", url(remote))
    eventually(lambda: "refuses messages" in str(status(broker)))
    for side in (remote, broker):
        side.api("DELETE", "queues/%2F/full")
    assert migrate(broker, "finish")["state"] == "finished"


def test_a_broker_stops_cleanly_during_a_check(broker, remote):
    asked, answers = threading.Event(), threading.Event()
    with contextlib.closing(ApiRelay(remote, lambda *_: asked.set() or answers.wait(PATIENCE))) as relay:
        def check():
            with contextlib.suppress(OSError):
                broker.http("POST", "migration/check", {"url": relay.url})
        threading.Thread(target=check).start()
        assert asked.wait(PATIENCE)
        broker.restart()
        answers.set()
    assert broker.http("GET", "parameters/migration//migration").status == 404


def test_a_queue_does_not_expire_with_what_has_moved(broker, remote):
    remote.declare("idle", "classic")
    remote.publish("idle", "a")
    migrate(broker, "start", url(remote))
    eventually(lambda: broker.count("idle") == 1)
    broker.ctl("set_policy", "brief", "idle", '{"expires": 50}')
    broker.declare("clock", "classic", expires=500)
    eventually(lambda: broker.http("GET", "queues/%2F/clock").status == 404)
    assert broker.count("idle") == 1
    broker.ctl("migrate", "cancel")
    eventually(lambda: broker.http("GET", "queues/%2F/idle").status == 404)


def test_a_cancelled_migration_leaves_the_old_broker_alone(broker, remote):
    remote.declare("orders", "classic")
    migrate(broker, "start", url(remote))
    eventually(lambda: remote.queue("orders")["consumers"] == 1)
    broker.ctl("migrate", "cancel")
    eventually(lambda: remote.queue("orders")["consumers"] == 0)
    assert broker.http("GET", "migration").status == 404


def test_an_export_for_rabbitmq_leaves_out_what_that_refuses_and_lists_it(broker, tmp_path):
    broker.declare("q", "classic", delivery_limit=3, max_length=5)
    broker.channel.exchange_declare("later", "x-delayed-message", durable=True, arguments={"x-delayed-type": "direct"})
    broker.channel.queue_bind("q", "later")
    broker.ctl("set_policy", "mixed", "^a", '{"max-length": 1, "visibility-timeout": 1000}')
    broker.ctl("set_policy", "own", "^b", '{"max-parked": 1}')
    broker.ctl("set_vhost_limits", '{"max-queues": 9, "max-publish-rate": 5}')
    broker.ctl("set_parameter", "other", "p", "{}")
    listed = broker.node.tool("leveretctl", "export_definitions", "--for-rabbitmq", tmp_path / "export.json")
    export = json.loads((tmp_path / "export.json").read_text())
    assert [policy["definition"] for policy in export["policies"]] == [{"max-length": 1}]
    assert [parameter["value"] for parameter in export["parameters"]] == [{"max-queues": 9}]
    assert export["exchanges"] == export["bindings"] == []
    assert "x-delivery-limit" not in export["queues"][0]["arguments"]
    for name in ("x-delivery-limit", "later", "visibility-timeout", "own", "max-publish-rate", "p"):
        assert f"'{name}'" in listed
