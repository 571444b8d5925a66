"""Logins with OAuth 2 tokens, as RabbitMQ 4.2.5 handles them."""
import contextlib
import hmac
import json
import time

import pytest
from pika.spec import Exchange, Queue

from backends import Service
from harness import HOST, eventually, running
from streams import Native, sized, text
from tokens import CHAIN, EVERYTHING, Provider, Signer, bearer, encode, issue_with_authority, prefixed, renew
from wire import Amqp, Web, publish_frames, refusal

RSA, EC, OTHER = Signer("rsa"), Signer("ec", "ES256"), Signer("other", "ES256")
PUBLISHED = [Signer("first", "ES256")]


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with Provider(tmp_path_factory.mktemp("provider")) as started:
        yield started


@pytest.fixture(scope="module")
def node(tmp_path_factory, provider):
    """Tokens for `rabbitmq` come from the provider, and those for the other audiences are signed here."""
    folder = tmp_path_factory.mktemp("oauth2")
    certificate, authority = issue_with_authority(folder, "keys")
    with Service(lambda *request: json.dumps({"keys": [key.jwk() for key in PUBLISHED]}), certificate) as keys:
        lines = f"""
            oauth_providers.files.default_key = ec
            oauth_providers.strict.algorithms.1 = ES256
            oauth_providers.rotating.jwks_uri = https://{HOST}:{keys.socket.getsockname()[1]}/keys
            oauth_providers.rotating.https.cacertfile = {authority}
            resource_servers.plain.oauth_provider_id = files
            resource_servers.plain.resource_server_type = broker
            resource_servers.strict.oauth_provider_id = strict
            resource_servers.rotating.oauth_provider_id = rotating
            resource_servers.bare.oauth_provider_id = files
            resource_servers.bare.scope_prefix = ''
            resource_servers.shaped.oauth_provider_id = files
            resource_servers.shaped.additional_scopes_key = realm_access.roles roles permissions
            resource_servers.shaped.preferred_username_claims.1 = preferred_username
            resource_servers.shaped.preferred_username_claims.2 = email
            scope_aliases.1.alias = api://operator
            scope_aliases.1.scope = shaped.tag:monitoring shaped.read:*/*
            """.strip().splitlines()
        files = [key.setting(folder, f"oauth_providers.{name}.") for key in (RSA, EC) for name in ("files", "strict")]
        with running(folder, *CHAIN, *provider.settings(), *("auth_oauth2." + line.strip() for line in lines), *files,
                     "management.oauth_enabled = true", "management.oauth_client_id = public") as site:
            with contextlib.closing(Web(site.node)) as web:
                web.call("PUT", "vhosts/other")
                web.call("PUT", "permissions/other/guest", dict.fromkeys(["configure", "write", "read"], ".*"))
            yield site.node


def token(scopes=EVERYTHING, audience="plain", signer=EC, **claims):
    return signer.token(**{"aud": audience, "scope": prefixed(scopes, audience + ".")} | claims)


def login(node, password, vhost="/", user=None):
    """Each token is tried under a name of its own, because repeated failures of one name may be slowed."""
    return refusal(lambda: Amqp(node, user or str(hash(password)), password, vhost).close())


def attempt(node, password, method, vhost="/"):
    with contextlib.closing(Amqp(node, "", password, vhost)) as client:
        return refusal(client.call, method)


def declare(name):
    return Queue.Declare(queue=name, durable=True)


def publish(client, exchange, key):
    client.send(publish_frames(key, exchange=exchange))
    return refusal(client.sync)


def whoami(node, password):
    with contextlib.closing(bearer(node, password)) as web:
        user = web.call("GET", "whoami")
    return user["name"], sorted(user["tags"])


def test_a_real_provider_s_token_works_on_every_protocol(node, provider):
    issued = provider.token("configure:*/mine tag:management")
    assert attempt(node, issued, declare("mine")) is None
    assert attempt(node, issued, declare("yours")) == 403
    Native(node, "", issued).close()
    assert whoami(node, issued) == ("service", ["management"])


def test_the_user_name_is_ignored_and_internal_users_still_log_in(node):
    assert login(node, token(), user="anybody") is None
    assert login(node, "guest", user="guest") is None
    assert login(node, "not a token", user="anybody") == 403


@pytest.mark.parametrize("algorithm", ["RS256", "RS512", "PS256", "ES256"])
def test_algorithms_are_accepted_unless_a_list_excludes_them(node, algorithm):
    signer = EC if algorithm == "ES256" else RSA
    assert login(node, token(signer=signer, header={"alg": algorithm})) is None
    strict = token(audience="strict", signer=signer, header={"alg": algorithm})
    assert login(node, strict) == (None if algorithm == "ES256" else 403)


def test_a_token_without_a_key_id_is_checked_with_the_default_key(node):
    assert login(node, token(header={"kid": None})) is None
    assert login(node, token(signer=RSA, header={"kid": None})) == 403


def test_a_token_that_the_key_has_not_signed_is_refused(node):
    header, claims, signature = token().split(".")
    keyed = f"{encode({'alg': 'HS256', 'kid': 'rsa'})}.{claims}"
    for wrong in (token(signer=OTHER), token(signer=OTHER, header={"kid": "ec"}), f"{header}.{claims}.",
                  f"{header}.{token(sub='bob').split('.')[1]}.{signature}",
                  f"{encode({'alg': 'none', 'kid': 'ec'})}.{claims}.",
                  f"{keyed}.{encode(hmac.digest(RSA.pem(), keyed.encode(), 'sha256'))}",
                  token(audience="rotating")):
        assert login(node, wrong) == 403


def test_the_audience_must_name_exactly_one_resource_server(node):
    assert login(node, token(aud=["account", "plain"])) is None
    for audience in (None, "plainer", ["account"], ["plain", "bare"]):
        assert login(node, token(aud=audience)) == 403


def test_an_expired_token_is_refused(node):
    expired = token("tag:management read:*/*", exp=int(time.time()) - 1)
    assert login(node, expired) == 403
    assert refusal(whoami, node, expired) == 401


def test_an_unknown_key_id_replaces_the_downloaded_keys(node):
    old, new = PUBLISHED[0], Signer("second")
    assert login(node, token(audience="rotating", signer=old)) is None
    PUBLISHED[:] = [new]
    assert login(node, token(audience="rotating", signer=new)) is None
    assert login(node, token(audience="rotating", signer=old)) == 403


def test_any_permission_opens_its_vhost_and_no_other(node):
    assert login(node, token("read:other/x"), "other") is None
    assert login(node, token("read:other/x")) == 530
    assert login(node, token("write:%2F/x")) is None
    assert login(node, token("tag:administrator read:* read:*/*/*/* delete:*/*")) == 530


@pytest.mark.parametrize("pattern, allowed, refused", [
    ("orders", "orders", "orders2"), ("a.c", "a.c", "abc"), ("in-*", "in-1", "xin-1"), ("*-x-*", "a-x-b", "a-y-b"),
    ("a%2Ab%2Fc", "a*b/c", "axb/c"), ("a+b", "a b", "a+b"), ("{vhost}-{sub}-*", "other-ann-1", "other-bob-1")])
def test_patterns_match_whole_names(node, pattern, allowed, refused):
    assert attempt(node, token(f"configure:other/{pattern}"), declare(allowed), "other") is None
    assert attempt(node, token(f"configure:other/{pattern} read:*/* write:*/*"), declare(refused), "other") == 403


@pytest.mark.parametrize("scope, exchange, key, code", [
    ("write:*/amq.direct", "amq.direct", "k", None), ("write:*/amq.direct/other", "amq.direct", "k", None),
    ("write:*/amq.topic", "amq.topic", "k", 403), ("write:*/amq.topic/*", "amq.topic", "k", None),
    ("write:*/*/{sub}.*", "amq.topic", "ann.1", None), ("write:*/*/{sub}.*", "amq.topic", "bob.1", 403)])
def test_only_topic_exchanges_need_a_routing_key_in_the_scope(node, scope, exchange, key, code):
    with contextlib.closing(Amqp(node, "", token(f"{scope} configure:*/*"))) as client:
        assert publish(client, exchange, key) == code


def test_only_scopes_with_the_prefix_count(node):
    assert login(node, token(scope="read:*/* bare.read:*/*")) == 530
    assert login(node, token(scope=["openid", "plain.read:*/*"])) is None
    assert login(node, token(audience="bare", scope="read:*/*")) is None


@pytest.mark.parametrize("claims", [
    {"realm_access": {"roles": ["offline_access", "shaped.tag:monitoring"]}},
    {"authorization": {"permissions": [{"rsname": "a"}, {"rsname": "b", "scopes": ["shaped.tag:monitoring"]}]}},
    {"roles": ["api://operator"]},
    {"permissions": ["shaped.tag:monitoring"]},
    {"permissions": "openid shaped.tag:monitoring"},
    {"permissions": {"shaped": ["tag:monitoring"], "plain": ["tag:administrator"]}},
], ids=["keycloak", "keycloak-permissions", "entra-alias", "auth0", "string", "by-server"])
def test_scopes_come_from_further_claims(node, claims):
    shaped = token(audience="shaped", scope="openid", email="ann@test", groups=["shaped.tag:administrator"], **claims)
    assert whoami(node, shaped) == ("ann@test", ["monitoring"])


def test_the_first_name_claim_that_is_present_names_the_user(node):
    def name(audience, **claims):
        return whoami(node, token("tag:management", audience, **claims))[0]
    assert name("plain", client_id="app") == "ann"
    assert name("plain", sub=None, client_id="app") == "app"
    assert name("plain", sub=None) == "unknown"
    assert name("shaped", preferred_username="Ann", email="ann@test") == "Ann"
    assert name("shaped") == "unknown"


def test_rich_authorization_requests_grant_rights_and_tags(node):
    rich = token("", authorization_details=[
        {"type": "broker", "locations": ["cluster:pl*/vhost:other/queue:rich-*"], "actions": ["configure"]},
        {"type": "broker", "locations": "cluster:plain/exchange:amq.topic/routing-key:a.*", "actions": "write"},
        {"type": "broker", "locations": ["cluster:plain"], "actions": ["monitoring"]},
        {"type": "broker", "locations": ["cluster:elsewhere", "vhost:other"], "actions": ["configure"]},
        {"type": "printer", "locations": ["cluster:plain"], "actions": ["configure", "administrator"]}])
    assert attempt(node, rich, declare("rich-1"), "other") is None
    assert attempt(node, rich, declare("poor-1"), "other") == 403
    assert whoami(node, rich) == ("ann", ["monitoring"])
    with contextlib.closing(Amqp(node, "", rich)) as client:
        assert [publish(client, "amq.topic", key) for key in ("a.1", "b.1")] == [None, 403]


def test_update_secret_replaces_the_rights(node):
    with contextlib.closing(Amqp(node, "", token("configure:*/before-*"))) as client:
        client.call(declare("before-1"))
        renew(client, token("configure:*/after"))
        client.call(declare("after"))
        assert refusal(client.call, declare("before-2")) == 403


def test_update_secret_refuses_a_bad_signature_and_another_user(node):
    for wrong in (token(signer=OTHER, header={"kid": "ec"}), token(sub="bob")):
        with contextlib.closing(Amqp(node, "", token())) as client:
            assert refusal(renew, client, wrong) == 530


def test_a_stream_connection_authenticates_again_as_the_same_user(node):
    def authenticate(password):
        client.call(19, text("PLAIN") + sized(f"\0ann\0{password}".encode()))
    with contextlib.closing(Native(node, "ann", token("read:*/*"))) as client:
        assert refusal(client.call, 13, text("renewed") + bytes(4)) == 16
        authenticate(token())
        client.call(13, text("renewed") + bytes(4))
        assert refusal(authenticate, token(sub="bob")) is not None


def test_after_expiry_a_connection_is_refused_new_work(node):
    with contextlib.closing(Amqp(node, "", token())) as client:
        renew(client, token(exp=int(time.time()) + 3))
        # RabbitMQ remembers for a while what it has allowed, so each attempt has a new name.
        assert eventually(lambda: refusal(client.call, Exchange.Delete(exchange=str(time.monotonic())))) == 403


def test_the_api_needs_a_tag_and_tells_anyone_how_to_sign_in(node, provider):
    assert refusal(whoami, node, token()) == 401
    with contextlib.closing(Web(node, None)) as web:
        settings = web.call("GET", "auth")
    assert (settings["oauth_enabled"], settings["oauth_client_id"]) == (True, "public")
    assert settings["oauth_disable_basic_auth"] is True
    assert settings["oauth_resource_servers"]["rabbitmq"]["oauth_provider_url"] == provider.issuer
