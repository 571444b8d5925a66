"""Logins with tokens, where Leveret does more than RabbitMQ. conformance/logins/test_oauth2.py has what they share."""
import concurrent.futures
import contextlib
import json
import threading
import time

import pytest
from pika.spec import Basic, Queue

from backends import Service, issue
from harness import HOST, Site, eventually, running
from streams import Native, pairs, sized, text
from tokens import CHAIN, Signer, bearer, renew
from wire import Amqp, Refused, Web, await_hangup, publish_frames, refusal

KEY = Signer("key", "ES256")


def login(node, token):
    return refusal(lambda: Amqp(node, str(hash(token)), token).close())


def authenticate(native, token):
    native.call(19, text("PLAIN") + sized(f"\0\0{token}".encode()))


# ---- Expiry and renewal ----

@pytest.fixture(scope="module")
def three(tmp_path_factory):
    """Its first node leads `q` and `s`, and its last leads nothing."""
    folder = tmp_path_factory.mktemp("tokens")
    with running(folder, *CHAIN, "auth_backends.2 = cache", "auth_cache.cached_backend = oauth2",
                 "auth_cache.cache_ttl = 600000", KEY.setting(folder),
                 "auth_oauth2.resource_servers.partners.scope_prefix = rabbitmq.", count=3, first=6) as site:
        site.declare("q", "quorum")
        site.declare("s", "stream")
        assert site.leader("q") is site.leader("s") is site.nodes[0]
        site.through(site.nodes[-1]).api("PUT", "global-parameters/barrier", {"value": 1})
        yield site
    assert "eyJ" not in site.log


def consume(node, queue, **options):
    client = Amqp(node, "", KEY.token())
    client.call(Basic.Consume(queue=queue, **options))
    return client


def test_consumers_and_publishers_stop_when_their_token_expires(three):
    node = three.nodes[-1]
    consumer, replies = consume(node, "q"), consume(node, "amq.rabbitmq.reply-to", no_ack=True)
    publisher, renewing = Amqp(node, "", KEY.token()), Amqp(node, "", KEY.token())
    native = Native(node, "", KEY.token())
    native.subscribe(1)
    publisher.send(publish_frames("q", b"held"))
    assert [consumer.receive() for _ in range(3)][2] == b"held"
    short = KEY.token(exp=time.time() + 2.5)
    for client in (publisher, renewing, consumer, replies):
        renew(client, short)
    authenticate(native, short)

    for client in (consumer, replies):
        with pytest.raises(Refused, match="403.*its token has expired"):
            client.receive()
    await_hangup(native.socket)
    eventually(lambda: three.count("q") == 1)
    # It expires within a millisecond of the others.
    assert eventually(lambda: publisher.send(publish_frames("nowhere")) or refusal(publisher.sync)) == 403
    assert refusal(bearer(node, short).call, "GET", "whoami") == 401
    assert refusal(renew, consumer, short) == 530
    renew(renewing, KEY.token())
    assert renewing.call(Queue.Purge(queue="q")).message_count == 1


def test_a_new_token_stops_just_what_it_no_longer_allows(three):
    node = three.nodes[-1]
    keeps, loses, publisher = consume(node, "q", no_ack=True), consume(node, "q"), Amqp(node, "", KEY.token())
    renew(keeps, KEY.token("read:*/q"))
    with pytest.raises(Refused, match="403.*read access to queue 'q'"):
        renew(loses, KEY.token("read:*/other write:*/*"))
        loses.receive()
    publisher.send(publish_frames("q", b"one"))
    assert [keeps.receive() for _ in range(3)][2] == b"one"
    renew(publisher, KEY.token("read:*/*"))
    publisher.send(publish_frames("q", b"two"))
    assert refusal(publisher.sync) == 403
    assert refusal(renew, keeps, KEY.token("read:elsewhere/*")) == 530


def test_authenticating_again_ends_the_subscriptions_that_lost_read(three):
    with contextlib.closing(Native(three.nodes[-1], "", KEY.token())) as native:
        native.subscribe(1)
        authenticate(native, KEY.token("write:*/s"))
        assert native.receive(16).endswith(text("s"))
        assert refusal(native.call, 7, b"\1" + text("s") + b"\0\1\0\1" + pairs({})) == 16
        native.call(1, b"\0" + text("") + text("s"))
        assert refusal(authenticate, native, KEY.token("read:elsewhere/*")) == 12


def test_a_token_user_sees_just_its_vhosts_on_every_node(three):
    three.api("PUT", "vhosts/hidden")
    three.api("PUT", "queues/hidden/secret", {})
    web = bearer(three.nodes[-1], KEY.token("tag:management read:%2F/*"))
    assert {row["name"] for row in web.call("GET", "queues")} == {"q", "s"}
    assert refusal(web.call, "GET", "queues/hidden") == 401


def test_a_token_user_has_no_right_to_the_connections_of_an_internal_user_of_its_name(three):
    token = KEY.token("tag:management read:%2F/*", sub="guest")
    web, internal = bearer(three.nodes[-1], token), [Amqp(node) for node in (three.nodes[0], three.nodes[-1])]
    own = Amqp(three.nodes[0], "", token)
    assert len(web.call("GET", "connections")) == 1
    web.call("DELETE", "connections/username/guest")
    assert refusal(own.receive) == 320
    for client in internal:
        client.sync()


def test_users_of_one_name_from_two_resource_servers_are_two_users(three):
    ours, theirs = (KEY.token("tag:management read:%2F/*", sub="twin", aud=name) for name in ("rabbitmq", "partners"))
    client = Amqp(three.nodes[0], "", ours)
    assert [len(bearer(three.nodes[-1], token).call("GET", "connections")) for token in (ours, theirs)] == [1, 0]
    renew(client, ours)
    assert refusal(renew, client, theirs) == 530


def test_the_cache_is_cleared_on_every_node(three):
    def hits_of_a_login():
        before = first.metric("leveret_auth_cache_hits_total")
        Amqp(three.nodes[0], "", token).close()
        return first.metric("leveret_auth_cache_hits_total") - before
    token, first = KEY.token(), three.through(three.nodes[0])
    assert [hits_of_a_login(), hits_of_a_login()] == [0, 1]
    three.nodes[-1].tool("leveretctl", "clear_auth_backend_cache")
    assert hits_of_a_login() == 0


# ---- Checks ----

@pytest.mark.parametrize("claims, header, cause", [
    ({"exp": None}, {}, "no number as its 'exp'"),
    ({"exp": 1e9 + 0.5}, {}, "the token expired"),
    ({"nbf": 1e11}, {}, "not valid for another"),
    ({"aud": "account"}, {}, "audience ('account') names no resource server"),
    ({}, {"crit": ["b64"]}, "has 'crit'"),
    ({}, {"kid": None}, "no 'kid', and no default_key"),
    ({}, {"kid": "gone"}, "no signing key with the ID 'gone'"),
    ({}, {"alg": "RS256"}, "algorithm does not fit its key")])
def test_the_operator_learns_why_a_token_is_refused(three, claims, header, cause):
    token = KEY.token(header=header, **claims)
    assert cause in three.node.tool("leveretctl", "authenticate_user", str(hash(cause)), token, status=65)


def test_the_operator_sees_the_rights_that_a_token_gives(three):
    shown = three.node.tool("leveretctl", "authenticate_user", "-", KEY.token("tag:monitoring read:%2F/{sub}-* openid"))
    assert "oauth2" in shown and "monitoring" in shown and "read:%2F/ann-*" in shown


# ---- Downloads ----

class Keys(Service):
    """A provider with a discovery document and a key set. `fault` replaces the set."""

    def __init__(self, certificate):
        super().__init__(self.answer, certificate)
        self.url = f"https://{HOST}:{self.socket.getsockname()[1]}"
        self.certificate, self.signers, self.fault, self.times = certificate, [KEY], None, []

    def answer(self, path, fields):
        if path != "keys":
            return json.dumps({"issuer": self.url + "/", "jwks_uri": self.url + "/keys"})
        self.times.append(time.monotonic())
        return self.fault() if self.fault else json.dumps({"keys": [signer.jwk() for signer in self.signers]})

    def settings(self):
        return [*CHAIN, f"auth_oauth2.issuer = {self.url}", f"auth_oauth2.https.cacertfile = {self.certificate}"]


@pytest.fixture
def keys(tmp_path):
    with Keys(issue(tmp_path, "keys")) as server:
        yield server


def test_a_key_that_names_its_algorithm_takes_no_other(keys, start):
    signer = Signer("rsa")
    keys.fault = lambda: json.dumps({"keys": [signer.jwk() | {"alg": "RS256"}]})
    site = start(*keys.settings())
    tokens = [signer.token(iss=keys.url, header={"alg": algorithm}) for algorithm in ("RS256", "RS512")]
    assert [login(site.node, token) for token in tokens] == [None, 403]


def test_unknown_keys_share_few_downloads_and_lock_nobody_out(keys, start):
    site = start(*keys.settings(), "auth_oauth2.discovery_endpoint_path = /meta",
                 "auth_oauth2.discovery_endpoint_params.app = a&b")
    began, new = time.monotonic(), Signer("new", "ES256")
    assert keys.asked == []
    assert login(site.node, KEY.token(iss=keys.url + "/")) is None
    assert keys.asked[0] == ("GET", "meta", {"app": "a&b"})
    assert login(site.node, KEY.token(iss="https://other.test")) == login(site.node, KEY.token()) == 403
    assert "the token's issuer is 'https://other.test'" in site.log
    keys.signers.append(new)
    tokens = [new.token(iss=keys.url, header={"kid": name}) for name in [*map(str, range(20)), "new"]]
    with concurrent.futures.ThreadPoolExecutor(len(tokens)) as pool:
        codes = list(pool.map(lambda token: login(site.node, token), tokens))
    assert codes == [403] * 20 + [None]
    assert len(keys.times) <= 2 + (time.monotonic() - began) / 2


def test_a_provider_that_hangs_or_talks_nonsense_leaves_the_known_keys_working(keys, start):
    site, released = start(*keys.settings(), "auth_oauth2.verify_issuer = false"), threading.Event()
    assert login(site.node, KEY.token()) is None
    keys.fault = lambda: released.wait() and "<html>"
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(login, site.node, KEY.token(header={"kid": "unknown"}))
        try:
            eventually(lambda: len(keys.times) == 2)
            assert login(site.node, KEY.token()) is None
            Amqp(site.node).close()
        finally:
            released.set()
        assert waiting.result() == 403
    assert f"cannot download {keys.url}/keys: the answer is not a JSON object" in site.log
    assert login(site.node, KEY.token()) is None


def test_a_provider_s_certificate_is_checked_by_default(keys, start):
    site = start(*CHAIN, f"auth_oauth2.jwks_uri = {keys.url}/keys")
    assert login(site.node, KEY.token()) == 403
    assert "SSL certificate problem" in site.log and keys.asked == []


def test_the_broker_stops_cleanly_while_logins_wait_for_a_provider(keys, tmp_path):
    released = threading.Event()
    keys.decide = lambda *request: released.wait() and ""
    with running(tmp_path, *keys.settings(), "management.oauth_enabled = true",
                 "management.oauth_client_id = console") as site:
        clients = [bearer(site.node, KEY.token()), Web(site.node, None)]
        clients[0].begin("GET", "whoami")
        clients[1].begin("POST", "auth/authorize", {"resource": "rabbitmq", "redirect_uri": "https://a"})
        eventually(lambda: len(keys.asked) == 2)
    released.set()


# ---- The configuration ----

def test_a_certificate_serves_as_a_key_and_the_api_can_refuse_passwords(tmp_path, start):
    certificate = issue(tmp_path, "signer")
    certificate.write_bytes(b"\xEF\xBB\xBF" + certificate.read_bytes().replace(b"\n", b"\r\n"))
    signer = Signer("signer", "ES256", certificate.with_suffix(".key"))
    site = start(*CHAIN, f"auth_oauth2.signing_keys.signer = {certificate}", "auth_oauth2.verify_aud = false",
                 "management.disable_basic_auth = true")
    assert bearer(site.node, signer.token("tag:management", aud=None)).call("GET", "whoami")["name"] == "ann"
    assert site.http("GET", "whoami").status == 401
    assert Web(site.node, None).call("GET", "auth") == {"oauth_enabled": False}
    assert "guest" in site.ctl("list_users")


@pytest.mark.parametrize("line, message", [
    ("auth_oauth2.jwks_uri = http://provider.test", "auth_oauth2.jwks_uri: expected an address that begins with https"),
    ("auth_oauth2.signing_keys.b = /dev/null", "auth_oauth2.signing_keys.b: /dev/null"),
    ("auth_oauth2.https.cacertfile = /none.pem", "/none.pem"),
    ("management.oauth_enabled = true", "management.oauth_enabled needs management.oauth_client_id"),
    ("management.oauth_response_type = token", "management.oauth_response_type"),
    ("management.oauth_enabled = true\nmanagement.oauth_resource_servers.x.label = X", "with the ID 'x'"),
])
def test_a_wrong_setting_stops_the_start(tmp_path, line, message):
    node = Site(tmp_path, 1).nodes[0]
    node.configure(*CHAIN, KEY.setting(tmp_path), line)
    done = node.run("--check-config")
    assert done.returncode and message in done.stderr and "Sanitizer" not in done.stderr


def test_the_library_is_loaded_only_for_tokens(broker, three):
    def has_library(node):
        with open(f"/proc/{node.process.pid}/maps") as maps:
            return "libjose" in maps.read()
    assert has_library(three.node) and not has_library(broker.node)
