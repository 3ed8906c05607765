"""Runs fuzz targets, each on its seeds and on what earlier runs kept, and reports on each."""

import argparse
import hashlib
import os
import re
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import seeds

OPTIONS = ["-timeout=60", "-max_len=8192", "-print_final_stats=1", "-print_funcs=0"]


def sow(name: str, corpus: Path, dictionary: Path) -> None:
    corpus.mkdir(parents=True, exist_ok=True)
    family = seeds.FAMILIES[name]
    for seed in family.seeds():
        (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    escaped = ("".join(f"\\x{byte:02x}" for byte in word) for word in family.words)
    dictionary.write_text("".join(f'"{word}"\n' for word in escaped))


def wait(process: subprocess.Popen[bytes]) -> resource.struct_rusage:
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return usage


def fuzz(build: Path, name: str, seconds: int, seed: int) -> bool:
    corpus, log = build / "corpus" / name, build / f"{name}.log"
    with tempfile.TemporaryDirectory() as scratch, log.open("w") as output:
        dictionary = Path(scratch, "words")
        sow(name, corpus, dictionary)
        command = [build / "tests/fuzz" / f"fuzz_{name}", corpus, *OPTIONS, f"-dict={dictionary}"]
        command += [f"-max_total_time={seconds}", f"-artifact_prefix={build}/{name}-"]
        command += [f"-seed={seed}"]
        environment = {**os.environ, "TMPDIR": scratch, "UBSAN_OPTIONS": "print_stacktrace=1"}
        began = time.monotonic()
        process = subprocess.Popen(command, stderr=output, env=environment)
        usage = wait(process)
    text = log.read_text(errors="replace")
    runs = re.search(r"number_of_executed_units: (\d+)", text)
    edges = re.findall(r" cov: (\d+)", text)
    passed = process.returncode == 0 and bool(runs and edges)
    details = "" if passed else re.sub(r'(?m)^(#\d+\t|").*\n', "", text)[-6000:]
    times = f"{time.monotonic() - began:5.0f} s,{usage.ru_utime + usage.ru_stime:5.0f} s of CPU"
    counts = f"{int(runs[1]) if runs else 0:11,} inputs, {edges[-1] if edges else 0:>5} edges"
    print(f"{details}{'ok' if passed else 'FAILED':8}{name:10}{times}, {counts}", flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, required=True, help="for each target")
    parser.add_argument("--seed", type=int, default=0, help="of the mutations; 0 draws one")
    parser.add_argument("build", type=Path, help="where they are, and where findings go")
    parser.add_argument("names", nargs="+", choices=seeds.FAMILIES)
    arguments = parser.parse_args()
    if arguments.seconds < 1:
        parser.error("--seconds must be at least 1")

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        run = partial(fuzz, arguments.build, seconds=arguments.seconds, seed=arguments.seed)
        results = list(pool.map(run, arguments.names))
    passed, failed = results.count(True), results.count(False)
    (arguments.build / "tally").write_text(f"{passed} {failed}\n")
    print(f"{passed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
