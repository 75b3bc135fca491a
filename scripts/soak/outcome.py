"""What a lane has counted and found, and the summary of all lanes."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence

from .service import Service

# At the lanes' rates, the caches of docs/reference/limits.md are full after ten minutes.
CACHES_FULL = 11 * 60
WINDOW = 60
# For the allocator.
MOST_GROWTH_KIB = 512
MOST_KIB = 64 << 10


class Outcome:
    def __init__(self, name: str) -> None:
        self.name = name
        self.counts: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()
        self.examples: defaultdict[str, list[str]] = defaultdict(list)
        self.samples: defaultdict[str, list[tuple[float, int]]] = defaultdict(list)
        self.memory_rows: list[str] = []

    def fault(self, kind: str, detail: str) -> None:
        self.faults[kind] += 1
        if self.faults[kind] <= 3:
            self.examples[kind].append(detail)

    def expect(self, service: Service, what: str, found: object, wanted: object) -> None:
        if found != wanted:
            self.fault(f"wrong {what}", f"{service} gives {found}, not {wanted}")

    def sample(self, elapsed: float, services: list[Service]) -> None:
        for service in services:
            samples = self.samples[service.name]
            if not samples or elapsed >= samples[-1][0] + 1:
                samples.append((elapsed, service.memory()))

    def judge_memory(self) -> None:
        for name, samples in self.samples.items():
            end, peak = samples[-1][0], max(kib for _, kib in samples)
            late = statistics.median_low(kib for at, kib in samples if at > end - WINDOW)
            filled = [kib for at, kib in samples if CACHES_FULL <= at < CACHES_FULL + WINDOW]
            early = statistics.median_low(filled) if end >= CACHES_FULL + 2 * WINDOW else None
            if early and late - early > MOST_GROWTH_KIB:
                self.fault("memory grows", f"{name}, from {early} to {late} KiB")
            if peak > MOST_KIB:
                self.fault("memory is past its limit", f"{name}, {peak} KiB")
            midway = (CACHES_FULL + end) / 2
            middle = [kib for at, kib in samples if abs(at - midway) <= WINDOW / 2]
            levels = [early, statistics.median_low(middle)] if early else ["too short", "-"]
            cells = [*levels, late, f"{late - early:+}" if early else "-", peak]
            self.memory_rows.append(row(f"{self.name}, {name}", cells))

    def progress(self) -> str:
        memory = "+".join(str(samples[-1][1]) for samples in list(self.samples.values()) if samples)
        return f"{self.name} {memory or '?'} KiB, {sum(self.faults.copy().values())} faults"


def row(title: str, cells: Sequence[object]) -> str:
    return f"{title:<44}" + "".join(f"{cell!s:>10}" for cell in cells)


def summary(outcomes: list[Outcome]) -> str:
    lines = [row("", [outcome.name for outcome in outcomes])]
    for title in sorted({title for outcome in outcomes for title in outcome.counts}):
        lines.append(row(title, [outcome.counts.get(title, "-") for outcome in outcomes]))
    lines.append(row("faults", [outcome.faults.total() for outcome in outcomes]))
    headings = [f"minute {CACHES_FULL // 60 + 1}", "midway", "last", "growth", "peak"]
    lines += ["", row("resident KiB, never restarted", headings)]
    lines += [line for outcome in outcomes for line in outcome.memory_rows]
    lines.append("")
    for outcome in outcomes:
        for kind, count in outcome.faults.items():
            lines.append(f"FAULT {outcome.name}, {count} times: {kind}")
            lines += [f"  {example}" for example in outcome.examples[kind]]
    return "\n".join(lines)
