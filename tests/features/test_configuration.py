"""RabbitMQ's configuration keys, on running brokers."""
import json
import socket
import ssl
import struct
import subprocess
import urllib.error

import pika
import pytest

import wire
from harness import HOST, Site, eventually
from wire import Web, await_hangup, dial

SIGNATURE = b"\r\n\r\n\0\r\nQUIT\n"


def version_1(address):
    return f"PROXY TCP4 {address} 10.0.0.1 1234 5672\r\n".encode()


def version_2(address):
    body = socket.inet_aton(address) + socket.inet_aton("10.0.0.1") + struct.pack(">HH", 1234, 5672) + b"\x04\0\0"
    return SIGNATURE + b"\x21\x11" + struct.pack(">H", len(body)) + body


@pytest.mark.parametrize("header", [version_1, version_2])
def test_the_proxy_protocol_gives_the_address_and_keeps_guest_local(start, monkeypatch, header):
    broker = start("proxy_protocol = true")

    def connect(address):
        def dial_with_header(port):
            connection = dial(port)
            for byte in header(address):
                connection.sendall(bytes([byte]))
            return connection
        monkeypatch.setattr(wire, "dial", dial_with_header)
        return wire.Amqp(broker.node)
    local = connect("127.0.0.9")
    assert [(row["peer_host"], row["peer_port"]) for row in broker.api("GET", "connections")] == [("127.0.0.9", 1234)]
    local.close()
    with pytest.raises(wire.Refused):
        connect("192.0.2.1")
    with dial(broker.node.port) as direct:
        direct.sendall(b"AMQP\0\0\x09\1" + bytes(20))
        assert await_hangup(direct) == b""


def test_limits_of_the_node(start):
    broker = start("connection_max = 1", "channel_max_per_node = 2", "consumer_max_per_channel = 1", "vhost_max = 1",
                   "cluster_queue_limit = 1")
    broker.declare("q", "classic")
    assert "queue limit" in broker.http("PUT", "queues/%2F/other", {}).json["reason"]
    assert "vhost limit" in broker.http("PUT", "vhosts/v", {}).json["reason"]
    with pytest.raises(pika.exceptions.AMQPConnectionError, match="connection limit"):
        broker.connect()
    broker.channel.basic_consume("q", print)
    with pytest.raises(pika.exceptions.AMQPError, match="consumers per channel"):
        broker.channel.basic_consume("q", print)
    eventually(lambda: not broker.api("GET", "connections"))
    connection = broker.channel.connection
    connection.channel()
    with pytest.raises(pika.exceptions.AMQPError, match="number of channels"):
        connection.channel()


def test_a_new_vhost_gets_its_defaults(start):
    broker = start("default_limits.vhosts.1.pattern = ^shop", "default_limits.vhosts.1.max_queues = 5",
                   "default_policies.operator.cap.vhost_pattern = ^shop",
                   "default_policies.operator.cap.max_length = 7", "default_policies.operator.cap.expires = 1h")
    for name in ("shop", "other"):
        broker.api("PUT", f"vhosts/{name}", {})
    assert broker.api("GET", "vhost-limits") == [{"vhost": "shop", "value": {"max-queues": 5}}]
    policies = [(row["vhost"], row["definition"]) for row in broker.api("GET", "operator-policies")]
    assert policies == [("shop", {"expires": 3600000, "max-length": 7})]


def test_passwords_are_validated_and_hashed_as_configured(start):
    broker = start("credential_validator.validation_backend = rabbit_credential_validator_min_password_length",
                   "credential_validator.min_length = 5", "password_hashing_module = rabbit_password_hashing_sha512")
    assert broker.http("PUT", "users/ann", {"password": "four", "tags": ""}).status == 400
    broker.api("PUT", "users/ann", {"password": "enough", "tags": "management"})
    assert broker.api("GET", "users/ann")["hashing_algorithm"] == "rabbit_password_hashing_sha512"
    assert broker.http("GET", "whoami", login="ann:enough").status == 200


def test_interceptors_add_their_headers(start):
    broker = start("message_interceptors.incoming.set_header_timestamp.overwrite = false",
                   "message_interceptors.incoming.set_header_routing_node.overwrite = true")
    broker.declare("q", "quorum")
    broker.publish("q", "a", timestamp=5, headers={"x-routed-by": "me"})
    delivery = broker.read("q").expect("a")
    assert delivery.properties.timestamp == 5 and delivery.headers["x-routed-by"] == broker.node.name
    assert delivery.headers["timestamp_in_ms"] > 1e12


def test_the_http_ports_follow_their_restrictions(start):
    broker = start("management.restrictions.operator_policy_changes.disabled = true",
                   "management.cors.allow_origins.1 = https://tools.example",
                   "prometheus.authentication.enabled = true")
    policy = {"pattern": "", "definition": {"max-length": 1}}
    assert broker.http("PUT", "operator-policies/%2F/p", policy).status == 405
    web = Web(broker.node)
    assert web.ask("PUT", "policies/%2F/p", policy, Origin="https://tools.example").status == 201
    assert web.ask("PUT", "policies/%2F/p", policy, Origin="https://other.example").status == 403
    behind_proxy = {"Origin": "https://broker.example", "Sec-Fetch-Site": "same-origin"}
    assert web.ask("PUT", "policies/%2F/p", policy, **behind_proxy).status == 204
    with pytest.raises(urllib.error.HTTPError, match="401"):
        broker.metric("rabbitmq_queues")


def test_unchanged_definitions_are_skipped_and_bad_ones_fail_the_check(start, tmp_path):
    definitions = {
        "vhosts": [{"name": "/"}], "users": [{"name": "guest", "password": "guest", "tags": "administrator"}],
        "permissions": [{"user": "guest", "vhost": "/", "configure": "^[\\w-.]+$", "write": ".*", "read": ".*"}],
        "topic_permissions": [{"user": "guest", "vhost": "/", "exchange": "", "write": ".*", "read": ".*"}],
        "exchanges": [{"name": "near", "vhost": "/", "type": "x-local-random"}],
        "queues": [{"name": "q", "vhost": "/"}]}
    file = tmp_path / "definitions.json"
    file.write_text(json.dumps(definitions))
    broker = start(f"load_definitions = {file}", "definitions.skip_if_unchanged = true")
    broker.api("DELETE", "queues/%2F/q")
    broker.restart()
    assert broker.api("GET", "queues") == []
    assert broker.node.run("--check-config").returncode == 0
    file.write_text(json.dumps(definitions | {"bindings": [
        {"vhost": "/", "source": "missing", "destination": "q", "destination_type": "queue", "routing_key": ""}]}))
    check = broker.node.run("--check-config")
    assert check.returncode == 1 and "missing" in check.stderr


def test_classic_config_forms_a_cluster_with_the_cookie(tmp_path):
    site = Site(tmp_path, 3)
    for number, node in enumerate(site.nodes, 1):
        node.conf.write_text("".join(line for line in node.conf.open() if not line.startswith("cluster.")))
        node.configure(f"distribution.listener.interface = {HOST}", "quorum_queue.initial_cluster_size = 2",
                       *(f"cluster_formation.classic_config.nodes.{peer} = rabbit{peer}@{HOST}" for peer in (1, 2, 3)))
        node.variables = {"RABBITMQ_NODENAME": f"rabbit{number}@{HOST}", "RABBITMQ_DIST_PORT": str(26300 + number),
                          "RABBITMQ_ERLANG_COOKIE": "ABCDEFGHIJKLMNOPQRST"}
    try:
        site.start()
        site.ctl("await_online_nodes", "3")
        site.declare("q", "quorum")
        assert len(site.queue("q")["members"]) == 2
    finally:
        site.stop()


def test_a_certificate_logs_in_by_rabbitmqs_spelling_until_it_is_revoked(start, tmp_path):
    def openssl(line, *more):
        subprocess.run(["openssl", *line.split(), *more], cwd=tmp_path, check=True, capture_output=True)

    def publish_list():
        openssl("ca -config ca.cnf -gencrl -cert ca.pem -keyfile ca.key -out lists/ca.crl")

    def connect():
        options = pika.SSLOptions(context, "localhost")
        login = pika.credentials.ExternalCredentials()
        return pika.BlockingConnection(pika.ConnectionParameters(HOST, 26291, "/", login, ssl_options=options))
    (tmp_path / "lists").mkdir()
    (tmp_path / "index").touch()
    (tmp_path / "ca.cnf").write_text("[ca]\ndefault_ca=c\n[c]\ndatabase=index\ndefault_md=sha256\ndefault_crl_days=1\n")
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -utf8"
    openssl(f"{new} -keyout ca.key -out ca.pem -subj /CN=localhost")
    openssl(f"{new} -keyout app.key -out app.pem -CA ca.pem -CAkey ca.key",
            "-subj", "/O=Müller/serialNumber=7/emailAddress=a@b.example/CN=app")
    publish_list()
    broker = start(f"listeners.ssl.1 = {HOST}:26291", f"ssl_options.certfile = {tmp_path}/ca.pem",
                   f"ssl_options.keyfile = {tmp_path}/ca.key", f"ssl_options.cacertfile = {tmp_path}/ca.pem",
                   "ssl_options.verify = verify_peer", "ssl_options.crl_check = peer", "auth_mechanisms.1 = EXTERNAL",
                   "ssl_options.crl_sources.1 = dir", f"ssl_options.crl_sources.1.path = {tmp_path}/lists")
    name = "CN=app,EMAILADDRESS=a@b.example,SERIALNUMBER=7,O=M\\C3\\BCller"
    broker.ctl("add_user", name, "unused")
    broker.ctl("set_permissions", name, "", "", "")
    context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
    context.load_cert_chain(tmp_path / "app.pem", tmp_path / "app.key")
    with connect():
        assert broker.ctl("-s", "list_connections", "user", "ssl_protocol") == f"{name}\ttlsv1.3\n"
    openssl("ca -config ca.cnf -revoke app.pem -cert ca.pem -keyfile ca.key")
    publish_list()
    with pytest.raises((pika.exceptions.AMQPConnectionError, ssl.SSLError)):
        connect()
    eventually(lambda: "certificate revoked" in broker.log)


def test_uploads_and_chunks_as_other_clients_send_them(broker):
    web = Web(broker.node)
    definitions = b'{"vhosts": [{"name": "v"}], "users": [{"name": "ann", "password": "secret", "tags": ""}]}'
    form = b"--b\r\nContent-Disposition: form-data; name=file\r\n\r\n" + definitions + b"\r\n--b--\r\n"
    assert web.ask("POST", "definitions", form, **{"Content-Type": "multipart/form-data; boundary=b"}).status < 300
    assert "default password" in broker.log
    chunks = b'c;note=1\r\n{"value":-1}\r\n0\r\n\r\n'
    assert web.ask("PUT", "vhost-limits/v/max-queues", chunks, **{"Transfer-Encoding": "chunked"}).status < 300
    assert broker.api("GET", "vhost-limits/v")[0]["value"] == {"max-queues": -1}


def test_arguments_that_would_do_nothing_are_reported(broker):
    broker.declare("q", "quorum", message_deduplication=True, stream_group="g", delayed_retry_min=3600000)
    reader = broker.read("q", priorty=1)
    for hint in ("x-deduplication-window", "an argument of basic.consume", "did you mean 'x-priority'"):
        eventually(lambda: hint in broker.log)
    broker.publish("q", "a")
    reader.expect("a").nack()
    eventually(lambda: broker.queue("q")["messages_delayed"] == 1)
