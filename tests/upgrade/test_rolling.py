"""A cluster of the release is upgraded one node at a time, while clients use all of them."""
import json

import pytest

from load import Load
from versions import RELEASED, assert_no_rise, await_rise, switch


@pytest.mark.parametrize("drain", [True, False], ids=["drained", "stopped"])
def test_no_confirmed_message_is_lost(cluster, drain):
    with Load(cluster) as load:
        for node in cluster.nodes:
            load.await_progress()
            assert_no_rise(cluster)
            switch(cluster, node, drain=drain)
        await_rise(cluster)
        load.await_progress()
        load.finish()
    assert "Feature version: 2\n" in cluster.ctl("cluster_status")
    assert json.loads(cluster.ctl("cluster_status", "--formatter", "json"))["feature_version"] == 2


def test_an_upgrade_is_taken_back_under_load(cluster):
    with Load(cluster) as load:
        for node in cluster.nodes[1:]:
            load.await_progress()
            switch(cluster, node)
        for node in cluster.nodes[1:]:
            load.await_progress()
            switch(cluster, node, RELEASED)
        load.await_progress()
        load.finish()
    assert_no_rise(cluster)
