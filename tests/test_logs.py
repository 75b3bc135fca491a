"""`sigcast log` on files at rest: edits, bad input, evidence, and the reference verifier."""

import csv
import gzip
import json
import os
import random
import resource
import shutil
import stat
import time
from pathlib import Path

import pytest

from logs import age, append, check, files, numbered, segments, sign, signatures
from program import ROOT, refusal, sigcast, tool
from receipts import Server, public
from reference import log as reference
from reference.flow import Refused
from reference.forward import ForwardKey
from reference.schemes import PublicKey

LOG = Path("app.log")
VECTORS = json.loads((ROOT / "docs/vectors/logs.json").read_text())


def test_each_edit_is_named_by_file_and_line_and_the_rest_verifies():
    append(numbered(1, 20))
    before = LOG.stat()
    sign()
    assert (LOG.stat().st_mtime_ns, LOG.stat().st_ctime_ns) == (
        before.st_mtime_ns,
        before.st_ctime_ns,
    )
    lines = numbered(1, 22).splitlines(keepends=True)
    lines[1] = b"changed\n"
    lines[4:5] = [lines[4], b"inserted\n"]
    del lines[8:10]
    lines.insert(16, lines.pop(11))
    LOG.write_bytes(b"".join(lines))
    done = sigcast("log verify --key k.pub app.log --verdicts v.csv", status=1)
    assert [line for line in done.stdout.decode().splitlines() if "late" not in line] == [
        "app.log:2: changed",
        "app.log:6: inserted",
        "app.log:9: missing: 2 lines before this one, signed as lines 8-9",
        "app.log:17: moved",
        "app.log:20-21: not yet signed",
    ]
    assert "NOT intact: 16 lines verified" in done.stderr
    rows = list(csv.DictReader(Path("v.csv").read_text().splitlines()))
    assert [int(row["line"]) for row in rows if row["verdict"] != "missing"] == list(range(1, 22))
    assert (rows[9]["line"], rows[9]["signed_line"], rows[9]["verdict"]) == ("9", "10", "late")


@pytest.mark.parametrize("edit", ["s/line 3/line x/", "3d", "1d", "$d", "3i new", "1,9d"])
def test_the_signer_says_what_has_changed_and_never_signs_over_it(edit):
    append(numbered(1, 10))
    sign()
    tool(f"sed -i '{edit}' app.log")
    found = check(status=1)["found"]
    assert "already signed has changed" in sign(status=1).stderr
    assert check(status=1)["found"] == found
    if edit != "$d":
        append(b"later\n")
        assert "signed 1 new line" in sign(status=1).stderr
        assert check(status=1)["found"] == found


def test_a_log_that_is_replaced_or_emptied_is_never_taken_for_the_old_one():
    append(numbered(1, 5))
    sign()
    LOG.write_bytes(b"")
    assert check(status=1)["found"] == [("missing", "app.log", 1, 5)]
    LOG.unlink()
    assert check(names=["app.log"], status=1)["found"] == ["missing_file"]
    append(numbered(1, 5, "false"))
    assert check(status=1)["found"] == [("changed", "app.log", 1, 5)]
    assert "gone or replaced" in sign(status=1).stderr
    assert check(status=1)["found"] == ["missing_file"]


def test_a_line_is_any_bytes():
    long = b"x" * (3 << 20) + b"\n"
    append(b"\0\0\n\xff\xfe\r\n\n" + long + b"half")
    assert "signed 4 new lines; the last line has no end yet" in sign().stderr
    assert check()["found"] == [("not_yet_signed", "app.log", 5, 1)]
    append(b" a line\n")
    sign()
    assert reference.verify(signatures(), [LOG.read_bytes()], public()) == check()["signed"] == 5
    sigcast("log export --key k.pub app.log --line 4 long.evidence")
    assert sigcast("evidence verify --key k.pub long.evidence --payload -").stdout == long


def test_rotations_while_the_signer_is_down_keep_one_chain():
    texts = [b"time,event\n" + numbered(1, 5, word) for word in "abcde"]
    Path("app.log-20270101.gz").write_bytes(gzip.compress(texts[0]))
    age("app.log-20270101.gz", 50)
    append(texts[1][:20])
    sign(" ".join(files()))
    append(texts[1][20:] + b"no end")
    for at, compress in enumerate(["zstd -q --rm", "gzip", "true"], 2):
        LOG.rename(f"app.log-2027010{at}")
        tool(f"{compress} app.log-2027010{at}")
        age(files(f"app.log-2027010{at}*")[0], 10 - at)
        append(texts[at])
    sign()
    assert check(names=files()[::-1])["signed"] == 31
    texts[1] += b"no end"
    assert reference.verify(signatures(), texts, public()) == 31

    Path("app.log-20270101.gz").unlink()
    report = check(status=1)
    assert report["found"] == ["missing_file"] and report["signed"] == 25
    since = report["findings"][0]["until"]
    check(f"--since {since}", status=1)
    check("--since 1h", status=1)
    check("--since 0s")
    check("--partial", ["app.log-20270104"])
    Path("app.log-20270103.gz").write_bytes(Path("app.log-20270103.gz").read_bytes()[:20])
    assert "damaged_file" in check("--since 0s", status=1)["found"]
    assert "missing_file" in check(status=1)["found"]


@pytest.mark.parametrize("name", ["yesterday", "old/app.log.1"])
def test_a_file_is_found_under_any_name(name):
    append(numbered(1, 3))
    sign()
    append(numbered(4, 5))
    os.renames(LOG, name)
    append(b"new\n")
    assert "signed 3 new lines" in sign().stderr
    assert check(names=[name, "app.log"])["signed"] == 6


@pytest.mark.parametrize("name", ["old/app.log.{}", "app.{}.log"])
def test_files_that_are_named_like_the_last_signed_one_are_taken_in(name):
    append(b"first\n")
    sign()
    for number in (2, 1):
        os.renames(LOG, name.format(number))
        append(numbered(1, 2, str(number)))
    append(b"another log\n", name.replace("app", "app2").format(1))
    assert "signed 4 new lines" in sign().stderr
    assert check(names=[name.format(1), name.format(2), "app.log"])["signed"] == 5


@pytest.mark.parametrize(
    "how", ["mv app.log {}", "mv app.log {0}; gzip {0}", "cp app.log {}; : > app.log"]
)
def test_files_that_are_all_alike_are_all_signed(how):
    for day in range(1, 5):
        append(b"backup ok\n")
        assert "signed 1 new line" in sign().stderr and "signed 0 new lines" in sign().stderr
        assert check()["signed"] == day
        tool(f"sh -c '{how.format(f'app.log-{day}')}'")


CONTENTS = {
    "different": lambda n: numbered(1, 3, str(n)),
    "headed": lambda n: b"header\n" + numbered(1, 3, str(n)),
    "alike": lambda n: b"x\nx\n",
    "often only a header": lambda n: b"header\n" + numbered(1, 3 * (n % 2), str(n)),
    "often empty": lambda n: numbered(1, 3 * (n % 2), str(n)),
}


@pytest.mark.parametrize("content", CONTENTS)
@pytest.mark.parametrize(
    "how", ["create", "create,compress", "copytruncate,compress", "create,olddir old,compress"]
)
def test_logrotate_may_run_at_any_time_between_two_signings(how, content):
    os.mkdir("old")
    Path("conf").write_text(f"{LOG.resolve()} {{\nrotate 99\n" + how.replace(",", "\n") + "\n}\n")
    os.chmod("conf", 0o600)
    LOG.touch()
    rng, written = random.Random(how + content), 0
    for number in range(8):
        text = CONTENTS[content](number)
        for part in text.splitlines(keepends=True):
            append(part)
            if rng.random() < 0.2:
                sign()
        written += text.count(b"\n")
        tool("logrotate --force --state state conf")
        # Files that are alike differ only in their times, which the kernel keeps coarsely.
        time.sleep(0.02)
        if rng.random() < 0.5:
            sign()
    sign()
    report = check(names=files() + files("old/*"))
    assert (report["signed"], report["found"]) == (written, [])


def test_a_file_whose_header_alone_was_signed_is_told_from_later_ones():
    append(b"header\n")
    sign()
    for number, text in [(2, numbered(1, 3)), (1, b"")]:
        append(text)
        LOG.rename(f"app.log.{number}")
        append(b"header\n")
    append(b"new\n")
    sign()
    assert check()["signed"] == 7


def test_text_after_a_compressed_stream_fails():
    append(numbered(1, 3))
    sign()
    tool("gzip app.log")
    check()
    append(b"forged\n", "app.log.gz")
    assert check(status=1)["found"] == ["damaged_file"]


@pytest.mark.skipif(os.getuid() != 0, reason="only root can make another user's files")
def test_root_lists_no_digests_for_another_user():
    append(b"secret\n", "private")
    LOG.symlink_to("private")
    os.lchown(LOG, 12345, 12345)
    assert "another user's link" in sign(status=2).stderr
    os.lchown(LOG, 0, 0)
    sign()
    for path in (segments()[-1], "app.log.sigcast"):
        os.chown(path, 12345, 12345)
        assert "belongs to another user" in sign(status=2).stderr


def test_a_partial_check_tells_a_fresh_rotation_from_a_rewritten_log():
    append(numbered(1, 3))
    sign()
    LOG.rename("app.log.1")
    append(b"new\n")
    assert check("--partial", ["app.log"])["found"] == [("not_yet_signed", "app.log", 1, 1)]
    Path("app.log.1").unlink()
    assert ("changed", "app.log", 1, 1) in check("--partial", ["app.log"], status=1)["found"]


def test_retention_may_delete_the_oldest_signatures_too():
    for word in "abc":
        if LOG.exists():
            LOG.rename(f"app.log.{ord(word)}")
        append(numbered(1, 3, word))
        sign()
    for path in [Path("app.log.98"), *segments()[:2]]:
        path.unlink()
    fault = check(status=1)["findings"][0]
    assert fault["verdict"] == "late_start" and f"--since {fault['until']}" in fault["message"]
    assert check(f"--since {fault['until']}")["signed"] == 6
    append(b"more\n")
    sign()
    assert check(f"--since {fault['until']}")["signed"] == 7


def test_nothing_passes_without_its_own_signatures():
    append(numbered(1, 3))
    assert check(status=1)["found"] == ["no_signatures"]
    append(numbered(1, 3, "other"), "b.log")
    sign("app.log b.log")
    sigcast("keygen other")
    assert check(key="other", status=1)["found"] == [
        "unknown_key",
        ("unverifiable", "app.log", 1, 3),
    ]
    append(b"planted\n", "app.log.7")
    assert check(status=1)["found"] == [("inserted", "app.log.7", 1, 1)]
    Path("app.log.7").unlink()
    shutil.rmtree("app.log.sigcast")
    for suffix in ("", ".sigcast"):
        Path(f"b.log{suffix}").rename(f"app.log{suffix}")
    assert check(status=1)["found"] == ["other_log"]
    assert 'a log named "b.log"' in sign(status=2).stderr
    for path in segments():
        path.write_bytes(b"")
    assert check(status=1)["found"][0] == "no_signatures"


def test_torn_signatures_are_mended_and_damaged_ones_lose_only_their_lines():
    for first in (1, 4, 7):
        append(numbered(first, first + 2))
        sign()
    last, whole = segments()[-1], segments()[-1].read_bytes()
    last.write_bytes(whole[:-5])
    assert check()["found"] == [("not_yet_signed", "app.log", 7, 3)]
    sign()
    assert check()["signed"] == 9
    damaged = bytearray(whole)
    damaged[len(whole) // 2] ^= 1
    last.write_bytes(damaged)
    append(b"later\n")
    assert "damaged" in sign(status=1).stderr
    report = check(status=1)
    assert (
        report["found"] == ["damaged", ("unverifiable", "app.log", 4, 3)] and report["signed"] == 7
    )


def test_a_full_disk_loses_nothing_that_was_signed():
    append(numbered(1, 100))
    sign()
    append(numbered(101, 1000))
    full = sign(status=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8000,) * 2))
    assert "nothing that was signed before is lost" in full.stderr
    assert check()["signed"] == 100
    sign()
    assert check()["signed"] == 1000


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
def test_signatures_get_the_log_s_permissions(mode):
    append(b"secret\n")
    LOG.chmod(mode)
    sign(umask=0o077)
    assert {stat.S_IMODE(path.stat().st_mode) for path in segments()} == {mode}
    assert stat.S_IMODE(Path("app.log.sigcast").stat().st_mode) == mode | (mode & 0o444) >> 2
    LOG.chmod(0o600)
    append(b"more\n")
    sign()
    assert stat.S_IMODE(segments()[-1].stat().st_mode) == 0o600


def test_mistakes_are_named_and_nothing_is_overwritten():
    assert "only --follow waits" in sign(status=2).stderr
    append(numbered(1, 3))
    os.mkdir("elsewhere")
    Path("app.log.sigcast").symlink_to("elsewhere")
    assert "no directory" in sign(status=2).stderr and not os.listdir("elsewhere")
    Path("app.log.sigcast").unlink()
    sign()
    append(b"old\n", "app.log.1")
    assert "sign app.log" in sign("app.log.1", status=2).stderr
    Path("x.gz").write_bytes(gzip.compress(b"x\n"))
    assert "compressed" in sign("x.gz", status=2).stderr
    assert "no regular file" in sign("elsewhere", status=2).stderr
    export = "log export --key k.pub app.log --line"
    for output in ("app.log", "app.log.1", str(segments()[-1]), "k.key"):
        assert "overwritten" in refusal(f"{export} 1 {output}")
        assert "overwritten" in refusal(f"log verify --key k.pub app.log --verdicts {output}")
    assert "has no line 4" in refusal(f"{export} 4 out")
    assert "holds no head" in refusal("log verify --key k.pub app.log --head app.log.1")


def test_a_file_s_name_stays_text():
    name = '=cmd,"x"\x1b.log'
    append(b"one\n", name)
    sigcast("log sign --key k.key", name)
    append(b"two\n", name)
    done = sigcast("log verify --key k.pub --verdicts v.csv", name)
    assert b"\x1b" not in done.stdout and "\x1b" not in done.stderr
    rows = list(csv.reader(Path("v.csv").read_text().splitlines()))
    assert [len(row) for row in rows] == [6] * 3 and rows[1][0].startswith('./=cmd,"x"')
    sigcast("log verify --key k.pub --verdicts v.json", name)
    assert json.loads(Path("v.json").read_text().splitlines()[1])["file"] == name


def test_a_head_or_an_age_shows_a_cut_and_a_receipt_dates_the_head():
    append(numbered(1, 3))
    sign()
    earlier = segments()[-1].read_bytes()
    append(numbered(4, 6))
    sign()
    head = sigcast("log head app.log").stdout.decode()
    assert head.count("\n") == 1
    Path("head").write_text(f"\ufeffJan  1 host: {head.strip()}\r\n", "utf-16-le")
    check("--head head --max-age 1h")
    server = Server()
    sigcast(f"receipt get --key k.pub --server {server.http} head")
    sigcast("receipt verify --key k.pub head")
    LOG.write_bytes(numbered(1, 3))
    segments()[-1].write_bytes(earlier)
    assert "only --head or --max-age" in sigcast("log verify --key k.pub app.log").stderr
    assert check("--head head", status=1)["found"] == ["cut"]
    assert check("--max-age 1ms", status=1)["found"] == ["stale"]
    with pytest.raises(Refused, match="cut"):
        reference.verify(signatures(), [LOG.read_bytes()], public(), head)


@pytest.mark.parametrize(
    "kind",
    [
        "--scheme p256",
        "--scheme rsa",
        "--scheme ml-dsa",
        "--scheme effs",
        "--forward --lifetime 1h",
    ],
)
def test_every_scheme_signs_and_one_line_is_proved_alone(kind):
    sigcast(f"keygen s {kind}")
    key = (ForwardKey if "forward" in kind else PublicKey).from_pem(Path("s.pub").read_text())
    append(numbered(1, 300, "secret"))
    sign(key="s")
    assert reference.verify(signatures(), [LOG.read_bytes()], key) == check(key="s")["signed"]
    LOG.write_bytes(numbered(2, 299, "secret") + b"false\n")
    tool("gzip app.log")
    sigcast("log export --key s.pub app.log.gz --line 299 out", status=1)
    sigcast("log export --key s.pub app.log.gz --line 41 out")
    proved = json.loads(sigcast("evidence verify --key s.pub out --json --stream app.log").stdout)
    assert (proved["log"], proved["line"], proved["text"]) == ("app.log", 42, "secret 42")
    evidence = Path("out").read_bytes()
    assert reference.verify_evidence(evidence, key)[1:] == (42, b"secret 42\n")
    assert evidence.count(b"secret") == 1 and reference.line_digest(b"secret 43\n") not in evidence
    assert json.loads(sigcast("inspect --json out").stdout)["type"] == "log_evidence"
    sigcast("evidence verify --key k.pub out", status=1)
    Path("out").write_bytes(evidence.replace(b"secret 42", b"secret 43"))
    sigcast("evidence verify --key s.pub out", status=1)


def test_a_chain_goes_on_under_a_new_key():
    append(numbered(1, 3))
    sign()
    sigcast("keygen new")
    append(numbered(4, 6))
    assert "both keys" in sign(key="new").stderr
    assert check("--key new.pub")["signed"] == 6
    assert check(key="new", status=1)["signed"] == 3


@pytest.mark.parametrize("vector", VECTORS["logs"], ids=lambda vector: vector["name"])
def test_the_reference_verifier_agrees_with_the_vectors(vector):
    key = PublicKey("ed25519", bytes.fromhex(VECTORS["public_key"]))
    is_edit = vector["result"] in ("changed", "inserted", "moved", "missing")
    try:
        reference.verify(
            bytes.fromhex(vector["signatures"]), [*map(bytes.fromhex, vector["files"])], key
        )
        result = "intact"
    except Refused as refused:
        result = refused.reason
    assert result == ("edited" if is_edit else vector["result"])


def test_the_reference_verifier_reads_the_vectors_evidence():
    key = PublicKey("ed25519", bytes.fromhex(VECTORS["public_key"]))
    for vector in VECTORS["evidence"]:
        head, line, text = reference.verify_evidence(bytes.fromhex(vector["evidence"]), key)
        assert (head.file, line, text.hex()) == (vector["file"], vector["line"], vector["text"])
