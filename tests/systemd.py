"""A systemd of the test's own, with a root file system of its own, in namespaces with no route out.

Its users are mapped to unused ones of the host, so that it can change nothing there.
"""

import contextlib
import json
import os
import re
import shlex
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from namespaces import in_network
from program import HUNG, ROOT, SIGCAST, need, wait_until

FIRST_USER, USERS = 1_000_000, 65_536
TARGETS = ["default", "sysinit", "basic", "shutdown", "network-online", "time-sync", "multi-user"]
BOOT = r"""
set -e
cd "$1"
mount --bind . . && cd "$PWD"
mount -t overlay overlay -o "lowerdir=$PWD/added:/usr" usr
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount --bind dev dev
for name in null zero full random urandom tty; do mount --bind /dev/$name dev/$name; done
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ip link set lo up
pivot_root . mnt && umount -l /mnt
mount --make-rshared /
exec env -i container=test SYSTEMD_UNIT_PATH=/etc/systemd/system \
  /lib/systemd/systemd --log-target=null
"""


class Systemd:
    def __init__(self, stack):
        need("systemctl", "unshare", "nsenter", "ip")
        mounts = re.findall(r"^\S+ (\S+) cgroup2 rw", Path("/proc/mounts").read_text(), re.M)
        if os.getuid() or not mounts:
            pytest.skip("a private systemd needs root, and a cgroup of its own")
        own = re.search("^0::/(.*)", Path("/proc/self/cgroup").read_text(), re.M)[1]
        cgroup = Path(tempfile.mkdtemp(prefix="sigcast-test-", dir=Path(mounts[0], own)))
        stack.callback(remove_cgroup, cgroup)
        self.root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sigcast-root-")))
        self.install()
        for path in [cgroup, *cgroup.iterdir(), self.root, *self.root.rglob("*")]:
            os.chown(path, FIRST_USER, FIRST_USER, follow_symlinks=False)
        cgroup.chmod(0o755)

        inner = (
            "nsenter -S 0 -G 0 unshare --mount --net --cgroup --uts --ipc --pid --fork --kill-child"
        )
        first = subprocess.Popen(
            [
                "unshare",
                "--user",
                "--keep-caps",
                "sh",
                "-c",
                f'echo; read _; exec {inner} sh -c "$0" boot "$1"',
                BOOT,
                self.root,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        stack.callback(first.wait)
        stack.callback(first.kill)
        first.stdout.readline()
        (cgroup / "cgroup.procs").write_text(str(first.pid))
        for name in ("uid_map", "gid_map"):
            Path(f"/proc/{first.pid}/{name}").write_text(f"0 {FIRST_USER} {USERS}")
        first.stdin.close()
        wait_until(lambda: (self.root / "etc/machine-id").exists() and self.find_init(cgroup))
        wait_until(
            lambda: self.run("systemctl is-system-running", check=False).strip() == "running"
        )

    def install(self):
        """As the Debian package does, on a system that has nothing else."""
        root, units = self.root, self.root / "etc/systemd/system"
        root.chmod(0o755)
        for name in [
            "added/bin",
            "dev/pts",
            "dev/net",
            "dev/shm",
            "etc/sigcast",
            "mnt",
            "proc",
            "root",
            "run",
            "sys",
            "tmp",
            "usr",
            "var/lib",
            "var/log",
            "var/tmp",
        ]:
            (root / name).mkdir(parents=True)
        for name in ("bin", "sbin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        for name in ["null", "zero", "full", "random", "urandom", "tty"]:
            (root / "dev" / name).touch()
        (root / "dev/ptmx").symlink_to("pts/ptmx")
        os.mknod(root / "dev/net/tun", stat.S_IFCHR, os.makedev(10, 200))
        (root / "dev/net/tun").chmod(0o666)
        shutil.copy(SIGCAST, root / "added/bin/sigcast")
        (root / "etc/passwd").write_text(
            "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n"
        )
        (root / "etc/group").write_text("root:x:0:\nnogroup:x:65534:\n")
        (root / "etc/machine-id").write_text(f"{os.urandom(16).hex()}\n")
        (units / "service.d").mkdir(parents=True)
        (units / "service.d/log.conf").write_text("[Service]\nStandardOutput=append:/var/log/%N\n")
        for target in TARGETS:
            (units / f"{target}.target").write_text("[Unit]\nDefaultDependencies=no\n")
        for unit in (ROOT / "packaging/systemd").glob("*.service"):
            shutil.copy(unit, units)
            (units / f"{unit.name}.d").mkdir()
            shutil.copy(unit.with_name("hardening.conf"), units / f"{unit.name}.d")

    def find_init(self, cgroup):
        for listing in cgroup.rglob("cgroup.procs"):
            for pid in listing.read_text().split():
                with contextlib.suppress(OSError):
                    if Path(f"/proc/{pid}/comm").read_text() == "systemd\n":
                        self.init = pid
                        return True
        return False

    def run(self, script, check=True, given=""):
        """As root in /etc/sigcast. It gives all that was printed."""
        command = [
            "nsenter",
            "--all",
            "--target",
            self.init,
            "env",
            "-i",
            "PATH=/usr/bin:/usr/sbin",
        ]
        done = subprocess.run(
            [*command, "sh", "-ec", f"cd /etc/sigcast; {script}"],
            input=given,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=HUNG,
        )
        logs = [log.read_text() for log in (self.root / "var/log").iterdir() if log.is_file()]
        assert done.returncode == 0 or not check, "\n".join([done.stdout, *logs])
        self.status = done.returncode
        return done.stdout

    def write(self, path, text):
        self.run(f"mkdir -p $(dirname {shlex.quote(path)}); cat > {shlex.quote(path)}", given=text)

    def fails(self, script):
        self.run(script, check=False)
        return self.status != 0

    def show(self, unit, name):
        return self.run(f"systemctl show --value -p {name} {unit}").strip()

    def log(self, unit):
        return (self.root / "var/log" / unit).read_text()

    def report(self, unit):
        """That of its last run."""
        return json.loads(re.findall(r'^{.*"report":.*', self.log(unit), re.M)[-1])["report"]

    def entered(self):
        """Sockets made inside belong to its network."""
        return in_network(f"/proc/{self.init}/ns/net")


def remove_cgroup(cgroup):
    wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
    for directory, _, _ in os.walk(cgroup, topdown=False):
        os.rmdir(directory)
