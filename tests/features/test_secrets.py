"""Passwords, their hashes and the cluster's secret reach no log, and no file that others can read."""
import base64
import contextlib
import stat
import struct
import subprocess

import pytest

from harness import PATIENCE, PROGRAM, Site
from streams import Native, sized
from wire import Amqp, Refused, Web, authorization, frame

MARK = "Hush"  # Every password here has it.


def is_private(path):
    return stat.S_IMODE(path.lstat().st_mode) & 0o077 == 0


def use_passwords(site):
    """In every place that takes one, rightly and wrongly."""
    web = Web(site.node, "root", MARK + "default")
    web.call("PUT", "users/ann", {"password": MARK + "put", "tags": "management"})
    web.call("POST", "definitions", {"users": [{"name": "bob", "password": MARK + "import", "tags": ""}]})
    web.call("GET", f"auth/hash_password/{MARK}hash")
    web.ask("POST", "users/ann/authenticate", {"password": MARK + "check"})
    web.ask("PUT", "users/ann", b'{"password" "%sbroken"}' % MARK.encode())
    web.ask("PUT", "users/ann", {"password_hash": MARK + "!", "tags": ""})
    site.ctl("add_user", "eve", MARK + "add")
    site.ctl("change_password", "eve", MARK + "change")
    client = Amqp(site.node, "root", MARK + "default")
    client.send(frame(1, 0, struct.pack(">HH", 10, 70) + sized(MARK.encode()) + b"\7renewal"))
    assert client.input.read(12) == frame(1, 0, struct.pack(">HH", 10, 71))
    Native(site.node, "root", MARK + "default")
    for user in ("root", "nobody"):
        for attempt in (Amqp, Native, lambda *login: Web(*login).call("GET", "whoami")):
            with pytest.raises(Refused):
                attempt(site.node, user, MARK + "wrong")
    return [user["password_hash"] for user in web.call("GET", "users")]


@contextlib.contextmanager
def careless_site(folder):
    """It logs all that it can, and its umask hides nothing."""
    site = Site(folder, 3)
    for node in site.nodes:
        node.wrapper = ["sh", "-c", 'umask 0 && exec "$@"', "sh"]
        node.conf.write_text(node.conf.read_text() + f"log.console.level = debug\ndefault_user = root\n"
                             f"default_pass = {MARK}default\nlog.syslog.identity = {MARK}ignored\n")
    try:
        site.start()
        yield site
    finally:
        site.stop()


def test_secrets_reach_no_log_and_no_open_file(tmp_path):
    with careless_site(tmp_path) as site:
        hashes = use_passwords(site)
        client = Web(site.node, "root", MARK + "default")
        client.call("PUT", "queues/%2F/s", {"durable": True, "arguments": {"x-queue-type": "stream"}})
        client.call("POST", "exchanges/%2F/amq.default/publish",
                    {"routing_key": "s", "payload": "x" * 10000000, "payload_encoding": "string", "properties": {}})
        old_export = tmp_path / "old.json"
        old_export.write_text("longer than the export" * 1000)
        old_export.chmod(0o644)
        for export in (old_export, tmp_path / "new.json"):
            site.ctl("export_definitions", export)
            assert is_private(export) and hashes[0] in export.read_text() and "longer" not in export.read_text()
        paths = [path for node in site.nodes for path in (node.data, *node.data.rglob("*"))]
        assert any(path.is_socket() for path in paths) and [path for path in paths if not is_private(path)] == []

    plain = [MARK, (tmp_path / "secret").read_text(), authorization("root", MARK + "default").split()[1]]
    assert [secret for secret in plain + hashes if secret in site.log] == []
    assert [digest for digest in hashes if base64.b64decode(digest).hex() in site.log] == []
    stored = b"".join(path.read_bytes() for node in site.nodes for path in node.data.rglob("*") if path.is_file())
    assert base64.b64decode(hashes[0]) in stored and not any(secret.encode() in stored for secret in plain)


@pytest.mark.parametrize("setting, definitions", [
    (f"default_pass = '{MARK}' more", None),
    (f"default_pass = {MARK * 300}", None),
    (f"default_pass = encrypted:{MARK}", None),
    (f"default_pass {MARK}", None),
    (f"default_pass:{MARK}", None),
    (f"ssl_options.password:{MARK}==", None),
    (f"unknown.password = {MARK}", None),
    (f"ssl_options.password = {MARK * 300}", None),
    ("", '{"users": [{"name": "ann", "password": %s}]}' % MARK),
    ("", '{"users": [{"name": "ann", "password" "%s"}]}' % MARK),
    ("", '{"users": [{"name": "ann", "tags": "", "password_hash": "%s!"}]}' % MARK),
], ids=range(11))
def test_a_refusal_to_start_quotes_no_password(tmp_path, setting, definitions):
    node = Site(tmp_path, 1).nodes[0]
    if definitions:
        (tmp_path / "definitions.json").write_text(definitions)
        setting = f"load_definitions = {tmp_path}/definitions.json"
    node.conf.write_text(node.conf.read_text() + setting + "\n")
    result = subprocess.run([PROGRAM, "--data-dir", node.data, "--config", node.conf], stderr=subprocess.PIPE,
                            text=True, timeout=PATIENCE)
    assert result.returncode != 0 and str(tmp_path) in result.stderr and MARK not in result.stderr
