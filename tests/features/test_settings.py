"""Each feature's arguments are checked, and are policy keys too."""
import pika
import pytest

SETTINGS = [
    ("quorum", "delayed-retry-type", "failed", "sometimes"),
    ("classic", "delayed-retry-min", 10, 0),
    ("quorum", "delayed-retry-max", 10, "10"),
    ("classic", "delayed-retry-multiplier", 2, 0),
    ("quorum", "visibility-timeout", 10, -1),
    ("classic", "message-group-header", "key", ""),
    ("quorum", "message-group-on-failure", "pause", "stop"),
    ("classic", "isolate-failures", True, 1),
    ("stream", "deduplication-window", 10, 0),
    ("classic", "deduplication-header", "key", 1),
    ("stream", "retention-hold", True, "yes"),
    ("stream", "stream-compaction-header", "key", ""),
    ("stream", "stream-compaction-grace", 0, -1),
]


def test_each_setting_is_an_argument_and_a_policy_key(broker):
    for kind, key, good, bad in SETTINGS:
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match=f"406.*invalid arg .*x-{key}"):
            broker.declare(key, kind, **{key: bad})
        broker.declare(key, kind, **{key: good})
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match=f"406.*inequivalent arg .*x-{key}"):
            broker.declare(key, kind)
        assert broker.http("PUT", "policies/%2F/p", {"pattern": ".*", "definition": {key: bad}}).status == 400
        broker.api("PUT", "policies/%2F/p", {"pattern": ".*", "definition": {key: good}})
        assert broker.queue(key)["effective_policy_definition"] == {key: good}
