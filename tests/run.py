"""Runs cmocka programs and the end-to-end tests, and ends with `N passed, N failed`."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

UNIT_SECONDS = 300
CORES = len(os.sched_getaffinity(0))
# End-to-end tests spend much of their time waiting for one process or another.
E2E_WORKERS = min(2 * CORES, 16)


def run_unit(program: str) -> Counter[str]:
    result = subprocess.run(
        ["timeout", str(UNIT_SECONDS), program],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
        check=False,
    )
    passed = len(re.findall(r"^\[ +OK \]", result.stdout, re.MULTILINE))
    failed = len(re.findall(r"^\[ RUN +\]", result.stdout, re.MULTILINE)) - passed
    # A sanitizer can fail a program after its last test has passed.
    if result.returncode != 0 or passed == 0:
        failed = max(failed, 1)
    details = f"{result.stdout}FAILED  {program} (exit {result.returncode})\n" if failed else ""
    print(details or f"ok      {program} ({passed})\n", end="", flush=True)
    return Counter(passed=passed, failed=failed)


def run_e2e(binary: str, suite: str) -> Counter[str]:
    tally: Counter[str] = Counter()
    with tempfile.NamedTemporaryFile() as report:
        options = ["--quiet", f"--numprocesses={E2E_WORKERS}", f"--junitxml={report.name}"]
        status = subprocess.call(
            [sys.executable, "-m", "pytest", *options, Path(__file__).with_name(suite)],
            env={**os.environ, "COATCHECK_BINARY": binary},
        )
        for case in ElementTree.parse(report).iter("testcase") if report.peek() else []:
            marks = {child.tag for child in case}
            if marks & {"failure", "error"}:
                tally["failed"] += 1
            elif "skipped" not in marks:
                tally["passed"] += 1
    if status != 0:
        tally["failed"] = max(tally["failed"], 1)
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", help="cmocka programs")
    parser.add_argument("--e2e", metavar="BINARY", help="also run a suite against this binary")
    parser.add_argument("--suite", default="e2e", help="that suite's folder in tests/")
    parser.add_argument("--tally", type=Path, help="write the two counts to this file")
    arguments = parser.parse_args()

    with ThreadPoolExecutor(CORES) as pool:
        tally = sum(pool.map(run_unit, arguments.programs), Counter())
    if arguments.e2e:
        tally += run_e2e(arguments.e2e, arguments.suite)
    if arguments.tally:
        arguments.tally.write_text(f"{tally['passed']} {tally['failed']}\n")
    print(f"{tally['passed']} passed, {tally['failed']} failed")
    return 1 if tally["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
