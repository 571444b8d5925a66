"""Logins and permissions from an HTTP service, and the cache."""
import pytest
from pika.spec import Channel, Exchange, Queue

from backends import Service
from harness import running
from streams import Native, pairs, text
from wire import Amqp, Web, publish_frames, refusal

PASSWORD = "a b&c=d+e%"
ANSWERS = {"created": (201, "allow"), "spaced": " allow  management ", "broken": (500, "allow"),
           "accepted": (202, "allow"), "vague": "maybe", "silent": "", "guest": "deny"}


def decide(path, fields):
    if path != "user":
        return "deny" if "closed" in fields.values() else "allow"
    if fields.get("password") != PASSWORD:
        return "deny"
    return ANSWERS.get(fields["username"], "allow management monitoring")


def declare(client, queue):
    return refusal(client.call, Queue.Declare(queue=queue, durable=True))


@pytest.fixture(scope="module")
def service():
    with Service(decide) as server:
        yield server


@pytest.fixture(scope="module")
def node(tmp_path_factory, service):
    with running(tmp_path_factory.mktemp("broker"), "auth_backends.1 = internal", "auth_backends.2 = http",
                 *service.settings()) as site:
        site.api("PUT", "vhosts/closed")
        yield site.node


def test_each_path_gets_its_fields(node, service):
    ann = Amqp(node, "ann", PASSWORD)
    assert declare(ann, "q 1") is None
    ann.send(publish_frames("a.b", exchange="amq.topic"))
    ann.call(Exchange.Declare(exchange="amq.topic", type="topic", passive=True))
    user = {"username": "ann", "vhost": "/", "tags": "management monitoring"}
    topic = {"name": "amq.topic", "permission": "write"}
    assert {method for method, _, _ in service.asked} == {"GET"}
    assert service.questions("user", "ann") == [{"username": "ann", "password": PASSWORD}]
    assert service.questions("vhost", "ann") == [user | {"ip": "127.0.0.1"}]
    assert service.questions("resource", "ann") == [
        user | {"resource": "queue", "name": "q 1", "permission": "configure"}, user | topic | {"resource": "exchange"}]
    assert service.questions("topic", "ann") == [user | topic | {
        "resource": "topic", "routing_key": "a.b", "variable_map.username": "ann", "variable_map.vhost": "/"}]


def test_the_first_back_end_that_accepts_is_the_last_asked(node, service):
    Amqp(node)
    assert not service.questions("user", "guest")


@pytest.mark.parametrize("user, code", [("created", None), ("spaced", None), ("broken", 403), ("accepted", 403),
                                        ("vague", 403), ("silent", 403)])
def test_only_allow_with_status_200_or_201_admits(node, user, code):
    assert refusal(Amqp, node, user, PASSWORD) == code


def test_tags_follow_allow(node):
    assert Web(node, "spaced", PASSWORD).call("GET", "whoami")["tags"] == ["management"]
    assert Web(node, "created", PASSWORD).ask("GET", "whoami").status == 401


def test_deny_refuses_on_each_path_and_protocol(node):
    assert refusal(Amqp, node, "bob", "wrong") == 403
    assert refusal(Amqp, node, "bob", PASSWORD, "closed") == 530
    assert declare(Amqp(node, "bob", PASSWORD), "closed") == 403
    bob = Amqp(node, "bob", PASSWORD)
    bob.send(publish_frames("closed", exchange="amq.topic"))
    assert refusal(bob.receive) == 403
    assert refusal(Native(node, "bob", PASSWORD).call, 13, text("closed") + pairs({})) == 16
    assert Web(node, "bob", PASSWORD).ask("PUT", "queues/%2F/closed", {"durable": True}).status == 401


def test_a_channel_remembers_a_grant_and_a_new_channel_asks_again(node, service):
    cy = Amqp(node, "cy", PASSWORD)
    assert declare(cy, "again") is None and declare(cy, "again") is None
    assert len(service.questions("resource", "cy")) == 1
    cy.call(Channel.Open(), 2)
    cy.call(Queue.Declare(queue="again", durable=True), 2)
    assert len(service.questions("resource", "cy")) == 2


def test_the_cache_keeps_grants_of_a_service_that_is_posted_to(tmp_path):
    with Service(decide) as service, running(
            tmp_path, "auth_backends.1 = cache", "auth_backends.2 = internal", "auth_cache.cached_backend = http",
            "auth_cache.cache_ttl = 600000", "auth_http.http_method = post", *service.settings(), first=1) as site:
        ann = Amqp(site.node, "ann", PASSWORD)
        for channel in (2, 3):
            ann.call(Channel.Open(), channel)
            ann.call(Queue.Declare(queue="q", durable=True), channel)
        assert len(service.questions("resource", "ann")) == 1
        for _ in range(2):
            assert refusal(Amqp, site.node, "ann", "wrong") == 403
        assert [fields["password"] for fields in service.questions("user", "ann")].count("wrong") == 2
        assert {method for method, _, _ in service.asked} == {"POST"}


def test_a_service_may_decide_the_permissions_of_an_internal_user(tmp_path):
    with Service(decide) as service, running(
            tmp_path, "auth_backends.1.authn = internal", "auth_backends.1.authz = http", "auth_backends.2 = internal",
            *service.settings(), first=1) as site:
        site.api("PUT", "users/ann", {"password": PASSWORD, "tags": ""})
        ann = Amqp(site.node, "ann", PASSWORD)
        assert service.questions("user", "ann") == [{"username": "ann", "password": PASSWORD}]
        assert (declare(ann, "q"), declare(ann, "closed")) == (None, 403)
        assert Web(site.node, "ann", PASSWORD).ask("GET", "whoami").status == 401
        assert refusal(Amqp, site.node, "bob", PASSWORD) == 403
