"""Safe defaults that show only with the system's own settings: other addresses, the resolver, and the package."""
import contextlib
import os
import pathlib
import socket
import subprocess
import threading

import pytest

from backends import Service, issue
from harness import HOST, PATIENCE, PROGRAM, Site, eventually

TESTS = pathlib.Path(__file__).parents[1]


def isolated(*options):
    """A command prefix that gives what follows a namespace of its own."""
    prefix = [TESTS / "run-isolated", *options]
    if subprocess.run([*prefix, "true"]).returncode != 0:
        pytest.skip("this system allows no namespaces")
    return prefix


@pytest.mark.parametrize("line, expected", [
    ("", "200 403 403 200"), ("prometheus.tcp.port = 15692", "200 200 200 200"),
])
def test_metrics_with_names_leave_loopback_only_if_configured(tmp_path, line, expected):
    (tmp_path / "conf").write_text(line)
    script = """
        ip link set lo up && ip address add 10.9.0.1/32 dev lo || exit
        "$0" --data-dir data --config conf & trap 'kill $!; wait' EXIT
        "$0"ctl --data-dir data -q await_startup
        for url in 10.9.0.1:15692/metrics{,/per-object,/detailed} 127.0.0.1:15692/metrics/per-object; do
            curl -s --noproxy '*' -o /dev/null -w '%{http_code} ' "$url"
        done"""
    result = subprocess.run([*isolated(), "bash", "-c", script, os.path.abspath(PROGRAM)], cwd=tmp_path,
                            capture_output=True, text=True, timeout=PATIENCE)
    assert result.stdout.strip() == expected, result.stderr


def address(number):
    """A loopback address for each node, beside the one that the harness uses."""
    first, second, rest = HOST.split(".", 2)
    return f"{first}.{int(second) + 64 * number}.{rest}"


@contextlib.contextmanager
def site_with_names(folder, count, peers, hosts="", resolver=""):
    """Each node listens at its own address, and sees the given texts as /etc/hosts and /etc/resolv.conf."""
    (folder / "hosts").write_text(hosts)
    (folder / "resolv.conf").write_text(resolver)
    site = Site(folder, count)
    mounts = f'for f in hosts resolv.conf; do mount --bind {folder}/$f /etc/$f || exit; done; exec "$@"'
    for number, node in enumerate(site.nodes, 1):
        lines = [line for line in node.conf.read_text().splitlines() if not line.startswith("cluster.peers")]
        lines += [f"cluster.listen = {address(number)}:26300"]
        lines += [f"cluster.peers.{index} = {peer}:26300" for index, peer in enumerate(peers)]
        node.conf.write_text("\n".join(lines))
        node.wrapper = [*isolated("--mount"), "sh", "-c", mounts, "sh"]
    try:
        yield site
    finally:
        codes = [node.stop() for node in site.nodes if node.process]
    assert not any(codes)


def assert_one_cluster(site):
    for node in site.nodes:
        node.await_start()
    for node in site.nodes:
        command = [PROGRAM + "ctl", "--data-dir", node.data, "cluster_status"]
        eventually(lambda: all(other.name in subprocess.check_output(command, text=True) for other in site.nodes))


def test_one_name_for_all_nodes_founds_one_cluster(tmp_path):
    hosts = "".join(f"{address(number)} brokers\n" for number in (1, 2, 3))
    with site_with_names(tmp_path, 3, ["brokers"], hosts) as site:
        for node in site.nodes[:0:-1]:
            node.launch()
            eventually(lambda: "no node has answered yet" in node.log and "waiting for the node" in node.log)
        assert not any("startup complete" in node.log for node in site.nodes)
        site.nodes[0].launch()
        assert_one_cluster(site)


def test_a_name_for_one_node_may_have_an_address_that_is_not_used(tmp_path):
    hosts = f"{address(1)} one\n{address(3)} two\n{address(2)} two\n"
    with site_with_names(tmp_path, 2, ["one", "two"], hosts) as site:
        for node in site.nodes:
            node.launch()
        assert_one_cluster(site)


@contextlib.contextmanager
def name_server(answer):
    """Gives that IPv4 address for every name, or no address if it is None. Yields its line for resolv.conf."""
    def serve():
        while (received := server.recvfrom(512))[0]:
            query, client = received
            found = answer is not None and query[-4:-2] == b"\0\1"
            record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(answer) if found else b""
            server.sendto(query[:2] + b"\x81\x80\0\1" + bytes([0, found, 0, 0, 0, 0]) + query[12:] + record, client)

    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind((HOST, 0))
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield "nameserver %s:%d\n" % server.getsockname()
        finally:
            server.sendto(b"", server.getsockname())
            thread.join()


def test_a_change_of_the_name_server_is_followed(tmp_path):
    with name_server(None) as old, name_server(address(2)) as new:
        with site_with_names(tmp_path, 2, [address(1), "two.test"], resolver=old) as site:
            for node in site.nodes:
                node.launch()
                eventually(lambda: "cannot find the address of two.test" in node.log)
            (tmp_path / "resolv.conf").write_text(new)
            assert_one_cluster(site)


def test_a_migration_with_its_own_authority_does_not_trust_those_of_the_system(tmp_path):
    authorities = tmp_path / "authorities"
    authorities.mkdir()
    old_broker = Service(lambda path, fields: (401, ""), issue(authorities, "public"))
    subprocess.run(["openssl", "rehash", authorities], check=True)
    site = Site(tmp_path, 1)
    site.nodes[0].wrapper = [*isolated("--mount"), "sh", "-c", 'mount --bind "$0" /etc/ssl/certs && exec "$@"',
                             authorities]
    url = f"https://ann:secret@{HOST}:{old_broker.socket.getsockname()[1]}?cacertfile={issue(tmp_path, 'private')}"
    try:
        site.start()
        assert "certificate" in site.node.tool("leveretctl", "migrate", "check", url, status=69)
        assert not old_broker.asked
    finally:
        site.stop()
        old_broker.shutdown()
        old_broker.server_close()


@pytest.mark.parametrize("line, restarts", [("heartbeat = 5", True), ("auth_backends.1 = kerberos", False)])
def test_an_upgrade_restarts_the_service_only_with_a_valid_configuration(tmp_path, line, restarts):
    script = (TESTS.parent / "packaging/debian/postinst").read_text()
    for folder in ("/etc/leveret", "/var/lib/leveret", "/run/systemd/system"):
        script = script.replace(folder, str(tmp_path))
    (tmp_path / "leveret.conf").write_text(line)
    (tmp_path / "leveret").symlink_to(os.path.abspath(PROGRAM))
    for tool in ("getent", "systemctl", "deb-systemd-helper", "deb-systemd-invoke"):
        (tmp_path / tool).write_text(f'#!/bin/sh\necho {tool} "$@" >>{tmp_path}/calls\n')
        (tmp_path / tool).chmod(0o755)
    result = subprocess.run(["sh", "-c", script, "postinst", "configure", "0.1.0"], check=True, capture_output=True,
                            text=True, env={"PATH": f"{tmp_path}:/usr/bin:/bin"})
    assert ("deb-systemd-invoke restart" in (tmp_path / "calls").read_text()) == restarts
    assert ("auth_backends.1" in result.stderr and "not restarted" in result.stderr) != restarts
