"""What a release stored opens whole in this version.

Each directory of tests/released is the work of scripts/make_released. Its files are verified on
the real clock; only keys that end are used on the clock of their day.
"""

import base64
import gzip
import hashlib
import json
import os
import re
import shlex
import time
from pathlib import Path

import pytest

import captures as c
from bindings import py
from evolving import clock
from namespaces import isolated
from portable import BUILDS, on_device
from program import ANY, ROOT, Running, Service, read_report, sigcast
from receipts import Server
from scripts import device

RELEASED = ROOT / "tests/released"
RELEASES = sorted(path for path in RELEASED.iterdir() if path.is_dir())
PARTS = sorted(path for release in RELEASES for path in release.iterdir() if path.is_dir())


def files_in(directory):
    return {str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file()}


class Part:
    """A copy of one part of a set in the working directory, and which files no check has used."""

    def __init__(self, directory):
        self.unused = set()
        for stored in files_in(directory):
            name, content = stored.removesuffix(".gz"), (directory / stored).read_bytes()
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content if name == stored else gzip.decompress(content))
            os.chmod(name, 0o600)
            self.unused.add(name)
        self.cases = json.loads(self.read("cases.json"))

    def uses(self, *names):
        self.unused -= set(names)

    def read(self, name):
        self.uses(name)
        return Path(name).read_bytes()

    def run(self, arguments, **options):
        self.uses(*(word.removeprefix("lines:") for word in shlex.split(arguments)))
        return sigcast(arguments, **options).stdout

    def objects(self, arguments, **options):
        return [json.loads(line) for line in self.run(arguments, **options).splitlines()]

    def report(self, arguments, **options):
        self.run(f"{arguments} --report report.json", **options)
        return read_report("report.json")

    def server(self, options, key, **more):
        self.uses(key, *options.split())
        return Server(options, key, **more)


def at(seconds):
    return clock(f"{seconds - int(time.time()):+}")


def endpoint(name):
    return f"lines:{name}" if name.endswith(".txt") else name


def still_says(now, then):
    """A later version may tell more than the release did, but nothing else."""
    assert len(now) == len(then)
    for new, old in zip(now, then, strict=True):
        assert {name: new.get(name) for name in old} == old


def frames(name):
    return c.records(name)[1]


def verify_flow(part, flow, more=""):
    out = "out" + Path(flow["original"]).suffix
    if "manifests" in flow:
        more += f" --detached {endpoint(flow['manifests'])}"
    options = f"--key {flow['key']} {flow['options']} {more}"
    report = part.report(f"verify {options} {endpoint(flow['signed'])} {endpoint(out)}")
    part.uses(flow["original"])
    content = frames if out.endswith(".pcap") else part.read
    assert content(out) == content(flow["original"]), flow
    return report


def flows_and_evidence(part):
    for flow in part.cases["flows"]:
        report = verify_flow(part, flow)
        assert report["lost"] == report["duplicate"] == 0, flow
        if "seals" in flow:
            assert report["sealed"] == report["delivered"], flow
            assert report["seals"]["sealed"] == flow["seals"], flow
        else:
            assert report["end_seen"], flow
        if flow.get("manifests", "").endswith("manifests.txt") and "seals" not in flow:
            shards = part.read(flow["manifests"]).splitlines(keepends=True)
            needed = int.from_bytes(base64.b64decode(shards[0])[28:30], "big")
            Path("parity.txt").write_bytes(b"".join(shards[-needed:]))
            verify_flow(part, flow | {"manifests": "parity.txt"})
    for case in part.cases["evidence"]:
        options = f"--key {case['key']} {case['options']} --payload payload.bin --json"
        still_says(part.objects(f"evidence verify {options} {case['file']}"), [case["says"]])
        assert Path("payload.bin").read_bytes().hex() == case["payload"]


def still_signs(part, name, options="", **more):
    part.run(f"sign --key {name}.key {options} lines:plain.txt lines:new.txt", **more)
    assert part.run(f"verify --key {name}.pub lines:new.txt lines:-") == part.read("plain.txt")


def in_both_boots(part, state, stored_boot):
    """The state, and a copy whose mark counts because it seems to be of the present boot."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    for suffix in ["", ".mark"]:
        content = part.read(state + suffix).decode()
        Path(f"same-boot.state{suffix}").write_text(content.replace(stored_boot, boot))
    return state, "same-boot.state"


def flows(part):
    flows_and_evidence(part)
    for key in part.cases["keys"]:
        still_signs(part, key["name"], key["options"])
        os.replace("new.txt", f"{key['name']}.new.txt")

    for state in part.cases["states"]:
        verify = f"verify --key {state['key']}.pub {state['options']} --state {state['file']}"
        report = part.report(f"{verify} lines:{state['seen']}", status=1)
        assert report["rejected"] == {"stale": report["received"]}
        assert part.run(f"{verify} lines:{state['key']}.new.txt lines:-") == part.read("plain.txt")

    if killed := part.cases.get("killed"):
        for state in in_both_boots(part, killed["file"], killed["boot"]):
            verify = f"verify --key ed25519.pub --state {state}"
            report = part.report(f"{verify} lines:{killed['seen']}", status=1)
            assert report["rejected"] == {"stale": report["received"]}
            assert part.run(f"{verify} lines:ed25519.new.txt lines:-") == part.read("plain.txt")

    part.run("run sign.toml", env=at(part.cases["now"]))
    part.run("run verify.toml")
    assert Path("run.out").read_bytes() == part.read("plain.txt")
    part.run("run sign.toml")
    part.run("run verify.toml", status=1)
    assert list(read_report("verifier.json")["rejected"]) == ["outside_validity"]


def forward(part):
    flows_and_evidence(part)
    assert part.read("sealed.seal") in part.read("sealed.evidence")
    part.run("receipt verify --key notary.pub sealed.seal sealed.seal.receipt")

    revocation = part.cases["revocation"]
    revoked, late = f"--revocation {revocation['file']}", revocation["late"]
    verify_flow(part, revocation["early"], revoked)
    report = part.report(f"verify --key {late['key']} {revoked} lines:{late['signed']}", status=1)
    assert report["rejected"] == {"outside_validity": report["received"]}

    for key in part.cases["keys"]:
        before = part.read(f"{key['name']}.key")
        still_signs(part, key["name"], env=at(key["signs_at"]))
        assert part.read(f"{key['name']}.key") != before


def receipts(part):
    for case in part.cases["receipts"]:
        name, options = case["name"], f"{case['options']} --json"
        said = part.objects(f"receipt verify {options} document.bin {name}.receipt")
        said += part.objects(f"receipt verify-document {options} {name}.issued {name}.out")
        still_says(said, [case["receipt"], case["issued"]])
        assert Path(f"{name}.out").read_bytes() == part.read("document.bin")

    logged = part.cases["log"]
    part.uses(*(name for name in part.unused.copy() if name.startswith("issued.log.sigcast/")))
    options = "--numbers numbers.json --issue-log issued.log --document-token-file app.token"
    server = part.server(options, "office.key")
    token = part.read("app.token").decode().strip()
    assert server.ask("POST", f"/v1/documents?nonce={'00' * 32}", b"new", token)[0] == 200
    server.stop()
    *old, new = part.objects("receipt verify-log --key office.pub issued.log")
    still_says(old, logged)
    assert new["number"] == logged[-1]["number"] + 1

    then = at(part.cases["now"] + 3600)
    for replica in part.cases["replicas"]:
        name, key = replica["name"], f"--key {replica['key']}"
        options = "--roughtime 127.0.0.1:0" if replica["tells_time"] else ""
        server = part.server(options, f"{name}.key", env=then)
        part.run(f"receipt get {key} --server {server.http} --force document.bin", env=then)
        assert part.objects(f"receipt verify {key} --json document.bin")[0]["replica"] == name
        if replica["tells_time"]:
            address = re.search(r"Roughtime listening on \D*(127\.0\.0\.1:\d+)", server.log)[1]
            for dialect in ["1", "draft-19", "draft-11", "draft-8", "google"]:
                part.run(f"time {key} --dialect {dialect} {address}")
        server.stop()


def commands(part):
    verify = "command verify --stream grid"
    for case in part.cases["commands"]:
        given = part.objects(f"{verify} --key {case['key']} {endpoint(case['signed'])}")
        assert given == case["values"]
    assert part.objects(f"{verify} --trust trust.toml wide.pcap", status=1) == part.cases["allowed"]

    verify += " --key small.pub"
    values = [{"action": action} for action in ["open", "close", "hold"]]
    lines = "".join(json.dumps(value) + "\n" for value in values).encode()
    sign = "command sign --stream grid --masks 4 lines:- lines:new.txt"
    part.run(f"{sign} --key small.key", input=lines)
    assert part.objects(f"{verify} lines:new.txt") == values

    # A mark counts only in the boot that wrote it. In any other the lease does, which is later.
    in_both_boots(part, "killed.state", part.cases["boot"])
    for state, takes_unseen in [("stopped", True), ("same-boot", True), ("killed", False)]:
        stateful = f"{verify} --state {state}.state"
        report = part.report(f"{stateful} lines:seen.txt", status=1)
        assert report["rejected"] == {"stale": report["received"]}
        part.run(f"{stateful} lines:unseen.txt", status=0 if takes_unseen else 1)
        assert part.objects(f"{stateful} lines:new.txt") == values

    for name in ["small", "wide"]:
        part.uses(f"{name}.toml")
        entries = part.objects(f"inspect --json {name}.pub")[0]["table_entries"]
        # It says what it makes of a schema first, and then takes seconds to make the key.
        keygen = Running(f"command keygen {name}-again --schema {name}.toml", ready="entries")
        keygen.kill()
        assert f"have {entries} entries" in keygen.log


def group(part):
    part.uses("plain.pcap", "net/registry.db", "net/issuer.key")
    plain, public = frames("plain.pcap"), "--key net/group.pub"
    logs = {name: part.read(f"net/{name}") for name in ["openings.log", "trustee-1.key.log"]}
    Path("old.update").write_bytes(part.read("net/group.update"))

    def verify_and_open(senders, key=public):
        """`senders` gives each capture's member, to whom its first frame must open."""
        firsts = [frames(capture)[0] for capture in senders]
        for capture in senders:
            part.run(f"group verify {key} {capture} out.pcap")
            assert frames("out.pcap") == plain, capture
        Path("all.pcap").write_bytes(c.records("plain.pcap")[0] + b"".join(firsts))
        trustees = "--trustee net/trustee-2.key net/trustee-3.key"
        opened = part.objects(f"group open net all.pcap --frame 1-{len(senders)} {trustees} --json")
        assert [one["member"] for one in opened] == list(senders.values())

    verify_and_open({case["signed"]: case["member"] for case in part.cases["captures"]})
    if "tunnel.pcap" in part.unused:
        part.run(f"group verify {public} --tunnel tunnel.pcap out.pcap")
        carried = zip(frames("out.pcap"), plain, strict=True)
        assert all(frame.endswith(original[16 + 14 :]) for frame, original in carried)
    still_says(part.objects("group members net --json"), part.cases["members"])

    # An old ruling holds, and an old share opens a packet with another old one or a new one.
    judge = f"group judge {public} --identity host.pub --json"
    still_says(part.objects(f"{judge} ruling.json"), part.cases["ruling"])
    case = "--case 2025-1 block.pcap --frame 1,4"
    part.run(f"group share --key net/trustee-1.key --group net/group.pub {case} new.share")
    for shares in ["1.share 3.share", "new.share 3.share"]:
        part.run(f"group open net {case} --trustee {shares} --ruling new.json")
        still_says(part.objects(f"{judge} new.json"), part.cases["ruling"])
    for name, old in logs.items():
        lines, count = part.read(f"net/{name}").splitlines(keepends=True), old.count(b"\n")
        assert b"".join(lines[:count]) == old and len(lines) > count
        entries = [json.loads(line) | {"time": None} for line in lines]
        still_says(entries[-count:], entries[:count])

    # Keys of the first epoch reach the last, unless they are revoked.
    part.run("group update --key alice.key --key epoch-0.pub old.update")
    for revoked in ["carol", "dave"]:
        part.run(f"group update --key {revoked}.key old.update", status=1)
    part.run("group join finish --key frank.key frank.reply")
    part.run("group join issue net erin.request")
    part.run("group join finish --key erin.key erin.reply")
    part.run("group enroll net grace")
    senders = {f"{member}.pcap": member for member in ["alice", "erin", "frank", "grace"]}
    for capture, member in senders.items():
        part.run(f"group sign --key {member}.key --block 4 plain.pcap {capture}")
    verify_and_open(senders, "--key epoch-0.pub")

    part.run("group revoke net alice")
    part.run("group update --key bob.key net/group.update")
    part.run("group sign --key bob.key --block 4 plain.pcap bob.pcap")
    verify_and_open({"bob.pcap": "bob"})


def with_state(part):
    part.uses(*(f"state/{name}" for name in os.listdir("state")))
    return {"STATE_DIRECTORY": os.path.abspath("state")}


def tunnel(part):
    for capture in ["--tunnel wire.pcap", "evidence.pcap"]:
        part.run(f"group verify --key group.pub {capture} out.pcap")
        carried = [payload.hex() for payload in c.datagrams("out.pcap")]
        assert carried == part.cases["sent"]

    # The stored lease keeps the address for its member.
    part.uses("server.key", "client.key", "rival.key")
    Service(f"group tunnel --tokens 16 {part.cases['serve']}", env=os.environ | with_state(part))
    for member, answer in [("rival", "10.9.0.1 is taken"), ("client", "connected to")]:
        call = f"group tunnel --tokens 16 --key {member}.key {part.cases['call']}"
        Service(call, ready=answer).kill()


def logs(part):
    served = part.read("forward.key.logs").decode()
    Path("forward.key.logs").write_text(served.replace("/HERE", os.getcwd()))
    for case in part.cases["logs"]:
        name, key = case["name"], f"--key {case['name']}.pub"
        part.uses(*(f"{name}.log.sigcast/{one}" for one in os.listdir(f"{name}.log.sigcast")))
        verify = f"log verify {key} --json --head {name}.head {name}.log {name}.log.1.gzip"
        still_says([part.objects(verify)[0]["lines"]], [case["lines"]])
        said = part.objects(f"evidence verify {key} --json {name}.evidence")
        still_says(said, [case["evidence"]])
        part.run(f"log sign --key {name}.key {name}.log", env=at(case["now"] + 3600))
        lines = part.objects(verify)[0]["lines"]
        assert lines["late"] == case["lines"]["late"] + 1 and not lines.get("not_yet_signed")


def trust(part):
    then = at(part.cases["now"] + 60)
    part.uses("north.pub", "old.pub", "stolen.pub", "grid.pub")
    part.run("trust sign --key root.key fleet.toml new.list")
    for name in ["fleet.list", "new.list"]:
        trusting = f"--trust {name} --root root.pub"
        for flow in part.cases["flows"]:
            verify = f"verify {trusting} --stream {flow['stream']} lines:{flow['file']}"
            report = part.report(verify, status=1 if flow["refusal"] else 0)
            assert list(report["rejected"]) == [flow["refusal"]] * bool(flow["refusal"]), flow
        verify = f"command verify {trusting} --stream grid lines:commands.txt"
        assert part.objects(verify, status=1) == [{"action": "open"}]

    listed = py.TrustList.parse(part.read("fleet.list"), py.PublicKey.parse(part.read("root.pub")))
    verdicts = py.MessageVerifier(listed, recorded=True).verify(
        (
            one["topic"],
            bytes.fromhex(one["payload"]),
            one["proof"],
            None,
            list(map(tuple, one["headers"])),
        )
        for one in part.cases["messages"]
    )
    assert [verdict.outcome for verdict in verdicts] == ["delivered"] * 3

    # Nothing answers at the URL, so the list in force can only be the stored copy.
    following = f"verify --trust {part.cases['url']} --root root.pub --stream any {ANY}"
    assert "serial 2," in Service(following, env=then | with_state(part)).log


def devices(part):
    for case in part.cases["verifiers"]:
        key, seen, unseen = (bytes.fromhex(case[name]) for name in ["key", "seen", "unseen"])
        calls = device.start(case["scheme"], key, "east", part.read(f"{case['scheme']}.state"))
        call = b"c" if case["scheme"] == "commands" else b"p"
        calls += [(device.NO_CLOCK, call + datagram) for datagram in (seen, unseen)]
        started, again, new = (status for status, _ in on_device(calls))
        assert (started, new) == ("ok", "ok") and again in ("stale", "duplicate")


def parts(*checks):
    """Each release's parts that these checks are for."""
    by_name = {check.__name__: check for check in checks}
    found = [(path, by_name.get(path.name.split("-")[0])) for path in PARTS]
    return [
        pytest.param(path, check, id=str(path.relative_to(RELEASED)))
        for path, check in found
        if check
    ]


def opens_whole(directory, check):
    part = Part(directory)
    check(part)
    assert not part.unused, "no check uses these"


PLAIN, NETWORKED = parts(flows, forward, receipts, commands, group, logs), parts(tunnel, trust)
EMULATED = parts(devices)


@pytest.mark.parametrize("directory, check", PLAIN)
def test_every_file_of_a_release_opens_whole(directory, check):
    opens_whole(directory, check)


@pytest.mark.parametrize("directory, check", NETWORKED)
@isolated
def test_a_release_s_state_directory_opens_whole(directory, check):
    opens_whole(directory, check)


@BUILDS
@pytest.mark.parametrize("directory, check", EMULATED)
def test_a_release_s_state_opens_on_a_device(directory, check):
    opens_whole(directory, check)


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_released_set_is_as_it_was_made(release):
    listed = dict(line.split()[::-1] for line in (release / "SHA256SUMS").read_text().splitlines())
    found = {
        name: hashlib.sha256((release / name).read_bytes()).hexdigest()
        for name in files_in(release) - {"SHA256SUMS"}
    }
    assert found == listed
    assert all("/" in name for name in found), "a file outside the parts has no check"


def test_each_release_has_its_set_and_each_part_its_check():
    assert {"0.1.0", "0.2.0"} <= {release.name for release in RELEASES}
    assert len(PLAIN + NETWORKED + EMULATED) == len(PARTS)
