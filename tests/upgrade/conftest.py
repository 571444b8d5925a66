import re

import pytest

from harness import Site
from versions import RELEASED

# What a node logs when it meets a frame, an entry or a snapshot that it does not know.
UNREADABLE = re.compile(r"^.*(?:cannot read|cannot be read|malformed|newer than this node|\[critical\]).*$", re.M)


def serve_release(folder, count):
    site = Site(folder, count)
    for node in site.nodes:
        node.program = RELEASED
    try:
        site.start()
        yield site
    finally:
        site.stop()
    assert UNREADABLE.findall(site.log) == []


@pytest.fixture
def broker(tmp_path):
    """One node of the release."""
    yield from serve_release(tmp_path, 1)


@pytest.fixture
def cluster(tmp_path):
    """Three nodes of the release."""
    yield from serve_release(tmp_path, 3)
