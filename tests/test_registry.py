"""A group's registry on a disk that is damaged or read-only."""

import random
from pathlib import Path

import captures as c
import groups as g
from namespaces import isolated
from program import refusal, sigcast, tool

REGISTRY = Path("g/registry.db")


def test_a_registry_that_is_cut_is_named_and_left_as_it_is():
    g.create("alice")
    g.sign("alice", g.packets()[:1])
    whole = REGISTRY.read_bytes()
    for length in (len(whole) - 1, len(whole) // 2, 4096, 100, 0):
        REGISTRY.write_bytes(whole[:length])
        for command in ("members g", "enroll g bob", f"open g signed.pcap --frame 1 {g.TRUSTEES}"):
            assert "damaged" in refusal(f"group {command}")
        assert REGISTRY.read_bytes() == whole[:length]


def test_a_flipped_bit_is_named_or_changes_nothing():
    g.create("alice", "bob")
    g.sign("alice", g.packets()[:1])
    whole, listed = REGISTRY.read_bytes(), sigcast("group members g").stdout
    names = [at for at in range(len(whole)) if whole.startswith(b"alice", at)]
    used = [at for at, byte in enumerate(whole) if byte]
    rng, refusals = random.Random(1), 0
    for at in [*names, *range(8, 32), *rng.sample(range(32, 320), 20), *rng.sample(used, 30)]:
        REGISTRY.write_bytes(c.flip(whole, at))
        for command, right in [
            ("members g", listed),
            (f"open g signed.pcap --frame 1 {g.TRUSTEES}", b"alice\n"),
        ]:
            done = sigcast(f"group {command}", status=(0, 2))
            assert "damaged" in done.stderr if done.returncode else done.stdout == right, at
            refusals += bool(done.returncode)
    assert refusals > 10


def test_a_page_with_a_wrong_count_of_entries_is_named():
    g.create("alice", "bob")
    g.sign("alice", g.packets()[:1])
    whole = REGISTRY.read_bytes()
    for page in (at for at in range(4096, len(whole), 4096) if whole[at]):
        for at in (page + 3, page + 6):
            REGISTRY.write_bytes(whole[:at] + bytes([whole[at] ^ 0x80]) + whole[at + 1 :])
            done = sigcast(f"group open g signed.pcap --frame 1 {g.TRUSTEES}", status=(0, 2))
            assert "damaged" in done.stderr if done.returncode else done.stdout == b"alice\n"


@isolated
def test_a_read_only_registry_is_read_and_not_called_damaged():
    g.create("alice")
    tool("mount --bind -o ro g g")
    assert b"alice" in sigcast("group members g").stdout
    said = refusal("group enroll g bob")
    assert "Read-only" in said and "damaged" not in said
