"""Moves nodes between the release, which LEVERET_RELEASED names, and the new broker."""
import os

from harness import PROGRAM, eventually

RELEASED = os.environ["LEVERET_RELEASED"]
RISE = "the cluster's feature version is now 2"


def feature_version(site, node):
    """As that node has applied it."""
    return site.through(node).api("GET", "node").get("feature_version", 1)


def await_rise(site):
    eventually(lambda: all(feature_version(site, node) == 2 for node in site.nodes if node.is_up))


def assert_no_rise(site):
    """A change through each node comes after any rise that this node has asked for."""
    for node in site.nodes:
        if node.is_up:
            view = site.through(node)
            eventually(lambda: view.http("PUT", "global-parameters/mark", {"value": node.name}).status < 300)
            assert feature_version(site, node) == 1
    assert RISE not in site.log


def await_spare(site, node):
    eventually(lambda: site.through(node).http("GET", "health/checks/node-is-quorum-critical").status == 200)


def switch(site, node, program=PROGRAM, drain=False):
    """Restarts the node as that program."""
    if len(site.nodes) > 1:
        await_spare(site, node)
    if drain:
        site.through(node).ctl("drain")
    assert node.stop() == 0
    node.program = program
    node.start()
    if drain:
        site.through(node).ctl("revive")
    site._channel = None
