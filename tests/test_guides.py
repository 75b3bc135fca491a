"""Runs the guides' commands as they stand, and holds the output that they show against the real.

A `text` block shows lines that the `sh` block before it prints, in their order. It may leave lines
out, and `...` in a line stands for anything.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from namespaces import UNSHARE
from program import HUNG, ROOT, SIGCAST, need

# These two are for looking things up. Every other guide is a walk-through, and is run.
NOT_RUN = {"install", "troubleshooting"}
GUIDES = sorted(page for page in (ROOT / "docs/guides").glob("*.md") if page.stem not in NOT_RUN)
TOOLS = {
    "broadcast": ["ffmpeg"],
    "brokers": ["nats-server"],
    "forensics": ["editcap", "mergecap", "text2pcap"],
    "market-data": ["python3"],
}
# On a busy machine a server starts late, so a guide has to wait for it.
LATE_SERVERS = 'nats-server() { sleep 0.5; exec nats-server "$@"; }\n'
END_OF_BLOCK = "-- end of block --"
EXCUSED = re.compile(r"^exit status \d+$", re.MULTILINE)


def steps(page):
    """Each block of commands, with the output that is shown for it."""
    found = []
    for language, body in re.findall(r"^```(\w*)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL):
        if language == "sh":
            found.append([body, ""])
        else:
            assert language == "text", f"nothing checks this block:\n{body}"
            found[-1][1] += body
    return found


def paste(blocks):
    """What each block prints, in one shell that has an empty directory and only loopback."""
    need("unshare", "ip")
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make namespaces")
    os.mkdir("bin")
    os.mkdir("empty")
    Path("bin/sigcast").symlink_to(Path(shutil.which(SIGCAST)).resolve())
    # Unlike a plain `set -e`, the trap names the command that failed.
    script = """set -Eo pipefail; trap 'echo "status $? from $BASH_COMMAND"; exit 1' ERR\n"""
    script += "ip link set lo up\n" + LATE_SERVERS
    script += "".join(f"{block}echo '{END_OF_BLOCK}'\n" for block in blocks)
    with open("printed", "wb") as printed:
        try:
            status = subprocess.run(
                [*UNSHARE, "bash", "-c", script],
                cwd="empty",
                env={**os.environ, "PATH": f"{Path('bin').resolve()}:{os.environ['PATH']}"},
                stdin=subprocess.DEVNULL,
                stdout=printed,
                stderr=printed,
                timeout=HUNG,
            ).returncode
        except subprocess.TimeoutExpired:
            status = "timed out"
    output = Path("printed").read_text()
    assert status == 0, output + "".join(log.read_text() for log in Path("empty").glob("*.log"))
    return output.split(f"{END_OF_BLOCK}\n")[:-1]


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_prints_what_it_shows(guide):
    need(*TOOLS.get(guide.stem, []))
    blocks, outputs = zip(*steps(guide.read_text()), strict=True)
    assert any(outputs)
    for shown, printed in zip(outputs, paste(blocks), strict=True):
        assert EXCUSED.findall(printed) == EXCUSED.findall(shown), printed
        assert "Connection refused" not in printed
        unread = iter(printed.splitlines())
        for line in shown.splitlines():
            pattern = ".+".join(map(re.escape, line.split("...")))
            assert any(re.fullmatch(pattern, real) for real in unread), f"{line}\nin\n{printed}"


def test_the_readme_signs_a_log():
    readme = (ROOT / "README.md").read_text()
    block = re.search(r"^Make a plain log.*?^```sh\n(.*?)^```$", readme, re.M | re.S)[1]
    again = f'sed -i 2s/t/T/ app.log; {block.splitlines()[-1]} || echo "exit status $?"\n'
    printed, edited = paste([block, again])
    assert "app.log is intact: 3 lines verified" in printed
    assert "app.log:2: changed" in edited and "exit status 1" in edited
