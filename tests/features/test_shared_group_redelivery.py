"""What a shared group calls redelivered, and how much a member may hold."""
import signal

import pytest

from streams import await_group, seek


def join(site, prefetch=100, **arguments):
    return site.read("s", prefetch, stream_group="g", stream_group_mode="shared", stream_offset="first", **arguments)


def fill(site, bodies):
    site.declare("s", "stream")
    site.publish("s", bodies)


def marks(deliveries):
    return {delivery.body: delivery.redelivered for delivery in deliveries}


def leader_and_follower(site):
    leader = site.leader("s")
    return leader, next(node for node in site.nodes if node is not leader)


def test_a_crash_marks_what_was_out_and_not_what_is_published_after_it(site):
    fill(site, "a b")
    site.prefer_leader("s")
    member = join(site)
    assert marks(member.take(2)) == {"a": False, "b": False}
    site.disrupt("s")
    site.publish("s", "c")
    assert marks(join(site).take(3)) == {"a": True, "b": True, "c": False}


@pytest.mark.parametrize("site", [3], indirect=True)
def test_a_member_that_outlives_the_leader_gets_its_messages_again_marked(site):
    fill(site, "a b")
    site.prefer(leader_and_follower(site)[1])
    member = join(site)
    member.expect("a b")
    site.disrupt("s")
    assert marks(member.take(2)) == {"a": True, "b": True}


@pytest.mark.parametrize("site", [3], indirect=True)
def test_what_a_member_on_a_dead_node_held_goes_to_another_marked(site):
    fill(site, "a b")
    leader, follower = leader_and_follower(site)
    site.prefer(follower)
    lost = join(site)
    lost.expect("a b")
    site.prefer(leader)
    member = join(site)
    follower.stop(signal.SIGKILL)
    follower.start()
    assert marks(member.take(2)) == {"a": True, "b": True}


def test_what_was_delivered_before_a_seek_still_counts_against_the_prefetch(broker):
    fill(broker, "a b c d e")
    member = join(broker, 2)
    a, b = member.expect("a b")
    seek(broker, 2)
    member.expect_nothing()
    b.ack()
    member.expect("c")
    member.expect_nothing()
    a.ack()
    member.expect("d")
    member.expect_nothing()
    await_group(broker, offset=2)


def test_with_a_visibility_timeout_a_seek_does_not_wait_for_old_deliveries(broker):
    fill(broker, "a b")
    member = join(broker, 1, visibility_timeout=3_600_000)
    member.expect("a")
    seek(broker, 1)
    member.expect("b")
