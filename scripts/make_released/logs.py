"""Logs' signatures, heads and evidence."""

import gzip
import json
import os
from pathlib import Path

from .program import HOUR, LINES, Case, Program


def logs(sc: Program) -> Case:
    """Each log has a compressed rotation, and a line that is not yet signed."""
    made = []
    for name, options in [("plain", ""), ("forward", "--forward --period 1h --lifetime 8h")]:
        sc(f"keygen {name} {options}")
        log, key = Path(f"{name}.log"), f"--key {name}.pub"
        log.write_bytes(LINES)
        sc(f"log sign --key {name}.key {log}")
        sc.skip(HOUR)
        Path(f"{log}.1.gzip").write_bytes(gzip.compress(LINES))
        log.unlink()
        log.write_bytes(b"first\nsecond\n")
        sc(f"log sign --key {name}.key {log}")
        log.write_bytes(b"first\nsecond\nthird\n")
        Path(f"{name}.head").write_bytes(sc(f"log head {log}"))
        sc(f"log export {key} {log} --line 2 {name}.evidence")
        lines = json.loads(sc(f"log verify {key} --json {log} {log}.1.gzip"))["lines"]
        says = json.loads(sc(f"evidence verify {key} --json {name}.evidence"))
        made.append({"name": name, "lines": lines, "evidence": says, "now": sc.now()})
    served = Path("forward.key.logs")
    served.write_text(served.read_text().replace(os.getcwd(), "/HERE"))
    return {"logs": made}
