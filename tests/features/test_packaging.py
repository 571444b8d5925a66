"""The parts of an install that need no root. packaging/test-install tries the rest."""
import os
import pathlib
import re
import socket
import subprocess

import pytest

from harness import PATIENCE, PROGRAM, Site

PACKAGING = pathlib.Path(__file__).parents[2] / "packaging"


def test_the_service_manager_hears_when_clients_can_connect(tmp_path, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0leveret-{os.getpid()}")
        manager.settimeout(PATIENCE)
        monkeypatch.setenv("NOTIFY_SOCKET", f"@leveret-{os.getpid()}")
        site = Site(tmp_path, 1)
        try:
            site.nodes[0].launch()
            assert manager.recv(100) == b"READY=1"
            site.declare("jobs", "quorum")
        finally:
            site.stop()


def test_the_sample_configuration_is_all_comments_and_its_keys_exist(tmp_path):
    sample = (PACKAGING / "leveret.conf").read_text()
    assert all(line.startswith("#") for line in sample.splitlines() if line)
    lines = re.findall(r"^# (.* = .*)$", sample, re.MULTILINE)
    without_files = [line for line in lines if not re.search(r"/etc/|^listeners\.ssl|^cluster\.peers", line)]
    assert len(without_files) > 10
    (tmp_path / "all.conf").write_text("\n".join(without_files))
    command = [PROGRAM, "--check-config", "--config", tmp_path / "all.conf"]
    check = subprocess.run(command, capture_output=True, text=True)
    assert check.returncode == 0 and "warning" not in check.stderr.lower(), check.stderr


@pytest.mark.parametrize("typed, offered", [
    ("purge", "purge_queue"), ("--data-dir data add_us", "add_user"), ("list_queues --forma", "--formatter"),
    ("list_queues name messages_una", "messages_unacknowledged"),
])
def test_completion(typed, offered):
    script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _leveretctl; echo "${COMPREPLY[@]}"'
    command = ["bash", "-c", script, PACKAGING / "leveretctl.bash", PROGRAM + "ctl", *typed.split()]
    assert offered in subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
