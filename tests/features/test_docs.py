"""Holds the docs to the code: their links, the files that they name, the table of commands, and the tutorial."""
import pathlib
import re
import subprocess

import pika
import pytest

from harness import HOST, PROGRAM

ROOT = pathlib.Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("*/README.md")])


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_and_source_files_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", text):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
    for name in re.findall(r"`([\w/]+\.[ch])`", text):
        assert any(next(ROOT.glob(prefix + name), None) for prefix in ("", "*/", "*/*/")), name


def test_the_reference_lists_every_command_as_the_help_does():
    output = subprocess.run([PROGRAM + "ctl", "help"], check=True, capture_output=True, text=True).stdout
    page = (ROOT / "docs/reference/commands.md").read_text().split("\n## Commands\n")[1]
    documented = re.findall(r"^\| `(\w+)` \| (.*) \|$", page, re.MULTILINE)
    assert documented == re.findall(r"^  ([a-z]\w+) +(.*)", output, re.M)


def test_the_tutorial_parks_and_recovers_its_message(broker, monkeypatch, capsys):
    text = (ROOT / "docs/guide/tutorial.md").read_text()
    send, work = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    monkeypatch.setattr(pika.connection.Parameters, "DEFAULT_HOST", HOST)
    monkeypatch.setattr(pika.connection.Parameters, "DEFAULT_PORT", broker.node.port)
    exec(send, {})
    broker.ctl("set_policy", "retry", "^jobs$", re.search(r"'({.*})'", text)[1])
    monkeypatch.setattr("sys.argv", ["work.py", "fail"])
    while not broker.queue("jobs")["messages_parked"]:
        exec(work, {})
    broker.ctl("redrive", "jobs", "--parked")
    monkeypatch.setattr("sys.argv", ["work.py"])
    while broker.queue("jobs")["messages"]:
        exec(work, {})
    assert capsys.readouterr().out == "confirmed\n" + "resize photo 1\n" * 4
