"""Builds the examples for a Cortex-M4, measures them, and runs the published vectors, under QEMU.

scripts/test-device installs the tools and runs this. The tests use its parts too.
"""

import json
import os
import re
import struct
import subprocess
import sys
import tempfile
import time
from base64 import b64decode
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
SIGCAST = os.environ.get("SIGCAST", str(TARGET / "debug/sigcast"))
LIBRARY, EXAMPLES = TARGET / "device", ROOT / "examples/device"
HEADER = (ROOT / "crates/sigcast-device/include/sigcast_device.h").read_text()
# The header's first list of names is that of the statuses.
STATUSES = {
    int(number): name.lower()
    for name, number in re.findall(r"SIGCAST_DEVICE_(\w+) = (\d+)", HEADER.partition("};")[0])
}
NO_CLOCK, ANY_AGE = 2**64 - 1, 2**32 - 1
MOST_FLASH, MOST_RAM, LEAST_GAIN = 64 << 10, 16 << 10, 5
SCHEMA = """
[[field]]
name = "action"
values = ["open", "close", "hold"]

[[field]]
name = "breaker"
range = [1, 64]
"""

# A time or another number, and some bytes.
Call = tuple[int, bytes]


@dataclass(frozen=True)
class Cost:
    flash: int
    ram: int
    instructions: list[int]


def build_library() -> None:
    subprocess.run([ROOT / "scripts/build-device", LIBRARY], check=True)


def link(source: Path, image: Path, *options: str) -> Path:
    flags = "-mcpu=cortex-m4 -mfloat-abi=hard -Os -std=c11 -Wall -Wextra -Werror -ffreestanding"
    flags += " -nostdlib -ffunction-sections -Wl,--gc-sections,-z,noexecstack"
    folders = [f"-I{folder}" for folder in (image.parent, LIBRARY, EXAMPLES)]
    inputs = [source, EXAMPLES / "board.c", LIBRARY / "libsigcast_device.a"]
    command = ["arm-none-eabi-gcc", *flags.split(), *options, *folders, f"-T{EXAMPLES}/board.ld"]
    subprocess.run([*command, *inputs, "-o", image], check=True)
    return image


def emulate(image: Path, network: Iterable[Call]) -> bytes:
    """Returns what the program has printed."""
    records = (struct.pack("<QQ", now, len(datagram)) + datagram for now, datagram in network)
    image.with_name("network").write_bytes(b"".join(records))
    qemu = "qemu-system-arm -M mps2-an386 -nodefaults -nic none -display none -icount shift=0"
    command = [*qemu.split(), "-semihosting", "-kernel", image.name]
    subprocess.run(command, cwd=image.parent, check=True, timeout=300, capture_output=True)
    return image.with_name("console").read_bytes()


def start(
    scheme: str, key: bytes, stream: str, state: bytes = b"", max_age: int = ANY_AGE
) -> list[Call]:
    """The driver's calls that start a verifier. They give one answer."""
    call = {"ed25519": b"1", "effs": b"2", "commands": b"3"}[scheme]
    return [(0, b"k" + key), (0, b"n" + stream.encode()), (0, b"s" + state), (max_age, call)]


def drive(place: Path, calls: Iterable[Call]) -> list[tuple[str, bytes]]:
    """Returns each answer's status and result."""
    printed, answers = emulate(link(ROOT / "scripts/device_driver.c", place / "driver"), calls), []
    at = 0
    while not printed.startswith(b"\nstack ", at):
        status, size = struct.unpack_from("<II", printed, at)
        answers.append((STATUSES[status], printed[at + 8 : at + 8 + size]))
        at += 8 + size
    return answers


def bare_command_key(pem: str) -> bytes:
    return b64decode(re.sub(r"-----.*?-----", "", pem))[:-32]


def check_vectors(place: Path) -> int:
    """Returns how many there are. eFFS's are bare signatures, which the library does not take."""
    flow, runs, commands = (
        json.loads((ROOT / f"docs/vectors/{name}.json").read_text())
        for name in ("flow", "runs", "commands")
    )
    calls: list[Call] = []
    expected = []
    for vector in flow["vectors"] + runs["packets"]:
        calls += start("ed25519", bytes.fromhex(flow["public_key"]), vector["stream"])
        calls.append((NO_CLOCK, b"p" + bytes.fromhex(vector["packet"])))
        status = vector["result"].replace("payload", "ok")
        expected.append((status, bytes.fromhex(vector.get("content", ""))))
    for vector in commands["commands"]:
        calls += start("commands", bare_command_key(commands["public_key"]), commands["stream"])
        calls.append((NO_CLOCK, b"c" + bytes.fromhex(vector["datagram"])))
        expected.append(("ok", b""))
    answers = drive(place, calls)
    for number, (found, wanted) in enumerate(zip(answers[1::2], expected, strict=True)):
        if found != wanted:
            sys.exit(f"vector {number} gives {found}, and should give {wanted}")
    return len(expected)


def measure(place: Path, scheme: str) -> Cost:
    """Runs the example with a default key, on commands or on two blocks of 16 small payloads."""

    def sigcast(arguments: str, text: str = "") -> str:
        command = [SIGCAST, *arguments.split()]
        done = subprocess.run(command, cwd=place, input=text, text=True, capture_output=True)
        return done.stdout if done.returncode == 0 else sys.exit(done.stderr)

    if scheme == "commands":
        (place / "schema.toml").write_text(SCHEMA)
        sigcast("command keygen --schema schema.toml k")
        sent, signing = ["open", "close"], "command sign --key k.key --stream east"
        lines = [json.dumps({"action": action, "breaker": 7}) for action in sent]
        source, options = EXAMPLES / "commands.c", []
    else:
        sigcast(f"keygen --scheme {scheme} k")
        sent = lines = [f"{number:064}" for number in range(32)]
        signing = "sign --key k.key --stream meters --block 16"
        source, options = EXAMPLES / "flow.c", [f"-DSTART=sigcast_device_start_{scheme}"]
    (place / "key.h").write_text(sigcast("inspect --c-array key k.pub"))
    (place / "plain").write_text("\n".join(lines) + "\n")
    image = link(source, place / "example", *options)
    datagrams = [b64decode(line) for line in sigcast(f"{signing} lines:plain lines:-").split()]
    network = [
        (NO_CLOCK if scheme == "commands" else time.time_ns() // 1000, it) for it in datagrams
    ]
    printed = emulate(image, network).decode()
    accepted = re.findall(r"instructions (\d+) status 1 (\w+)", printed)
    if [content for _, content in accepted] != sent or b"status 1 " in emulate(image, network):
        sys.exit(f"the example for {scheme} must accept each once, even across a restart:{printed}")
    sizes = subprocess.check_output(["arm-none-eabi-size", image], text=True).split()[6:9]
    text, data, zeros = map(int, sizes)
    ram = data + zeros + int(printed.split()[-1])
    return Cost(text + data, ram, [int(count) for count, _ in accepted])


def report(place: Path) -> bool:
    """Prints the figures, and returns whether they meet their targets."""
    costs = {}
    print(f"{'':10}{'flash':>8}{'RAM':>8}   instructions")
    for scheme in ("ed25519", "effs", "commands"):
        (place / scheme).mkdir()
        cost = costs[scheme] = measure(place / scheme, scheme)
        first, later = cost.instructions[:2]
        work = f"{first:,} for a block's first packet, {later:,} for a later one"
        print(f"{scheme:10}{cost.flash:8,}{cost.ram:8,}   ", end="")
        print(f"{first:,} for a command" if scheme == "commands" else work)
    gain = costs["ed25519"].instructions[0] / costs["effs"].instructions[0]
    print(f"eFFS is {gain:.1f} times as fast as Ed25519, on a block's first packet")
    is_small = all(cost.flash <= MOST_FLASH and cost.ram <= MOST_RAM for cost in costs.values())
    return is_small and gain >= LEAST_GAIN


def main() -> None:
    build_library()
    with tempfile.TemporaryDirectory() as place:
        print(f"all {check_vectors(Path(place))} published vectors give their verdicts")
        if not report(Path(place)):
            sys.exit(
                f"the targets are {MOST_FLASH} of flash, {MOST_RAM} of RAM, and {LEAST_GAIN} times"
            )


if __name__ == "__main__":
    main()
