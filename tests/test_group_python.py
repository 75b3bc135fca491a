"""What the Python library's group verifier refuses by default."""

from datetime import UTC, datetime, timedelta

import pytest

import captures as c
import groups as g
from bindings import py
from program import sigcast

ONE = g.packets()[:1]


def outcomes(verifier, packets, **options):
    return [verdict.outcome for verdict in verifier.verify(packets, **options)]


def test_an_ended_epoch_counts_only_as_of_a_recording_s_own_time():
    issuer, update, _ = py.GroupIssuer.create(threshold=1, trustees=1)
    member, request = py.GroupMember.apply(py.Group.parse(update), "a")
    member.finish(issuer.admit(py.Group.parse(update), request)[2])
    before, after = (datetime.now(UTC) + timedelta(hours=hours) for hours in (-1, 1))
    dated_back = py.GroupSigner(member).sign(ONE, now=before)
    verifier = py.GroupVerifier([py.Group.parse(issuer.revoke(update, [])[0])], max_age=None)
    assert outcomes(verifier, dated_back, now=after) == ["outside_validity"]
    assert outcomes(verifier, dated_back, now=before) == ["delivered"]
    assert verifier.exposures == []


def test_an_epoch_that_anyone_can_sign_for_counts_only_on_request():
    g.create("alice", "bob")
    before, signed = datetime.now(UTC), g.sign("bob", ONE)
    sigcast("group revoke g alice --public")
    with open("g/group.pub") as file:
        groups = [py.Group.parse(file.read())]
    for options, outcome in [({}, "outside_validity"), ({"accept_forgeable": True}, "delivered")]:
        verifier = py.GroupVerifier(groups, max_age=None, **options)
        assert outcomes(verifier, signed, now=before) == [outcome]


def test_an_ipv6_prefix_has_one_budget_and_leaves_another_host_its_own():
    g.create("alice")
    with open("g/group.pub") as file:
        verifier = py.GroupVerifier([py.Group.parse(file.read())], max_age=3600)
    now, signed = datetime.now(UTC), g.sign("alice", ONE)
    junk = [
        outcomes(verifier, [c.flip(signed[0], 29)], sender=(f"2001:db8::{n}", 9, 0, 0), now=now)[0]
        for n in range(40)
    ]
    assert junk == ["bad_signature"] * 13 + ["throttled"] * 27
    assert outcomes(verifier, signed, sender=("192.0.2.1", 9), now=now) == ["delivered"]
    with pytest.raises(py.BadValue, match="no IP address"):
        verifier.verify(signed, sender=("example.org", 9))
