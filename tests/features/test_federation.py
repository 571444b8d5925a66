"""Federated exchanges and queues, between two brokers."""
import urllib.parse

from bridging import await_row, numbers, spelt, take_without_repeats, uri
from harness import eventually

LINKS = "federation-links"


def federate(site, upstream, apply_to="exchanges", definition=None, **keys):
    value = spelt({"uri": upstream, "reconnect_delay": 0.2} | keys)
    site.api("PUT", "parameters/federation-upstream/%2F/up", {"value": value})
    site.api("PUT", "policies/%2F/federate", {"pattern": "^fed", "apply-to": apply_to,
                                              "definition": definition or {"federation-upstream-set": "all"}})


def subscribe(site, queue, key):
    site.channel.exchange_declare("fed", "topic", durable=True)
    site.declare(queue, "quorum")
    site.channel.queue_bind(queue, "fed", key)


def await_keys(site, *keys):
    """Waits until links have bound just those keys to its exchange."""
    eventually(lambda: site.http("GET", "exchanges/%2F/fed").status == 200)
    eventually(lambda: sorted(row["routing_key"] for row in site.api("GET", "exchanges/%2F/fed/bindings/source")
                              if row["destination_type"] == "exchange") == sorted(keys))


def test_an_exchange_gets_what_its_bindings_want_also_across_a_restart(broker, remote):
    subscribe(broker, "q", "a.*")
    federate(broker, uri(remote), queue_type="quorum")
    await_keys(remote, "a.*")
    remote.publish("b.x", "unwanted", "fed")
    remote.publish("a.x", "first", "fed", user_id="guest")
    delivery = broker.read("q").expect("first")
    hop, = delivery.headers["x-received-from"]
    assert (hop["cluster-name"], hop["vhost"], hop["exchange"]) == ("remote", "/", "fed") and "guest" not in hop["uri"]
    assert delivery.properties.user_id is None
    delivery.ack()

    broker.channel.queue_bind("q", "fed", "b.*")
    broker.channel.queue_unbind("q", "fed", "a.*")
    await_keys(remote, "b.*")
    broker.stop()
    remote.publish("b.x", numbers(0, 20), "fed")
    broker.restart()
    assert take_without_repeats(broker.read("q"), 20) == numbers(0, 20)
    link = await_row(broker, LINKS, status="running", exchange="fed", upstream="up")
    broker.ctl("restart_federation_link", link["id"])
    await_row(broker, LINKS, status="running", forwarded=0)
    await_keys(remote, "b.*")


def test_a_link_binds_again_to_an_upstream_exchange_that_is_declared_anew(broker, remote):
    subscribe(broker, "q", "#")
    federate(broker, uri(remote))
    await_row(broker, LINKS, status="running")
    remote.channel.exchange_delete("fed")
    remote.channel.exchange_declare("fed", "topic", durable=True)
    await_keys(remote, "#")
    remote.publish("key", "after", "fed")
    broker.read("q").expect("after")


def test_two_exchanges_that_federate_each_other_deliver_each_message_once(broker, remote):
    for site, other in ((broker, remote), (remote, broker)):
        subscribe(site, "q", "#")
        federate(site, uri(other), max_hops=5)
    for site in (broker, remote):
        await_keys(site, "#")
    readers = [site.read("q") for site in (broker, remote)]
    for site, body in ((broker, "a"), (remote, "b"), (broker, "c")):
        site.publish("key", body, "fed")
        for reader in readers:
            reader.expect(body)


def test_max_hops_bounds_a_chain(broker, remote):
    remote.ctl("add_vhost", "first")
    remote.ctl("set_permissions", "-p", "first", "guest", ".*", ".*", ".*")
    subscribe(broker, "q", "far")
    subscribe(remote, "q", "near")
    federate(remote, "amqp:///first", max_hops=2)
    federate(broker, uri(remote), max_hops=2)
    bindings = "exchanges/first/fed/bindings/source"
    eventually(lambda: remote.http("GET", bindings).status == 200 and len(remote.api("GET", bindings)) == 2)
    remote.connect(vhost="first").basic_publish("fed", "far", "two-hops")
    assert len(broker.read("q").expect("two-hops").headers["x-received-from"]) == 2
    federate(broker, uri(remote), max_hops=1)
    eventually(lambda: [row["routing_key"] for row in remote.api("GET", bindings)] == ["near"])


def test_a_link_goes_with_its_policy_and_removes_only_an_empty_queue(broker, remote):
    subscribe(broker, "q", "#")
    broker.api("PUT", "parameters/federation-upstream-set/%2F/some", {"value": [{"upstream": "up", "exchange": "fed"}]})
    federate(broker, uri(remote), definition={"federation-upstream-set": "some"})
    await_keys(remote, "#")
    broker.ctl("clear_policy", "federate")
    eventually(lambda: remote.api("GET", "queues") == [] and broker.api("GET", LINKS) == [])

    broker.declare("full", "classic", max_length=0, overflow="reject-publish")
    broker.channel.queue_bind("full", "fed", "#")
    federate(broker, uri(remote), definition={"federation-upstream-pattern": "^u"})
    await_keys(remote, "#")
    remote.publish("key", "kept", "fed")
    await_row(broker, LINKS, pending=1, status="running", error="the destination refuses messages")
    broker.ctl("clear_policy", "federate")
    await_keys(remote)
    queue = urllib.parse.quote(remote.api("GET", "queues")[0]["name"], safe="")
    eventually(lambda: remote.queue(queue)["messages_ready"] == 1)


def test_a_queue_pulls_only_for_idle_consumers(site, remote):
    site.declare("fed", "quorum")
    federate(site, uri(remote), "queues", {"federation-upstream": "up"})
    await_row(site, LINKS, status="running", queue="fed")
    remote.publish("fed", "a b")
    assert remote.queue("fed")["type"] == "quorum" and remote.count("fed") == 2
    reader = site.read("fed")
    first, _ = reader.expect("a b")
    assert first.headers["x-original-routing-key"] == "fed" and first.headers["x-received-from"][0]["visit-count"] == 1
    site.disrupt("fed")
    remote.publish("fed", "c")
    reader = site.read("fed")
    assert take_without_repeats(reader, 3) == "a b c"
    reader.close()
    eventually(lambda: remote.queue("fed")["consumers"] == 0)


def test_a_set_does_not_redirect_the_upstream_of_another_user(broker, remote):
    broker.api("PUT", "users/ann", {"password": "p", "tags": "policymaker"})
    broker.ctl("set_permissions", "ann", ".*", ".*", ".*")
    broker.declare("fed", "classic")
    federate(broker, uri(remote), "queues", {"federation-upstream-set": "mine"})
    route, value = "parameters/federation-upstream-set/%2F/mine", {"value": [{"upstream": "up", "queue": "private"}]}
    assert broker.http("PUT", route, value, "ann:p").status == 201
    eventually(lambda: "upstream set 'mine' gets no link" in broker.log)
    assert broker.api("GET", LINKS) == []
    broker.api("PUT", route, value)
    await_row(broker, LINKS, upstream_queue="private")


def test_a_failing_link_tells_why(broker, remote):
    subscribe(broker, "q", "#")
    federate(broker, uri(remote, "guest:s3cret"))
    assert "ACCESS_REFUSED" in await_row(broker, f"{LINKS}/state/down", status="error")["error"]
    assert "s3cret" not in broker.log + broker.ctl("federation_status", "--only-down")
    refused = broker.http("PUT", "parameters/federation-upstream/%2F/x", {"value": {"uri": "amqp://", "hops": 1}})
    assert refused.status == 400 and "hops" in refused.json["reason"]
