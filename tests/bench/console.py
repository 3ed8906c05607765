"""Times the console's page on a day of made-up traffic. docs/console.md has the method."""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from browser import Browser

ROUNDS = 5
SMALL = 10_000

# It runs a statement, and gives the time when a frame has been drawn in which a condition holds.
TIMED = """const done = arguments[0], start = %s;
    const text = (selector) => document.querySelector(selector)?.textContent ?? "";
    const isLoaded = (id) => document.getElementById(id).ariaBusy === "false";
    const observer = new MutationObserver(check);
    function check() {
        if (!(%s)) return;
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => done(performance.now() - start)));
    }
    observer.observe(document, {subtree: true, childList: true, attributes: true});
    check();"""
WHOLE_VIEW = """isLoaded("sums") && isLoaded("list") && text("#usage") &&
    document.querySelector("#traffic-chart rect") && text("#records")"""


class Bench:
    def __init__(self, binary: Path, home: Path, browser: Browser) -> None:
        self.command, self.browser = [binary, "--home", home], browser
        self.times: dict[str, list[float]] = defaultdict(list)

    def output(self, *words: str) -> str:
        return subprocess.check_output([*self.command, *words], text=True)

    @contextlib.contextmanager
    def fresh_server(self) -> Iterator[str]:
        """Gives the console's link. The server is killed, since it may be checking the log."""
        options = ["--listen", "127.0.0.1:0", "--console", "127.0.0.1:0"]
        with subprocess.Popen(
            [*self.command, "serve", *options], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as server:
            try:
                assert server.stdout and server.stdout.readline()
                yield self.output("console", "url").strip()
            finally:
                self.browser.get("about:blank")
                server.kill()

    def measure(self, title: str, condition: str, statement: str = "") -> None:
        """With no statement, the time counts from when the browser was told to load the page."""
        start = f"performance.now(); {statement}" if statement else "0"
        self.times[title].append(
            self.browser.execute_async_script(TIMED % (start, condition)) / 1e3
        )

    def look_up(self, title: str, record: str, words: str) -> None:
        statement = f"""document.getElementById("look-up-id").value = "{record}";
            document.getElementById("look-up").requestSubmit()"""
        self.measure(title, f'text("#record-body").includes("{words}")', statement)
        self.browser.click("#record button")

    def choose(self, title: str, since: str) -> None:
        statement = f"""const period = document.getElementById("period"); period.value = "{since}";
            period.dispatchEvent(new Event("change", {{bubbles: true}}))"""
        self.measure(title, WHOLE_VIEW, statement)

    def check_total(self, since: str) -> None:
        """The period slides and nothing is added, so the page's count is at most a little more."""
        shown = int(self.browser.texts("#traffic-totals dd")[0].replace(",", ""))
        groups = json.loads(self.output("log", "stats", "--json", "--since", since))
        counted = sum(group["requests"] for group in groups)
        if not counted <= shown <= counted * 1.02:
            sys.exit(f"the page has {shown} requests since {since}, and log stats has {counted}")

    def run_round(self, *, has_day: bool) -> None:
        old = json.loads(self.output("log", "--json", "--until", "12h", "--limit", "1"))["id"]
        with self.fresh_server() as link:
            self.browser.get(link)
            self.measure("The first view: the last hour", WHOLE_VIEW)
            self.look_up("A record by its id, checked", old, "Signed")
            self.look_up("An id that the log lacks", old[:10] + "0" * 16, "No record has")
            self.measure("The page before", WHOLE_VIEW, 'document.getElementById("older").click()')
            self.check_total("1h")
            if has_day:
                self.choose("The last 24 hours, for the first time", "24h")
                self.choose("The last hour again", "1h")
                self.choose("The last 24 hours again", "24h")
                self.check_total("24h")


def measure(build: Path, folder: Path, records: int) -> dict[str, list[float]]:
    home = folder / f"home-{records}"
    print(f"Writing {records} records", file=sys.stderr)
    subprocess.run([build / "tests/bench/log_filler", home, str(records)], check=True)
    with Browser(folder / f"profile-{records}") as browser:
        browser.set_script_timeout(600)
        bench = Bench(build / "coatcheck", home, browser)
        for number in range(ROUNDS):
            bench.run_round(has_day=number == ROUNDS - 1)
    return bench.times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--records", type=int, default=10_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="bench-console-", dir=options.build) as folder:
        small, large = (
            measure(options.build, Path(folder).resolve(), n) for n in (SMALL, options.records)
        )
    print(f"| What | {options.records:,} records, s | Slowest, s | {SMALL:,} records, s | Ratio |")
    print("| --- | --: | --: | --: | --: |")
    for title, times in large.items():
        usual, base = statistics.median(times), statistics.median(small[title])
        print(f"| {title} | {usual:.2f} | {max(times):.2f} | {base:.2f} | {usual / base:.1f} |")


if __name__ == "__main__":
    main()
