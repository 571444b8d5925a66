"""Tiered streams, on a directory and, if LEVERET_WEED names SeaweedFS's program `weed`, on S3."""
import contextlib
import datetime
import json
import math
import os
import re
import shutil
import signal
import time

import pika
import pytest
from pika.spec import Basic

from harness import Site, eventually, spell
from object_stores import KEYS, WEED, Bucket, Directory, seaweed
from streams import Native, await_group, group, pairs, seek, text
from wire import Amqp, Refused

S3 = ["s3"] if WEED else []
only_s3 = pytest.mark.parametrize("store", S3, indirect=True)
only_directory = pytest.mark.parametrize("store", ["directory"], indirect=True)
both_stores = pytest.mark.parametrize("store", ["directory", *S3], indirect=True)

LOCAL_LIMIT = 3000  # It leaves two messages, as each one fills a segment.
FOUR_MESSAGES = 5800  # Bytes, with room for the records that uploads add between them.
STORED = "object-store/streams"


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with seaweed(tmp_path_factory.mktemp("seaweed")):
        yield


@pytest.fixture
def store(request, tmp_path, monkeypatch):
    if request.param == "directory":
        yield Directory(tmp_path / "store")
        return
    # The developer's own keys would win over the test's credentials file.
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    request.getfixturevalue("s3_server")
    with contextlib.closing(Bucket(tmp_path / "credentials")) as bucket:
        yield bucket


@pytest.fixture
def new_site(store, tmp_path):
    """A function that makes one more site on the store."""
    with contextlib.ExitStack() as stack:
        nodes = []

        def make(count=1, starts=True):
            folder = tmp_path / f"site{len(nodes)}"
            folder.mkdir()
            site = Site(folder, count, len(nodes))
            stack.callback(site.stop)
            for node in site.nodes:
                node.configure(*store.configuration, "object_store.upload_interval = 1")
                nodes.append(node)
            if starts:
                site.start()
            return site
        yield make


def declare(site, **arguments):
    site.declare("s", "stream", stream_max_segment_size_bytes=1000, **arguments)


def body_of(offset):
    return f"<{offset}>".ljust(1000, "x")


def publish(site, first, end):
    for offset in range(first, end):
        site.publish("s", body_of(offset), headers={"x-stream-filter-value": "odd" if offset % 2 else "even"})


def await_row(site, **wanted):
    eventually(lambda: wanted.items() <= site.queue("s").items())


def await_tiered(site, end):
    await_row(site, remote_next_offset=end, upload_lag=0, local_first_offset=end - 2)


def fill(site, *ends, **arguments):
    """Declares a tiered stream, in which an object ends at each of those offsets."""
    declare(site, local_retention_bytes=LOCAL_LIMIT, **arguments)
    for first, end in zip((0, *ends), ends):
        publish(site, first, end)
        await_tiered(site, end)


def expect(reader, offsets):
    taken = reader.take(len(offsets))
    assert [delivery.headers["x-stream-offset"] for delivery in taken] == list(offsets)
    assert [delivery.body for delivery in taken] == [body_of(offset) for offset in offsets]
    return taken


def replay(site, offsets, start="first", **arguments):
    with contextlib.closing(site.read("s", stream_offset=start, **arguments)) as reader:
        expect(reader, offsets)


def policy(definition):
    return {"pattern": "^s$", "definition": definition}


def set_policy(site, definition):
    site.api("PUT", "policies/%2F/p", policy(definition))


def data_objects(store, first=0, end=math.inf):
    """The names of those that lie within the offsets, in order."""
    found = (re.fullmatch(r"streams/[^/]+/(\w+)/(\w+)-(\w+)-.*\.data", name) for name in store.names())
    return sorted(name[0] for name in found if name and first <= int(name[1] + name[2], 16) < int(name[3], 16) <= end)


def health(site):
    return site.http("GET", "health/checks/object-store")


def ctl(site, *arguments, status=0):
    return site.node.tool("leveretctl", *arguments, status=status)


# ---- Settings ----

@pytest.mark.parametrize("key, value", [("local-retention-bytes", 1), ("local-retention-age", "1h")])
def test_tiering_without_a_store_is_refused_by_name(broker, key, value):
    with pytest.raises(pika.exceptions.ChannelClosedByBroker, match=f"406.*'x-{key}'.*object_store.url"):
        broker.declare("s", "stream", **{key: value})
    refusal = broker.http("PUT", "policies/%2F/p", policy({key: value}))
    assert refusal.status == 400 and re.search(f"'{key}'.*object_store.url", refusal.json["reason"])
    assert broker.api("GET", "queues") == broker.api("GET", "policies") == []
    assert "object_store.url" in ctl(broker, "check_object_store", status=69)
    assert "object_store.url" in broker.http("GET", STORED).json["reason"]
    assert health(broker).status == 200


@only_directory
def test_tiering_with_compaction_is_refused_by_name(new_site):
    site = new_site()
    both = spell(queue_type="stream", local_retention_bytes=1, stream_compaction_header="k")

    def expect_refusal(path, body):
        refusal = site.http("PUT", path, body)
        assert refusal.status == 400
        assert re.search("local-retention-bytes.*stream-compaction-header", refusal.json["reason"])
    expect_refusal("queues/%2F/s", {"durable": True, "arguments": both})
    expect_refusal("policies/%2F/p", policy({"local-retention-bytes": 1, "stream-compaction-header": "k"}))
    declare(site, stream_compaction_header="k")
    expect_refusal("policies/%2F/p", policy({"local-retention-bytes": 1}))
    site.channel.queue_delete("s")
    declare(site, local_retention_bytes=1)
    expect_refusal("policies/%2F/p", policy({"stream-compaction-header": "k"}))


@only_directory
def test_the_stream_protocol_and_super_streams_take_the_settings(new_site):
    site = new_site()
    settings = {"local-retention-bytes": "3000", "local-retention-age": "1h"}
    with contextlib.closing(Native(site.node)) as native:
        native.call(13, text("s") + pairs(settings))
    site.api("PUT", "stream/super-streams/%2F/p", {"partitions": 1, "arguments": settings})
    for row in site.queue("s"), site.queue("p-0"):
        assert row["tiered"]
        assert (row["arguments"]["x-local-retention-bytes"], row["arguments"]["x-local-retention-age"]) == (3000, "1h")


@both_stores
def test_a_policy_tiers_an_existing_stream_which_stays_readable_without_it(new_site):
    site = new_site()
    declare(site)
    publish(site, 0, 10)
    await_row(site, tiered=False, remote_bytes=0, local_first_offset=0, next_offset=10)
    set_policy(site, {"local-retention-bytes": LOCAL_LIMIT})
    await_tiered(site, 10)
    row = site.queue("s")
    assert row["tiered"] and (row["first_offset"], row["messages"]) == (0, 10)
    assert row["local_bytes"] <= LOCAL_LIMIT and row["remote_bytes"] > 10000
    assert site.metric("rabbitmq_queue_remote_bytes") == row["remote_bytes"]
    assert site.metric("leveret_object_store_uploaded_bytes_total") > row["remote_bytes"]
    # One message fills no object, so only the upload interval can send it.
    publish(site, 10, 11)
    await_tiered(site, 11)

    site.api("DELETE", "policies/%2F/p")
    publish(site, 11, 15)
    site.restart()
    replay(site, range(15))
    await_row(site, tiered=False, remote_next_offset=11, local_first_offset=9, upload_lag=0)
    set_policy(site, {"local-retention-age": "1s"})
    eventually(lambda: site.queue("s")["local_first_offset"] >= 14)
    replay(site, range(15))


@only_directory
def test_a_stream_that_was_tiered_while_empty_compacts_like_any_other(new_site):
    site = new_site()
    declare(site)
    set_policy(site, {"local-retention-bytes": 1000000})
    set_policy(site, {"stream-compaction-header": "key", "max-length-bytes": 30000})
    site.publish("s", body_of(0), headers={"key": "rare"})
    for offset in range(1, 60):
        site.publish("s", body_of(offset), headers={"key": "frequent"})
        if offset % 10 == 0:
            site.api("POST", "queues/%2F/s/compact")
            eventually(lambda: site.queue("s")["local_bytes"] < 10000)
    replay(site, [0])


# ---- Readers ----

def check_readers(site, middle, end):
    """`middle` is a time between the offsets 4 and 5."""
    replay(site, range(end))
    replay(site, range(3, end), 3)
    replay(site, range(5, end), middle)
    replay(site, range(1, end, 2), stream_filter="odd")
    peeked = site.api("POST", "queues/%2F/s/peek", {"count": 100, "offset": 4, "encoding": "auto"})
    assert [message["payload"] for message in peeked] == [body_of(offset) for offset in range(4, end)]
    with contextlib.closing(Native(site.node)) as native:
        native.subscribe(100)
        for offset in range(end):
            offsets, data = native.chunk()
            assert offsets == [offset] and body_of(offset).encode() in data
    seek(site, end - 1)
    with contextlib.closing(site.read("s", stream_group="g")) as member:
        expect(member, [end - 1])
        seek(site, middle.strftime("%FT%TZ"))
        expect(member, range(5, end))[0].ack()
        await_group(site, offset=6, skipped=0)


@both_stores
def test_every_reader_crosses_the_boundary_on_another_node_and_after_a_failover(new_site):
    site = new_site(3)
    fill(site, 5)
    # AMQP's timestamps are in whole seconds.
    second = math.ceil(time.time())
    eventually(lambda: time.time() > second + 0.1)
    middle = datetime.datetime.fromtimestamp(second, datetime.timezone.utc)
    publish(site, 5, 10)
    await_tiered(site, 10)
    leader = site.leader("s")
    bystander = site.through(next(node for node in site.nodes if node is not leader))
    check_readers(bystander, middle, 10)
    shared = bystander.read("s", 1, stream_group="shared", stream_group_mode="shared", stream_offset="first")
    expect(shared, [0])[0].nack()
    expect(shared, [0])
    shared.close()

    slow = bystander.read("s", 1, stream_offset="first")
    held, = expect(slow, [0])
    publish(bystander, 10, 14)
    site.disrupt("s")
    publish(bystander, 14, 16)
    await_tiered(site, 16)
    for offset in range(1, 16):
        held.ack()
        held, = expect(slow, [offset])
    check_readers(site.through(leader), middle, 16)


# ---- Deleting ----

@both_stores
def test_retention_covers_both_tiers_and_deletion_empties_the_store(new_site, store):
    site = new_site()
    fill(site, 4, 8, 12, retention_hold=True)
    seek(site, 4)
    set_policy(site, {"max-age": "1s"})
    await_row(site, first_offset=4)
    eventually(lambda: not data_objects(store, end=4) and site.queue("s")["oldest_message_age_seconds"] >= 2)
    replay(site, range(4, 12))

    limit = {"max-length-bytes": FOUR_MESSAGES}
    report, = site.api("PUT", "policies/%2F/p?dry_run=true", policy(limit))["streams"]
    assert (report["messages"], report["groups"]) == (4, [{"name": "g", "unread": 4}])
    assert site.queue("s")["first_offset"] == 4 and data_objects(store, end=8)
    set_policy(site, limit)
    await_row(site, first_offset=8, messages=4)
    await_group(site, offset=8, skipped=4)
    eventually(lambda: not data_objects(store, end=8))
    replay(site, range(8, 12))

    site.channel.queue_delete("s")
    eventually(lambda: not store.names())


@both_stores
def test_an_orphan_is_collected_only_once_it_is_old(new_site, store):
    site = new_site()
    fill(site, 4, 8)
    site.stop()
    needed = data_objects(store)
    old, young = (re.sub(r"\w{8}\.data$", "ffffffff.data", name) for name in (needed[0], needed[-1]))
    for orphan in old, young:
        store.write(orphan, b"the upload of a deposed leader")
    for name in old, *needed:
        store.backdate(name)
    # A sweep ends with the unfinished checkpoints, so this one shows when it is over.
    checkpoint = max(name for name in store.names() if name.startswith("catalog/"))
    stale = checkpoint[:-16] + "0" * 16 + ".unfinished"
    store.write(stale, store.read(checkpoint))
    site.start()
    eventually(lambda: stale not in store.names())
    assert data_objects(store) == sorted([*needed, young])


# ---- Faults ----

@both_stores
def test_an_outage_holds_up_only_remote_readers_and_is_reported(new_site, store):
    site = new_site()
    fill(site, 6)
    assert "can write, read, list and delete" in ctl(site, "check_object_store")
    assert not [name for name in store.names() if name.startswith("checks/")]
    with store.down():
        waiting = site.read("s", stream_offset="first")
        publish(site, 6, 12)
        replay(site, range(4, 12), 4)
        eventually(lambda: site.queue("s")["upload_lag_seconds"] >= 1 and health(site).status == 503)
        assert re.search("cannot .* in the object store", health(site).json["reason"])
        assert "in the object store" in ctl(site, "check_tiered_streams", status=69)
        assert re.search("cannot write checks/.* in the object store", ctl(site, "check_object_store", status=69))
        assert site.metric("leveret_object_store_retrying") > 0
        await_row(site, local_first_offset=4, remote_next_offset=6, upload_lag=6)
        waiting.expect_nothing()
    expect(waiting, range(12))
    await_tiered(site, 12)
    eventually(lambda: health(site).status == 200)


@only_directory
def test_a_node_that_restarts_without_its_mount_uploads_nothing_to_the_mount_point(new_site, store):
    site = new_site()
    fill(site, 4)
    with store.down():
        store.root.mkdir()
        site.restart()
        publish(site, 4, 8)
        eventually(lambda: "mount the store" in health(site).json.get("reason", ""))
        await_row(site, local_first_offset=2, remote_next_offset=4)
        store.root.rmdir()
    await_tiered(site, 8)
    replay(site, range(8))


@only_directory
def test_a_leader_with_a_store_of_its_own_uploads_nothing(new_site, store, tmp_path):
    site = new_site(3, starts=False)
    odd = site.nodes[0]
    odd.conf.write_text(odd.conf.read_text().replace(str(store.root), str(tmp_path / "private")))
    site.start()
    declare(site, local_retention_bytes=LOCAL_LIMIT)
    assert site.leader("s") is odd
    publish(site, 0, 8)
    eventually(lambda: "one store that all nodes share" in odd.log)
    assert not list((tmp_path / "private").rglob("*.data"))
    site.disrupt("s")
    await_tiered(site, 8)
    replay(site.through(site.nodes[1]), range(8))


@only_s3
def test_a_stalled_store_holds_up_neither_publishers_nor_a_restart(new_site, store):
    site = new_site()
    fill(site, 6)
    with store.stalled():
        publish(site, 6, 9)
        eventually(lambda: store.stalled_paths)
        site.restart()
        waiting = site.read("s", stream_offset="first")
        publish(site, 9, 12)
        replay(site, range(4, 12), 4)
        waiting.expect_nothing()
    expect(waiting, range(12))
    await_tiered(site, 12)


@only_s3
def test_a_new_key_in_the_credentials_file_takes_effect_at_once(new_site, store):
    site = new_site()
    fill(site, 4)
    store.use_key("secondkey", "wrong")
    publish(site, 4, 8)
    eventually(lambda: "SignatureDoesNotMatch" in health(site).json.get("reason", ""))
    store.use_key("secondkey", KEYS["secondkey"])
    await_tiered(site, 8)
    assert store.last_key == "secondkey" and not any(secret in site.log for secret in KEYS.values())


@both_stores
def test_a_missing_and_a_corrupt_object_are_named_and_never_skipped(new_site, store):
    site = new_site()
    fill(site, 4, 8)
    missing, corrupt = data_objects(store)[0], data_objects(store, first=4)[0]
    store.delete(missing)
    store.write(corrupt, store.read(corrupt).replace(b"<4>", b"<9>"))
    for offset, name in (0, missing), (4, corrupt):
        with contextlib.closing(Amqp(site.node)) as reader, pytest.raises(Refused, match=re.escape(name)):
            reader.call(Basic.Qos(prefetch_count=10))
            reader.call(Basic.Consume(queue="s", arguments=spell(stream_offset=offset)))
            reader.receive()
        assert name in health(site).json["reason"]
        refusal = site.http("POST", "queues/%2F/s/peek", {"count": 1, "offset": offset})
        assert refusal.status >= 400 and name in refusal.json["reason"]
    assert missing in site.log and site.metric("leveret_object_store_damaged_reads_total") >= 2
    replay(site, range(6, 8), 6)


@only_directory
def test_a_reader_on_another_node_gets_the_messages_before_a_missing_object(new_site, store):
    site = new_site(3)
    fill(site, 4, 8)
    store.delete(data_objects(store, first=4)[0])
    leader = site.leader("s")
    bodies = []
    with contextlib.closing(Amqp(next(node for node in site.nodes if node is not leader))) as reader:
        reader.call(Basic.Qos(prefetch_count=10))
        reader.call(Basic.Consume(queue="s", arguments=spell(stream_offset=0)))
        with pytest.raises(Refused):
            while True:
                bodies.append(reader.receive())
    assert len([frame for frame in bodies if isinstance(frame, Basic.Deliver)]) == 4


# ---- Recovery ----

def stored_streams(site):
    return json.loads(site.ctl("list_stored_streams", "--formatter", "json"))


def trim_and_await_deletion(site, store, first):
    """Trims the stream past its own first object, whose deletion shows that the older epochs have had their turn."""
    earlier = store.names()
    for end in first + 4, first + 8:
        publish(site, end - 4, end)
        await_tiered(site, end)
    own = set(data_objects(store, first, first + 4)) - earlier
    set_policy(site, {"max-length-bytes": FOUR_MESSAGES})
    await_row(site, first_offset=first + 4)
    eventually(lambda: not own & store.names())


@both_stores
def test_a_new_cluster_restores_a_stream_and_deletes_its_objects_only_as_their_owner(new_site, store):
    lost, site = new_site(), new_site(3)
    fill(lost, 4)
    seek(lost, 3)
    publish(lost, 4, 8)
    await_tiered(lost, 8)
    lost.node.stop(signal.SIGKILL)
    lost.nodes.clear()
    inherited = data_objects(store)

    row, = stored_streams(site)
    assert (row["vhost"], row["name"], row["first_offset"], row["next_offset"]) == ("/", "s", 0, 8)
    assert "has no stream 'other'" in ctl(site, "restore_stream", "other", status=65)
    assert "from 0 to before 8" in ctl(site, "restore_stream", "s")
    await_row(site, tiered=True, first_offset=0, next_offset=8, local_first_offset=8, remote_inherited_epochs=1)
    assert site.queue("s")["upload_lag"] == 0
    assert site.queue("s")["local_bytes"] < 1000 and group(site)["offset"] == 3
    replay(site, range(8))
    replay(site, range(3, 8), stream_group="g")

    trim_and_await_deletion(site, store, 8)
    assert data_objects(store, end=8) == inherited
    ctl(site, "take_stream_ownership", "s")
    await_row(site, remote_inherited_epochs=0)
    eventually(lambda: not data_objects(store, end=8) and len(stored_streams(site)) == 1)
    assert "exists and has had messages" in ctl(site, "restore_stream", "s", status=65)
    assert "stream.restored" in site.log and "stream.ownership.taken" in site.log


@both_stores
def test_clusters_that_share_a_prefix_keep_their_streams_apart(new_site, store):
    first, second = new_site(), new_site()
    fill(first, 4)
    alone = set(data_objects(store))
    fill(second, 6)
    second.channel.queue_delete("s")
    eventually(lambda: set(data_objects(store)) == alone)
    fill(second, 5)
    second.stop()

    site = new_site()
    ids = {row["next_offset"]: row["id"] for row in stored_streams(site)}
    choice = ctl(site, "restore_stream", "s", status=65)
    assert ids.keys() == {4, 5} and all(word in choice for word in ("--id", *ids.values()))
    assert "with that id" in ctl(site, "restore_stream", "s", "--id", "none", status=65)
    assert site.api("GET", "queues") == []
    ctl(site, "restore_stream", "s", "--id", ids[5], "--take-ownership")
    replay(site, range(5))
    site.channel.queue_delete("s")
    eventually(lambda: set(data_objects(store)) == alone)
    assert [row["id"] for row in stored_streams(site)] == [ids[4]]
    replay(first, range(4))


@only_directory
def test_ownership_is_refused_while_the_original_has_later_messages(new_site):
    original, trial = new_site(), new_site()
    fill(original, 4)
    ctl(trial, "restore_stream", "s")
    publish(original, 4, 8)
    await_tiered(original, 8)
    trial.restart()
    eventually(lambda: [row["next_offset"] for row in stored_streams(trial)] == [8])
    assert "--force" in ctl(trial, "take_stream_ownership", "s", status=65)
    await_row(trial, remote_inherited_epochs=1)
    ctl(trial, "take_stream_ownership", "s", "--force")
    await_row(trial, remote_inherited_epochs=0)


@only_directory
def test_a_restore_falls_back_from_a_corrupt_checkpoint_and_says_so(new_site, store):
    lost, site = new_site(), new_site()
    fill(lost, 4, 8)
    eventually(lambda: [row["next_offset"] for row in stored_streams(lost)] == [8])
    lost.stop()
    last = max(name for name in store.names() if name.startswith("catalog/"))
    store.write(last, store.read(last)[:-1])
    assert re.search(f"Warning: .*{last}", ctl(site, "restore_stream", "s"))
    replay(site, range(4))


@only_directory
def test_a_node_that_was_rolled_back_leaves_the_later_objects_alone(new_site, store, tmp_path):
    site = new_site()
    fill(site, 4)
    site.stop()
    data = site.nodes[0].data
    shutil.copytree(data, tmp_path / "snapshot")
    site.restart()
    for end in 8, 12:
        publish(site, end - 4, end)
        await_tiered(site, end)
    site.stop()
    # A snapshot of a disk keeps the identity of each file.
    os.replace(data / "origin", tmp_path / "snapshot" / "origin")
    shutil.rmtree(data)
    os.rename(tmp_path / "snapshot", data)
    later = set(data_objects(store))
    for name in later:
        store.backdate(name)
    site.restart()
    await_row(site, remote_inherited_epochs=1)
    trim_and_await_deletion(site, store, 4)
    assert later <= store.names() and 12 in [row["next_offset"] for row in stored_streams(site)]


@only_directory
def test_restoring_and_taking_ownership_need_the_configure_permission(new_site):
    site = new_site()
    fill(site, 4)
    site.api("PUT", "users/ann", {"password": "secret", "tags": "administrator"})
    site.api("PUT", "permissions/%2F/ann", {"configure": "^other$", "write": ".*", "read": ".*"})
    for action in "restore", "take-ownership":
        refusal = site.http("POST", f"{STORED}/%2F/s/{action}", {}, login="ann:secret")
        assert refusal.status == 401 and "configure" in refusal.json["reason"]


@only_directory
@pytest.mark.parametrize("way", ["backup", "force-standalone", "cp"])
def test_a_copy_of_a_node_never_deletes_the_objects_of_the_original(new_site, store, way):
    original, copy = new_site(), new_site(starts=False)
    fill(original, 4)
    node, = copy.nodes
    if way == "backup":
        ctl(original, "backup", node.data)
    else:
        original.stop()
        shutil.copytree(original.nodes[0].data, node.data)
        assert way == "cp" or node.run("--force-standalone").returncode == 0
        original.start()
    shared = set(data_objects(store))
    copy.start()
    assert "see take_stream_ownership" in copy.log
    replay(copy, range(4))
    trim_and_await_deletion(copy, store, 4)
    copy.channel.queue_delete("s")
    eventually(lambda: set(data_objects(store)) <= shared)
    assert set(data_objects(store)) == shared
    replay(original.through(original.node), range(4))
