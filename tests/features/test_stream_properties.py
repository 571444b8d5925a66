"""What AMQP 1.0 has no place for reaches AMQP 0-9-1 readers of a stream, from wherever it is stored."""
import pika

PROPERTIES = [
    {},
    {"headers": {}},
    {"headers": {}},
    {"delivery_mode": 1, "cluster_id": "c"},
    {"delivery_mode": 2},
    {"headers": {"nested": {"a": [1]}, "x-late": 1}, "expiration": "007"},
    {"headers": {"large": ["x" * 100_000]}},
]


def test_every_property_outlasts_compaction_and_a_failover(site):
    site.declare("s", "stream", stream_max_segment_size_bytes=500_000, stream_compaction_header="key")
    channel = site.channel.connection.channel()
    channel.tx_select()  # So that many messages share a chunk.
    for properties in PROPERTIES * 8:
        channel.basic_publish("", "s", b"replaced", pika.BasicProperties(headers={"key": "k", "nested": {}}))
        channel.basic_publish("", "s", b"kept", pika.BasicProperties(**properties))
    channel.tx_commit()
    assert site.api("POST", "queues/%2F/s/compact")["removed"] > 0
    site.disrupt("s")

    reader = site.read("s", 1000, stream_offset="first")
    for properties in PROPERTIES * 8:
        while (delivery := reader.take(1)[0]).body != "kept":
            pass
        del delivery.headers["x-stream-offset"]
        assert vars(delivery.properties) == vars(pika.BasicProperties(**{"headers": {}, **properties}))
