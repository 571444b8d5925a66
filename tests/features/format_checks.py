"""Checks that a broker serves all that format_sample.py has written."""
import struct

from amqp10 import Client
from format_sample import NESTED, PADDINGS
from harness import eventually
from mqtt import reconnect
from streams import Native, await_group, sized, text


def check_topology(site):
    assert [vhost["name"] for vhost in site.api("GET", "vhosts")] == ["/", "kept"]
    assert site.http("GET", "whoami", login="kept:secret").json["tags"] == ["monitoring"]
    assert site.api("GET", "permissions/kept/kept")["write"] == "^w"
    assert site.api("GET", "topic-permissions/kept/kept")[0]["exchange"] == "amq.topic"
    assert site.api("GET", "policies/kept/kept")["definition"] == {"max-length": 7}
    assert site.api("GET", "operator-policies/kept/kept")["definition"] == {"message-ttl": 9}
    assert site.api("GET", "global-parameters/kept")["value"] == {"a": 1}
    assert site.api("GET", "vhost-limits/kept")[0]["value"] == {"max-queues": 50}
    assert [binding["routing_key"] for binding in site.api("GET", "bindings/kept/e/kept/q/kept")] == ["kept"]
    assert [queue["name"] for queue in site.api("GET", "queues/kept")] == ["kept", "super-0", "super-1"]
    for path in ("users/gone", "policies/kept/gone", "global-parameters/gone", "exchanges/kept/gone",
                 "queues/%2F/deleted"):
        assert site.http("GET", path).status == 404


def check_queues(site, place, padding):
    reader = site.read(f"classic.{place}")
    high, low = reader.expect("high low")
    assert (low.properties.content_type, low.properties.message_id) == ("text/plain", "id")
    assert high.headers == {"key": "h", "padding": padding}
    reader.expect_nothing()
    reader = site.read(f"quorum.{place}")
    assert [delivery.headers["x-delivery-count"] for delivery in reader.expect("returned fresh")] == [1, 1]
    reader.expect_nothing()
    assert site.count(f"retry.{place}") == 1
    site.read(f"groups.{place}").expect_nothing()
    assert site.queue(f"groups.{place}")["paused_groups"] == 1
    # The late one comes due in time.
    exchange = f"exchanges/%2F/later.{place}"
    eventually(lambda: site.count(f"due.{place}") + site.api("GET", exchange)["messages_delayed"] == 2)
    site.read(f"due.{place}").expect("soon")


def check_groups(site, place):
    stream = f"stream.{place}"
    await_group(site, "ordered", stream, offset=1)
    site.read(stream, stream_group="ordered").expect("b c")
    reader = site.read(stream, stream_group="shared", stream_group_mode="shared")
    reader.expect("b")
    reader.expect_nothing()


def check_streams(site):
    site.count("s")
    native = Native(site.leader("s"))
    assert native.stored("reader") == 1
    assert native.call(5, text("p") + text("s")) == struct.pack(">Q", 42)
    native.subscribe(2)
    assert [native.chunk(), native.chunk()] == [([0], sized(b"raw" * 100_000)), ([1], sized(b"second"))]
    native.close()
    kept = site.read("compacted", stream_offset="first").expect("b1 a2 c1")
    assert [delivery.headers["x-stream-offset"] for delivery in kept] == [1, 2, 3]
    site.read("trimmed", stream_offset="first").expect("4 5")


def check_version_2(site, place, padding):
    for kind in ("classic", "quorum"):
        queue = f"parked.{kind}.{place}"
        assert site.count(queue) == 0
        rows = site.api("POST", f"queues/%2F/{queue}/peek", {"count": 10, "parked": True})
        assert [(row["payload"], row["properties"]["headers"]["padding"]) for row in rows] == [("stays", padding)]
        assert site.api("POST", f"queues/%2F/{queue}/redrive", {"parked": True})["moved"] == 1
        site.read(queue).expect("stays")
    delivery = site.read(f"notes.{place}", stream_offset="first").expect("noted")
    assert delivery.properties.cluster_id == "c" and delivery.headers["nested"] == NESTED


def check_envelopes(site, place, padding):
    device = reconnect(site.node, place, lasts=True)
    exact, shared = sorted(device.take(2), key=lambda taken: taken.payload)
    assert (exact.topic, exact.qos, exact.properties.SubscriptionIdentifier) == (f"{place}/a.b", 2, [7])
    assert shared.payload == b"shared"
    device.subscribe(f"{place}/#", 0)
    assert device.expect("exact").properties.UserProperty == [("padding", padding)]
    kept = Client(site.node).receiver(f"/queues/envelope.{place}").expect("kept").message
    assert (kept.subject, kept.properties) == ("s", {"padding": padding})


def check_sample(site, version):
    check_topology(site)
    for place, padding in PADDINGS.items():
        check_queues(site, place, padding)
        check_groups(site, place)
    check_streams(site)
    site.read("dead").expect("a1 a1")
    site.read("last").expect("word")
    site.publish("last", "more")
    if version >= 2:
        for place, padding in PADDINGS.items():
            check_version_2(site, place, padding)
            check_envelopes(site, place, padding)
        site.publish("fenced", "after")
        site.read("fenced").expect("before after")
