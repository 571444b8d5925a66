"""External back ends that fail or are slow, and what conformance/logins leaves out because RabbitMQ differs."""
import concurrent.futures
import contextlib
import json
import re
import signal
import socket
import struct
import threading

import pytest
from pika.spec import Basic, Channel, Connection, Queue, Tx

from backends import ADMIN, ADMIN_PASSWORD, BASE, USER_PATTERN, Service, Slapd, ber, group, issue, person
from harness import HOST, PATIENCE, Site, eventually, running
from streams import Native, pairs, text
from wire import Amqp, Web, dial, method_frame, publish_frames, refusal

PASSWORD = "never-in-a-log"


def assert_refused(site, user, cause, password=PASSWORD):
    """The operator is told the cause, and no password is logged."""
    assert cause in site.node.tool("leveretctl", "authenticate_user", user, password, status=65)
    assert PASSWORD not in site.log


def begin_login(node, user):
    """Returns a socket on which the login has been sent."""
    connection = dial(node.port)
    connection.sendall(b"AMQP\0\0\x09\1" + method_frame(Connection.StartOk({}, "PLAIN", f"\0{user}\0{PASSWORD}"), 0))
    return connection


# ---- HTTP ----

NONSENSE = {
    "moved": ((302, "allow"), "user_path has answered with status 302"),
    "allowed": ("allowed", "user_path has answered neither allow nor deny"),
    "echo": (f"<html>{PASSWORD}</html>", "neither allow nor deny"),
    "control": ("allow \0administrator", "neither allow nor deny"),
    "long": ("allow " + "tag " * 2000, "more than 4096 bytes"),
    "cut": (b"HTTP/1.1 200 OK\r\nContent-Length: 20\r\n\r\nallow", "15 bytes remaining"),
    "raw": (b"allow", "user_path: "),
    "mute": (b"", "Empty reply"),
}


class Gate:
    """Decides for a service. A request with a field that begins with "slow" waits while the gate is shut."""

    def __init__(self):
        self.open = threading.Event()
        self.open.set()

    def __call__(self, path, fields):
        if any(value.startswith("slow") for value in fields.values()):
            self.open.wait(PATIENCE)
        if path == "user":
            return NONSENSE[fields["username"]][0] if fields["username"] in NONSENSE else (
                "\ufeffallow management\r\n" if fields["password"] == PASSWORD else "deny")
        if "broken" in fields.values():
            return 503, ""
        return "deny" if any(value.endswith("closed") for value in fields.values()) else "allow\n"

    @contextlib.contextmanager
    def shut(self):
        self.open.clear()
        try:
            yield
        finally:
            self.open.set()


@pytest.fixture(scope="module")
def service():
    with Service(Gate()) as server:
        yield server


@pytest.fixture(scope="module")
def served(tmp_path_factory, service):
    with running(tmp_path_factory.mktemp("served"), "auth_backends.1 = http", "auth_backends.2 = internal",
                 "log.console.level = debug", *service.settings(), first=1) as site:
        yield site
    assert PASSWORD not in site.log


@pytest.mark.parametrize("user", NONSENSE)
def test_nonsense_from_a_service_denies_with_its_cause(served, service, user):
    assert_refused(served, user, NONSENSE[user][1])
    assert "elsewhere" not in {path for _, path, _ in service.asked}
    Amqp(served.node, "ann", PASSWORD).sync()


def test_a_failure_to_answer_on_a_resource_denies_and_is_logged_and_counted(served):
    calls = served.metric("leveret_auth_backend_calls_total")
    assert refusal(Amqp(served.node, "ann", PASSWORD).call, Queue.Declare(queue="broken")) == 403
    assert served.metric("leveret_auth_backend_calls_total") == calls + 3
    # The line is written at most once a second.
    eventually(lambda: refusal(Amqp(served.node, "ann", PASSWORD).call, Queue.Declare(queue="broken")) and
               "the http back end has failed, so access is denied: resource_path has answered with status 503"
               in served.log)


def test_slow_answers_delay_nobody_else_and_their_clients_may_leave(served, service):
    ann, native, web = Amqp(served.node, "ann", PASSWORD), Native(served.node, "ann", PASSWORD), Web(
        served.node, "ann", PASSWORD)
    publisher, slow_web = Amqp(served.node, "ann", PASSWORD), Web(served.node, "slow-web", PASSWORD)
    with service.decide.shut():
        service.asked.clear()
        logins = [begin_login(served.node, "slow") for _ in range(20)]
        ann.send(method_frame(Queue.Declare(queue="slow-1")))
        publisher.send(publish_frames("slow", b"body", "amq.topic"))
        native.send(13, struct.pack(">I", 1) + text("slow-2") + pairs({}))
        web.begin("PUT", "queues/%2F/slow-3", {})
        slow_web.begin("GET", "whoami")
        eventually(lambda: sum("slow" in json.dumps(fields) for _, _, fields in list(service.asked)) == 25)
        Amqp(served.node, "bob", PASSWORD).call(Queue.Declare(queue="quick"))
        ann.call(Channel.Open(), 2)
        ann.call(Queue.Declare(queue="quick"), 2)
        for client in (*logins, ann, publisher, native, web, slow_web):
            client.close()
        Web(served.node).call("GET", "whoami")
    Amqp(served.node, "slow", PASSWORD).call(Queue.Declare(queue="slow-4"))


def test_frames_behind_a_pending_check_keep_their_order(served, service):
    ann, keys = Amqp(served.node, "ann", PASSWORD), ["slow.1", "a", "slow.2", "a", "slow.1", "b"] * 20
    with service.decide.shut():
        ann.send(b"".join([
            method_frame(Queue.Declare(queue="slow-order")), method_frame(Queue.Declare(queue="")),
            method_frame(Queue.Bind(queue="slow-order", exchange="amq.topic", routing_key="#", nowait=True)),
            *(publish_frames(key, b"%d" % place, "amq.topic") for place, key in enumerate(keys)),
            method_frame(Basic.Consume(queue="slow-order", no_ack=True))]))
        eventually(lambda: any(fields.get("name") == "slow-order" for fields in service.questions("resource", "ann")))
    assert ann.receive().queue == "slow-order"
    assert ann.receive().queue in {fields["name"] for fields in service.questions("resource", "ann")}
    assert isinstance(ann.receive(), Basic.ConsumeOk)
    for place, key in enumerate(keys):
        assert (ann.receive().routing_key, ann.receive() and ann.receive()) == (key, b"%d" % place)


def test_stream_commands_behind_a_pending_check_keep_their_order(served, service):
    native = Native(served.node, "ann", PASSWORD)
    with service.decide.shut():
        for number, key, fields in ((1, 13, text("slow-s") + pairs({})), (2, 13, text("closed") + pairs({})),
                                    (3, 1, b"\0" + text("") + text("slow-s")), (4, 14, text("slow-s"))):
            native.send(key, struct.pack(">I", number) + fields)
        eventually(lambda: any(fields["name"] == "slow-s" for fields in service.questions("resource", "ann")))
    answers = [struct.unpack(">IH", native.receive(key | 0x8000)) for key in (13, 13, 1, 14)]
    assert answers == [(1, 1), (2, 16), (3, 1), (4, 1)]


def test_a_commit_does_not_ask_again_for_its_messages(served, service):
    """There are more routing keys than a connection remembers answers for."""
    ann = Amqp(served.node, "committer", PASSWORD)
    ann.call(Queue.Declare(queue="committed"))
    ann.call(Queue.Bind(queue="committed", exchange="amq.topic", routing_key="tx.*"))
    ann.call(Tx.Select())
    ann.send(b"".join(publish_frames(f"tx.{number}", exchange="amq.topic") for number in range(4200)))
    ann.sync()
    served.api("PUT", "exchanges/%2F/a-change", {"type": "direct"})
    ann.call(Tx.Commit())
    assert served.count("committed") == 4200 and len(service.questions("topic", "committer")) == 4201


def test_a_move_over_http_asks_for_its_target(served):
    for queue in ("from", "to"):
        served.declare(queue, "classic")
    served.publish("from", "a b c")
    Web(served.node, "mover", PASSWORD).call("POST", "queues/%2F/from/move", {"to": "to"})
    assert (served.count("from"), served.count("to")) == (0, 3)


def test_authenticate_user_tells_who_has_decided(served):
    served.api("PUT", "vhosts/closed")
    assert served.node.tool("leveretctl", "authenticate_user", "ann", PASSWORD).splitlines()[1:] == [
        "Success", "Accepted by http as 'ann', with permissions from http", "Tags: management", "Vhosts: /"]
    assert "Refused by http: the service has answered deny\nAccepted by internal as 'guest'" in served.node.tool(
        "leveretctl", "authenticate_user", "guest", "guest")
    assert_refused(served, "ann", "(http: the service has answered deny; internal: invalid credentials)", "wrong")


def test_https_is_verified_a_hung_service_times_out_and_the_cache_serves_new_connections(tmp_path):
    gate, lines = Gate(), ["auth_backends.1 = cache", "auth_cache.cached_backend = http",
                           "auth_cache.cache_ttl = 600000"]
    with Service(gate, issue(tmp_path, "service")) as server:
        with running(tmp_path, *lines, *server.settings(), "auth_http.ssl_options.versions.1 = tlsv1.3") as site:
            assert_refused(site, "ann", "SSL certificate problem")
        lines += [*server.settings(), f"auth_http.ssl_options.cacertfile = {tmp_path}/service.pem"]
        with gate.shut():
            with running(tmp_path, *lines, "auth_http.request_timeout = 200") as site:
                assert_refused(site, "slow", "time")
            with running(tmp_path, *lines, "auth_http.request_timeout = 600000") as site:
                for _ in range(3):
                    Amqp(site.node, "ann", PASSWORD)
                assert [len(server.questions(path, "ann")) for path in ("user", "vhost")] == [1, 1]
                assert site.metric("leveret_auth_cache_hits_total") == 4
                waiting = begin_login(site.node, "slow-at-the-end")
                eventually(lambda: server.questions("user", "slow-at-the-end"))
            waiting.close()


# ---- LDAP ----

ANN, ODD = person("ann", PASSWORD, mail="ann"), person("o\\2C\\2B\\22.*(d)", PASSWORD)
LINKS = [group("g0", ANN), *(group(f"g{number + 1}", group(f"g{number}")) for number in range(20))]
MANY = person("many", PASSWORD)
ENTRIES = [ANN, ODD, MANY, person("twin1", PASSWORD, mail="twin"), person("twin2", PASSWORD, mail="twin"), *LINKS,
           *(group(f"m{number}", MANY) for number in range(1001)), group("odd", ODD),
           (f"ou=inner,ou=people,{BASE}", {"objectClass": "organizationalUnit"}),
           person("hidden,ou=inner", PASSWORD),
           (f"ou=far,{BASE}", {"objectClass": ["referral", "extensibleObject"], "ref": f"ldap://{HOST}:26409/{BASE}"})]
BY_PATTERN = ["auth_backends.1 = ldap", "auth_backends.2 = internal", f"auth_ldap.user_dn_pattern = {USER_PATTERN}"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    with Slapd(tmp_path_factory.mktemp("directory"), ENTRIES, port=26402) as slapd:
        yield slapd


def test_names_are_escaped_groups_are_bounded_and_referrals_are_not_followed(tmp_path, directory):
    with running(
            tmp_path, *BY_PATTERN, *directory.settings(), f"auth_ldap.group_lookup_base = ou=groups,{BASE}",
            "auth_ldap.log = network_unsafe", "auth_ldap.timeout = infinity",
            f'auth_ldap.queries.tags = [{{management, {{in_group_nested, "cn=g20, ou=groups, {BASE}"}}}},'
            f' {{monitoring, {{in_group, "cn=odd,ou=groups,{BASE}"}}}}]',
            "auth_ldap.queries.resource_access = {for, [{name, <<\"far\">>, {'not', {exists, \"ou=far,dc=test\"}}},"
            " {name, \"none\", {'not', {in_group, \"cn=none,dc=test\"}}},"
            " {resource, queue, {match, \"${name}\", \"^${username}-\"}}]}") as site, \
            socket.create_server((HOST, 26409)) as referred:
        assert Web(site.node, "ann", PASSWORD).call("GET", "whoami")["tags"] == ["management"]
        assert Web(site.node, 'o,+".*(d)', PASSWORD).call("GET", "whoami")["tags"] == ["monitoring"]
        odd = Amqp(site.node, 'o,+".*(d)', PASSWORD)
        odd.call(Queue.Declare(queue='o,+".*(d)-1'))
        assert refusal(odd.call, Queue.Declare(queue='o,"anything-d-1')) == 403
        assert_refused(site, "hidden,ou=inner", "ldap: invalid credentials")
        assert_refused(site, "many", "more than 1000 nested groups")
        assert Web(site.node, "ann\0", PASSWORD).ask("GET", "whoami").status == 401
        for queue in ("far", "none"):
            assert refusal(Amqp(site.node, "ann", PASSWORD).call, Queue.Declare(queue=queue)) == 403
        assert "to queue 'far' in vhost '/': a search has failed: Referral, which is not followed" in site.log
        referred.setblocking(False)
        with pytest.raises(BlockingIOError):
            referred.accept()


def test_a_lookup_needs_one_entry_and_constant_queries_need_no_server(tmp_path, directory):
    lookup = ["auth_ldap.dn_lookup_attribute = mail", f"auth_ldap.dn_lookup_base = {BASE}", *directory.settings()]
    with running(tmp_path, "auth_backends.1 = ldap", *lookup, f"auth_ldap.dn_lookup_bind.user_dn = {ADMIN}",
                 f"auth_ldap.dn_lookup_bind.password = {ADMIN_PASSWORD}") as site:
        ann = Amqp(site.node, "ann", PASSWORD)
        ann.call(Queue.Declare(queue="q"))
        ann.send(publish_frames("k", exchange="amq.topic"))
        ann.sync()
        assert site.metric("leveret_auth_backend_calls_total") == 1
        assert_refused(site, "twin", "several entries")
        assert_refused(site, "ann)(cn=*", "no entry")
    with running(tmp_path, "auth_backends.1 = ldap", *lookup, f"auth_ldap.user_bind_pattern = {USER_PATTERN}",
                 f"auth_ldap.other_bind.user_dn = {ADMIN}", "auth_ldap.other_bind.password = wrong",
                 'auth_ldap.queries.tags = [{management, {exists, "${user_dn}"}}]') as site:
        assert_refused(site, "ann", "auth_ldap.other_bind: invalid credentials")


def test_a_directory_may_decide_the_permissions_of_an_internal_user(tmp_path, directory):
    with running(tmp_path, "auth_backends.1.authn = internal", "auth_backends.1.authz = ldap", *BY_PATTERN[2:],
                 *directory.settings(), f"auth_ldap.other_bind.user_dn = {ADMIN}",
                 f"auth_ldap.other_bind.password = {ADMIN_PASSWORD}",
                 f'auth_ldap.queries.vhost_access = {{in_group, "cn=g0,ou=groups,{BASE}"}}') as site:
        for user in ("ann", "twin1"):
            site.ctl("add_user", user, "internal")
        assert [refusal(Amqp, site.node, user, "internal") for user in ("ann", "twin1")] == [None, 530]
        assert_refused(site, "guest", "ldap: there is no such user", "guest")


@pytest.mark.parametrize("mode", ["use_ssl", "use_starttls"])
def test_tls_is_verified_whatever_the_environment_says(tmp_path, directory, monkeypatch, mode):
    monkeypatch.setenv("LDAPTLS_REQCERT", "never")
    monkeypatch.setenv("LDAPTLS_CACERT", str(directory.certificate))
    lines = [*BY_PATTERN, f"auth_ldap.servers.1 = {HOST}", f"auth_ldap.{mode} = true",
             f"auth_ldap.port = {directory.tls_port if mode == 'use_ssl' else directory.port}"]
    authority = f"auth_ldap.ssl_options.cacertfile = {directory.certificate}"
    with running(tmp_path, *lines) as site:
        assert_refused(site, "ann", "TLS: self-signed certificate")
    with running(tmp_path, *lines, authority, "auth_ldap.ssl_options.sni = other.test") as site:
        assert_refused(site, "ann", "TLS: hostname mismatch")
    with running(tmp_path, *lines, authority) as site:
        Amqp(site.node, "ann", PASSWORD)


def test_a_server_that_is_down_or_hung_harms_only_its_own_users(tmp_path):
    with Slapd(tmp_path, [ANN]) as slapd, running(
            tmp_path, *BY_PATTERN, *slapd.settings(), "auth_ldap.timeout = 120000",
            f'auth_ldap.queries.resource_access = {{exists, "{BASE}"}}') as site:
        ann = Amqp(site.node, "ann", PASSWORD)
        ann.call(Queue.Declare(queue="q"))
        slapd.stop()
        assert_refused(site, "ann", f"{HOST}, port {slapd.port}: Connection refused")
        slapd.start()
        Amqp(site.node, "ann", PASSWORD)
        slapd.stop()
        slapd.start()
        Amqp(site.node, "ann", PASSWORD)
        slapd.process.send_signal(signal.SIGSTOP)
        waiting = [begin_login(site.node, "ann") for _ in range(40)]
        Amqp(site.node).call(Queue.Declare(queue="other"))
        ann.call(Queue.Declare(queue="q"))
    # The broker has stopped, long before the timeout.
    for connection in waiting:
        connection.close()


@contextlib.contextmanager
def false_server(address, answers):
    """Answers each connection with the first of `answers`, and keeps it open."""
    def serve():
        with contextlib.suppress(OSError), contextlib.ExitStack() as connections:
            while True:
                connections.enter_context(server.accept()[0]).sendall(answers[0])
    with socket.create_server(address) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield
        server.shutdown(socket.SHUT_RDWR)


def ldap_result(kind, code, number=b"\1"):
    return ber(0x30, ber(2, number), ber(kind, ber(10, bytes([code])), ber(4), ber(4, PASSWORD)))


def test_nonsense_from_a_directory_denies_with_its_cause(tmp_path):
    answers, lines = [b""], [*BY_PATTERN, f"auth_ldap.servers.1 = {HOST}", "auth_ldap.port = 26408"]
    cases = {b"\x30\x84\x7f\xff\xff\xff": "more than 4194304 bytes", b"HTTP/1.1 400 Bad Request": "not valid LDAP",
             ldap_result(0x61, 0, b"\7"): "not valid LDAP", ldap_result(0x65, 0): "not valid LDAP",
             ldap_result(0x78, 0, b"\0"): "is closing the connection", ldap_result(0x61, 51): "Server is busy",
             ldap_result(0x61, 13): "Confidentiality required"}
    with false_server((HOST, 26408), answers):
        with running(tmp_path, *lines, "auth_ldap.timeout = infinity") as site:
            for number, (answers[0], cause) in enumerate(cases.items()):
                assert_refused(site, f"user{number}", cause)
        answers[0] = b"\x30\x20\2"
        with running(tmp_path, *lines, "auth_ldap.timeout = 100") as site:
            assert_refused(site, "ann", "no answer within 100 ms")


def test_the_next_server_takes_over(tmp_path, directory):
    other = "127.255" + HOST[HOST.index(".", 4):]
    with false_server((other, directory.port), [ldap_result(0x61, 52)]), running(
            tmp_path, *BY_PATTERN, f"auth_ldap.servers.1 = {other}", f"auth_ldap.servers.2 = {HOST}",
            f"auth_ldap.port = {directory.port}") as site:
        Amqp(site.node, "ann", PASSWORD)
        assert_refused(site, "ann", "ldap: invalid credentials", "wrong")


def test_a_hung_server_is_left_for_the_next_also_by_the_logins_in_line(tmp_path, directory):
    other = "127.255" + HOST[HOST.index(".", 4):]
    with false_server((other, directory.port), [b""]), running(
            tmp_path, *BY_PATTERN, f"auth_ldap.servers.1 = {other}", f"auth_ldap.servers.2 = {HOST}",
            f"auth_ldap.port = {directory.port}", "auth_ldap.timeout = 1500",
            "auth_ldap.connection_pool_size = 1") as site, concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda _: refusal(Amqp, site.node, "ann", PASSWORD), range(4))) == [None] * 4


def test_another_spelling_of_a_name_does_not_escape_loopback_users(tmp_path, directory):
    def is_admitted(name):
        with dial(site.node.port) as connection:
            connection.sendall(b"PROXY TCP4 192.0.2.1 192.0.2.2 1000 5672\r\nAMQP\0\0\x09\1" + method_frame(
                Connection.StartOk({}, "PLAIN", f"\0{name}\0{PASSWORD}"), 0))
            outcome = b"\0\x0a\0\x1e"  # connection.tune
            received = b""
            while outcome not in received and (more := connection.recv(4096)):
                received += more
            return outcome in received
    with running(tmp_path, *BY_PATTERN, *directory.settings(), "loopback_users.ann = true",
                 "proxy_protocol = true") as site, concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(is_admitted, ["twin1", "ann", "ANN", " ann "])) == [True, False, False, False]


def test_the_check_of_the_configuration_reads_the_queries(tmp_path):
    node = Site(tmp_path, 1).nodes[0]
    node.configure(*BY_PATTERN, f"auth_ldap.servers.1 = {HOST}", "auth_ldap.queries.tags = '''\r\n[{a,\r\n b}]\r\n'''")
    assert re.search(r"\.conf:\d+: auth_ldap.queries.tags: line 2, column 2 of the query: expected '{'",
                     node.run("--check-config").stderr)
