"""A message whose key was seen within the window is confirmed and dropped."""
import pika
import pytest

from harness import eventually

HOUR = 3600_000


@pytest.fixture(params=["classic", "quorum", "stream"])
def any_kind(request):
    return request.param


def read_all(site, queue, kind):
    return site.read(queue, **({"stream_offset": "first"} if kind == "stream" else {}))


def publish_unconfirmed(site, queue, keys):
    """As fast as the client can, so that an original and its copy are in flight together."""
    channel = site.connect().connection.channel()
    channel.tx_select()
    for key in keys:
        channel.basic_publish("", queue, key, pika.BasicProperties(delivery_mode=2, message_id=key))
    channel.tx_commit()


def test_a_key_is_remembered_after_its_message_is_consumed(broker, any_kind):
    broker.declare("q", any_kind, deduplication_window=HOUR)
    reader = read_all(broker, "q", any_kind)
    broker.publish("q", "first copy", message_id="a")
    reader.expect("first").ack()
    reader.sync()
    broker.publish("q", "late", message_id="a")
    broker.publish("q", "other", message_id="b")
    broker.publish("q", "keyless keyless")
    broker.publish("q", "empty empty", message_id="")
    reader.expect("other keyless keyless empty empty")
    assert broker.metric("leveret_messages_deduplicated_total") == 2
    assert broker.metric("leveret_deduplication_keys") == 2
    assert broker.queue("q")["messages_deduplicated"] == 2


def test_the_header_comes_before_the_message_id(broker):
    broker.declare("named", "quorum", deduplication_window=HOUR, deduplication_header="key")
    broker.declare("plain", "quorum", deduplication_window=HOUR)
    for queue, header in ("named", "key"), ("plain", "x-deduplication-header"):
        broker.publish(queue, "one", message_id="a", headers={header: 7})
        broker.publish(queue, "copy", message_id="b", headers={header: "7"})
        broker.publish(queue, "two", message_id="a", headers={header: 8})
        broker.publish(queue, "three copy", message_id="c")
        broker.publish(queue, "end")
        broker.read(queue).expect("one two three end")


def test_keys_survive(site, any_kind):
    site.declare("q", any_kind, deduplication_window=HOUR)
    keys = [str(number) for number in range(5000)]
    publish_unconfirmed(site, "q", [key for key in keys for _ in range(2)])
    if any_kind != "stream":
        assert site.channel.queue_purge("q").method.message_count == len(keys)
    site.disrupt("q")
    publish_unconfirmed(site, "q", keys + ["new"])
    reader = site.read("q", 6000, **({"stream_offset": 4999} if any_kind == "stream" else {}))
    reader.expect("4999 new" if any_kind == "stream" else "new")


def test_keys_outlive_the_entries_that_brought_them(broker):
    broker.declare("q", "quorum", deduplication_window=HOUR)
    broker.publish("q", "first", message_id="a")
    broker.publish("q", " ".join(["x" * 1000_000] * 20))
    broker.channel.queue_purge("q")
    eventually(lambda: sum(file.stat().st_size for file in broker.node.data.glob("segments/*.seg")) < 10_000_000)
    broker.disrupt("q")
    broker.publish("q", "copy", message_id="a")
    assert broker.count("q") == 0


def test_a_key_is_forgotten_after_the_window(broker, kind):
    broker.declare("q", kind, deduplication_window=50)
    eventually(lambda: broker.publish("q", "m", message_id="a") or broker.count("q") == 2)
    eventually(lambda: broker.metric("leveret_deduplication_keys") == 0)


def test_a_policy_turns_it_on_and_off(broker):
    broker.declare("q", "quorum")
    broker.api("PUT", "policies/%2F/p", {"pattern": "q", "definition": {"deduplication-window": HOUR}})
    broker.publish("q", "one copy", message_id="a")
    broker.api("DELETE", "policies/%2F/p")
    broker.publish("q", "two", message_id="a")
    broker.read("q").expect("one two")
    eventually(lambda: broker.metric("leveret_deduplication_keys") == 0)


def test_a_refused_message_leaves_no_key(broker):
    broker.declare("q", "classic", deduplication_window=HOUR, max_length=1, overflow="reject-publish")
    broker.publish("q", "first copy", message_id="a")
    with pytest.raises(pika.exceptions.NackError):
        broker.publish("q", "refused", message_id="b")
    broker.channel.queue_purge("q")
    broker.publish("q", "again", message_id="b")
    broker.read("q").expect("again")


def test_a_transient_key_goes_with_its_message(broker):
    broker.declare("q", "classic", deduplication_window=HOUR)
    broker.publish("q", "lost copy", message_id="a", delivery_mode=1)
    broker.publish("q", "lost", message_id="b", delivery_mode=1)
    broker.publish("q", "kept", message_id="b")
    broker.publish("q", "copy", message_id="b", delivery_mode=1)
    assert broker.count("q") == 3
    broker.disrupt("q")
    broker.publish("q", "again", message_id="a", delivery_mode=1)
    broker.read("q").expect("kept again")


def test_a_dead_letter_is_no_duplicate(broker):
    broker.declare("q", "quorum", deduplication_window=HOUR, dead_letter_exchange="")
    broker.publish("q", "m", message_id="a")
    reader = broker.read("q")
    for _ in range(3):
        reader.expect("m").reject(requeue=False)
