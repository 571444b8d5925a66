"""The image's entry point. It needs a mount namespace, in which it replaces /var/lib and covers /etc."""
import os
import pathlib
import subprocess

import pytest

from harness import HOST, PATIENCE, PROGRAM, eventually

ENTRY_POINT = pathlib.Path(__file__).parents[2] / "packaging/container/entrypoint"
RABBITMQ = pathlib.Path("/var/lib/rabbitmq")


def mount(path):
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", path], check=True)


@pytest.fixture
def run(tmp_path):
    """Starts the broker and stops it. Returns its log, after the output of a command that is run meanwhile."""
    mount("/var/lib")
    mount("/etc")
    for folder in ("/var/lib/leveret", RABBITMQ / "mnesia", "/etc/rabbitmq/conf.d"):
        os.makedirs(folder)
    pathlib.Path("/etc/rabbitmq/conf.d/ports.conf").write_text(f"listeners.tcp.1 = {HOST}:26210\n")
    (tmp_path / "rabbitmqctl").symlink_to(PROGRAM + "ctl")
    base = {"PATH": f"{tmp_path}:{os.path.dirname(PROGRAM)}:{os.environ['PATH']}"}

    def run_container(*command, **variables):
        log = tmp_path / "log"
        with log.open("w") as output:
            broker = subprocess.Popen([ENTRY_POINT, "rabbitmq-server"], stderr=output, env=base | variables)
        eventually(lambda: "startup complete" in log.read_text() or broker.poll() is not None)
        said = ""
        if command:
            said = subprocess.run([ENTRY_POINT, *command], env=base, capture_output=True, text=True).stdout
        broker.terminate()
        broker.wait(PATIENCE)
        return said + log.read_text()
    yield run_container
    subprocess.run(["umount", "-R", "/etc", "/var/lib"], check=True)


def test_a_volume_at_rabbitmqs_path_is_used_unless_the_old_path_has_data(run):
    mount(RABBITMQ)
    assert "directory: /var/lib/rabbitmq/leveret\n" in run("rabbitmqctl", "status")
    run(LEVERET_DATA_DIR="/var/lib/leveret")
    assert "directory: /var/lib/leveret\n" in run("rabbitmqctl", "status")


def test_rabbitmqs_data_is_left_alone_and_needs_consent(run):
    mount(RABBITMQ / "mnesia")
    (RABBITMQ / "mnesia/rabbit@a").mkdir()
    assert "set LEVERET_START_EMPTY" in run(LEVERET_START_EMPTY="false")
    assert "startup complete" in run(LEVERET_START_EMPTY="true")
    assert "directory: /var/lib/rabbitmq/mnesia/leveret\n" in run("rabbitmqctl", "status")
    assert (RABBITMQ / "mnesia/rabbit@a").is_dir()


def test_rabbitmqs_files_and_variables_are_read(run):
    pathlib.Path("/etc/rabbitmq/rabbitmq.conf").write_text("default_vhost = shop\n")
    pathlib.Path("/etc/rabbitmq/enabled_plugins").write_text("[rabbitmq_management].\n")
    output = run("rabbitmqctl", "-s", "list_user_permissions", "ann", RABBITMQ_DEFAULT_USER="ann")
    assert output.startswith("shop\t") and "HTTP listener" in output and "stream listener" not in output
