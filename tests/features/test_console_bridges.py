"""The console shows and edits shovels, federation and mirrors, and follows a migration."""
from bridging import shovel, uri
from browser import card
from harness import HOST, eventually

SHOVELS, MIRRORS = card("Shovels"), card("Stream mirrors")
UPSTREAMS, LINKS = card("Federation upstreams"), card("Federation links")


def test_a_shovel_is_added_edited_and_deleted(broker, remote, page):
    broker.declare("from", "quorum")
    broker.publish("from", "a")
    page.go("bridges")
    keys = {"src-uri": "amqp://", "dest-uri": uri(remote), "src-queue": "from", "dest-queue": "to"}
    page.act("Add shovel", name="s", **keys)
    page.await_text("running", SHOVELS)
    remote.read("to").expect("a")
    assert "guest" not in page.text(SHOVELS)
    page.open("Add shovel")
    page.refuse("Add shovel", "exists", name="s", **keys)
    page.cancel()

    shovel(broker, src_queue="from", dest_queue="to", dest_add_forward_headers=True)
    page.go("queues")
    page.go("bridges")
    page.act("Edit", within=SHOVELS, **{"dest-uri": uri(remote, port=1), "src-prefetch-count": "7"})
    page.await_text("the connection is refused", SHOVELS)
    value = broker.api("GET", "parameters/shovel/%2F/s")["value"]
    assert (value["src-prefetch-count"], value["dest-add-forward-headers"], value["reconnect-delay"]) == (7, True, 0.2)
    page.act("Restart", within=SHOVELS)
    page.act("Delete", within=SHOVELS)
    page.await_text("There are none", SHOVELS)


def test_links_mirrors_and_a_migration_are_shown(broker, remote, page):
    remote.declare("single", "quorum", single_active_consumer=True)
    remote.publish("single", "stays")
    broker.ctl("migrate", "start", f"http://guest:guest@{HOST}:{remote.node.http_port}")
    broker.ctl("set_policy", "--apply-to", "exchanges", "p", "amq.topic", '{"federation-upstream-set": "all"}')
    page.go("bridges")
    page.await_text("Left alone: it has a single active consumer", card("Migration"))
    broker.ctl("migrate", "cancel")
    page.act("Add upstream", name="east", uri=uri(remote))
    page.await_text("running", LINKS)
    page.act("Restart", within=LINKS)

    remote.declare("events", "stream")
    remote.publish("events", "a b")
    source = f"rabbitmq-stream://guest:guest@{HOST}:{remote.node.stream_port}"
    page.act("Add mirror", name="m", **{"src-uri": source, "src-stream": "events"})
    page.await_text("running", MIRRORS)
    eventually(lambda: broker.count("events") == 2)
    page.act("Promote", within=MIRRORS)
    broker.publish("events", "c")
    broker.read("events", stream_offset="first").expect("a b c")
