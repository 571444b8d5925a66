"""The data directory: older and newer formats, backups, and `leveret --check-data`."""
import pathlib
import shutil
import struct
import tarfile
import zlib

import pytest

from format_checks import check_groups, check_queues, check_sample, check_topology
from format_sample import NODE_COUNTS, PADDINGS, sample_site
from harness import Site, contents, flip_bit

ARCHIVES = sorted(pathlib.Path(__file__).with_name("formats").glob("*.tar.xz"))
BLOCK = 4096


def unpack(archive, folder):
    with tarfile.open(archive) as packed:
        packed.extractall(folder)


# ---- Formats ----

@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
@pytest.mark.parametrize("name", NODE_COUNTS)
def test_a_kept_directory_opens_with_all_that_it_held(tmp_path, archive, name):
    unpack(archive, tmp_path)
    site = sample_site(tmp_path / name, NODE_COUNTS[name])
    for node in site.nodes:
        assert node.run("--check-data").stdout == "No damage was found.\n"
    try:
        site.start()
        check_sample(site, int(archive.name.split(".")[0]))
    finally:
        site.stop()


def journal_records(data):
    """Written from docs/internals/storage.md, and so a test of that too."""
    position = BLOCK
    while data[position:position + 8] == data[12:20]:
        size, _, crc = struct.unpack_from(">III", data, position + 24)
        records = data[position + 40:position + 40 + size]
        assert zlib.crc32(records) == crc
        while records:
            kind, _, length = struct.unpack_from(">BQI", records)
            yield kind, records[13:13 + length]
            records = records[13 + length:]
        position += -(-(40 + size) // BLOCK) * BLOCK


def test_the_latest_kept_directories_hold_every_kind_of_file_record_and_entry(tmp_path):
    unpack(ARCHIVES[-1], tmp_path)
    assert {path.suffix for path in tmp_path.glob("*/*/segments/*")} == {".seg", ".idx"}
    records = [record for path in tmp_path.glob("*/*/journal.0") for record in journal_records(path.read_bytes())]
    assert {kind for kind, _ in records} == set(range(1, 10))
    assert {struct.unpack_from(">H", body, 46)[0] for kind, body in records if kind == 1} == set(range(1, 5))
    barriers = [body for kind, body in records if kind == 1 and struct.unpack_from(">H", body, 46)[0] == 3]
    assert any(struct.unpack_from(">I", body, 4)[0] for body in barriers), "no barrier holds a fence"
    for folder in tmp_path.glob("*/*.data"):
        assert max(path.read_bytes()[11] for path in folder.glob("journal.*")) == len(ARCHIVES)
        assert {path.read_bytes()[11] for path in folder.glob("segments/*")} == {1}


@pytest.fixture
def stopped(tmp_path):
    """A node that is down, with a queue in segments and one in the journal."""
    site = Site(tmp_path, 1)
    try:
        site.start()
        for queue, padding in PADDINGS.items():
            site.declare(queue, "quorum")
            for word in ("one", "two", "three"):
                site.publish(queue, f"{word}-in-{queue}", headers={"padding": padding})
        site.stop()
        site._channel = None
        yield site
    finally:
        site.stop()


@pytest.mark.parametrize("name", ["journal.0", "journal.1"])
def test_a_newer_format_is_refused_untouched(stopped, name):
    node = stopped.nodes[0]
    with (node.data / name).open("r+b") as file:
        header = bytearray(file.read(20))
        header[11] = 3
        file.seek(0)
        file.write(header + struct.pack(">I", zlib.crc32(header)))
    (node.data / "damaged").rmdir()
    (node.data / "join-wanted").write_text("127.0.0.1:1")
    before = contents(node.data)
    for options, status in (((), 1), (("--check-data",), 3), (("--check-data", "--salvage"), 3)):
        result = node.run(*options)
        assert result.returncode == status and f"{name} has format version {header[11]}" in result.stderr
        assert contents(node.data) == before


def test_a_copy_of_a_stopped_node_is_a_backup(stopped, tmp_path):
    data = stopped.nodes[0].data
    shutil.copytree(data, tmp_path / "backup", ignore=shutil.ignore_patterns("*.idx", "*.sock", "damaged"))
    shutil.rmtree(data)
    (tmp_path / "backup").rename(data)
    stopped.start()
    for queue in PADDINGS:
        stopped.read(queue).expect(f"one-in-{queue} two-in-{queue} three-in-{queue}")


# ---- Checking and salvaging ----

@pytest.mark.parametrize("queue", PADDINGS)
def test_a_check_names_what_is_lost_and_a_salvage_keeps_the_rest(stopped, queue):
    node = stopped.nodes[0]
    assert node.run("--check-data").returncode == 0
    path = flip_bit(node.data, f"two-in-{queue}".encode())
    damaged, before = path.read_bytes(), contents(node.data)

    check = node.run("--check-data")
    assert check.returncode == 1 and contents(node.data) == before
    assert f"{path.name} is damaged at offset" in check.stdout
    assert f"queue '{queue}' in vhost '/': 1 message(s) are lost, at offsets 1 to 1" in check.stdout

    salvage = node.run("--check-data", "--salvage")
    assert salvage.returncode == 0 and salvage.stdout.splitlines()[:-1] == check.stdout.splitlines()[:-1]
    assert damaged in [kept.read_bytes() for kept in (node.data / "damaged").iterdir()]
    assert node.run("--check-data").returncode == 0
    stopped.start()
    for name in PADDINGS:
        words = ["one", "three"] if name == queue else ["one", "two", "three"]
        assert stopped.count(name) == len(words)
        stopped.read(name).expect(" ".join(f"{word}-in-{name}" for word in words))


@pytest.mark.parametrize("queue", PADDINGS)
def test_a_start_goes_on_past_damage_and_keeps_the_loss_on_record(stopped, queue):
    node = stopped.nodes[0]
    damaged = flip_bit(node.data, f"two-in-{queue}".encode()).read_bytes()
    stopped.start()
    stopped.read(queue).expect(f"one-in-{queue} three-in-{queue}")
    stopped.restart()
    loss, = stopped.api("GET", "damage")
    assert (loss["queue"], loss["first_offset"], loss["last_offset"], loss["messages"]) == (queue, 1, 1, 1)
    assert damaged in [kept.read_bytes() for kept in (node.data / "damaged").iterdir()]
    assert stopped.count(queue) == 2 and stopped.metric("leveret_messages_lost_total") == 1
    assert stopped.http("GET", "health/checks/damage").status == 503


def test_every_kind_of_log_serves_after_losing_a_segment_or_all_of_the_journal(tmp_path):
    unpack(ARCHIVES[-1], tmp_path)
    site = Site(tmp_path / "alone", 1)
    node = site.nodes[0]
    for path in node.data.glob("segments/*.seg"):
        data = bytearray(path.read_bytes())
        data[100] ^= 1
        path.write_bytes(data)
    try:
        assert node.run("--check-data", "--salvage").returncode == 0
        site.start()
        check_topology(site)
        check_queues(site, "journal", "")
        check_groups(site, "journal")
        assert site.api("GET", "exchanges/%2F/later.segments")["messages_delayed"] == 0
        site.read("stream.segments", stream_offset="first").expect("b c")
        site.publish("s", "next")
        assert site.read("s", stream_offset="first").expect("next").headers["x-stream-offset"] == 2
        site.stop()
        for path in node.data.glob("journal.*"):
            path.unlink()
        segments = {path.name for path in node.data.glob("segments/*.seg")}
        assert "the topology: all of it is lost" in node.run("--check-data", "--salvage").stdout
        assert segments <= {path.name for path in node.data.glob("damaged/*")}
        site.start()
        assert site.api("GET", "queues") == []
    finally:
        site.stop()


def test_what_cannot_be_checked_is_told_from_damage(broker, tmp_path):
    node = broker.node
    assert (result := node.run("--check-data")).returncode == 3 and "in use" in result.stderr
    assert node.run("--salvage").returncode == 2
    node.data = tmp_path / "missing"
    assert node.run("--check-data").returncode == 3 and not node.data.exists()
