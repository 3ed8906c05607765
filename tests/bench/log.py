"""Times the log's commands on a day of made-up traffic. docs/audit.md has the method."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

AGENTS = 20
RUNS = 5


@dataclass
class Run:
    wall: float
    cpu: float
    peak_mib: float
    output: str


def run(*command: str | Path) -> Run:
    """Only the start of the output is kept: a child's peak memory starts from this process's."""
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        child = subprocess.Popen(command, stdout=output)
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            sys.exit(f"{command[1:]} failed")
        output.seek(0)
        lines = sum(1 for _ in output)
        output.seek(0)
        summary = f"{lines} lines\n{output.read(4096)}"
    return Run(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, summary)


class Bench:
    def __init__(self, binary: Path, home: Path, records: int) -> None:
        self.binary, self.home, self.records = binary, home, records
        self.now = datetime.now(UTC)

    def log(self, *words: str) -> Run:
        return run(self.binary, "--home", self.home, "log", *words)

    def hours_ago(self, hours: int) -> str:
        return f"{self.now - timedelta(hours=hours):%Y-%m-%dT%H:%M:%SZ}"

    def drop_from_cache(self) -> None:
        for path in (self.home / "audit").iterdir():
            with path.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    def measure(self, title: str, words: list[str], expected: str, *, quick: bool = True) -> None:
        if quick:
            self.drop_from_cache()
        first = self.log(*words)
        runs = [self.log(*words) for _ in range(RUNS)] if quick else [first]
        if not all(re.search(expected, each.output) for each in runs):
            sys.exit(f"{title}: expected {expected}, got {runs[0].output}")
        wall = statistics.median(each.wall for each in runs)
        cpu = statistics.median(each.cpu for each in runs)
        cold = f"{first.wall:.3f}" if quick else ""
        peak = max(each.peak_mib for each in runs)
        print(f"| {title} | {wall:.3f} | {cpu:.3f} | {cold} | {peak:.0f} |", flush=True)

    def measure_queries(self, suffix: str) -> None:
        found = self.log("--json", "--until", self.hours_ago(12), "--limit", "1")
        wanted = json.loads(found.output.split("\n")[1])["id"]
        hour = ["--agent", "agent-07", "--since", self.hours_ago(13), "--until", self.hours_ago(12)]
        due = self.records // AGENTS // 24
        heading_and_rows = "|".join(str(due + more) for more in range(3))
        self.measure(f"The last 100{suffix}", ["--limit", "100"], "^101 lines")
        self.measure(f"One record by id{suffix}", ["show", wanted], wanted)
        self.measure(f"One agent's hour{suffix}", hour, f"^({heading_and_rows}) lines")
        after = [
            "--after",
            json.loads(self.log("--json", "--limit", "100").output.split("\n")[1])["cursor"],
        ]
        self.measure(f"After a cursor near the end{suffix}", after, "^100 lines")

    def describe_files(self) -> str:
        sizes = [path.stat().st_size for path in (self.home / "audit").iterdir()]
        return f"{len(sizes)} files of {sum(sizes) / 1e9:.2f} GB in all"

    def measure_all(self) -> None:
        before = self.describe_files()
        print("| Command | Wall, s | CPU, s | Wall when not cached, s | Peak memory, MiB |")
        print("| --- | --: | --: | --: | --: |")
        self.measure_queries("")
        everything = f"^{self.records} lines"
        self.measure("`log verify`", ["verify"], "intact", quick=False)
        self.measure("`log stats`", ["stats"], rf"\(total\) +{self.records} ", quick=False)
        for title, after in (("", []), (" --after start", ["--after", "start"])):
            self.measure(f"`log --json{title}`", ["--json", *after], everything, quick=False)
        self.measure("`log compress`", ["compress"], "Compressed", quick=False)
        self.measure_queries(", compressed")
        after = self.describe_files()
        prune = ["prune", "--before", self.hours_ago(1)]
        self.measure("`log prune`, 23 hours, compressed", prune, "Removed", quick=False)
        self.log("verify")
        print(f"\n{self.records} records: {before}; compressed, {after}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--records", type=int, default=10_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="bench-log-", dir=options.build) as folder:
        bench = Bench(options.build / "coatcheck", Path(folder) / "home", options.records)
        print(f"Writing {options.records} records", file=sys.stderr)
        run(options.build / "tests/bench/log_filler", bench.home, str(options.records))
        bench.measure_all()


if __name__ == "__main__":
    main()
