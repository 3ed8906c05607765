"""Measures coatcheck beside HAProxy, Squid and mitmproxy, in a namespace with only loopback."""

import argparse
import operator
import resource
import statistics
import tempfile
from pathlib import Path

import report
from contenders import Coatcheck, HAProxy, Mitmproxy, Squid
from measures import MEASURES, fetch_small
from rig import HOST, Rig
from scale import STUDIES
from support import isolation


def read_arguments():
    keys = [measure.key for measure in MEASURES] + list(STUDIES)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=keys, default=keys)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--quick", action="store_true", help="leave out Squid and mitmproxy")
    parser.add_argument("--chart", type=Path, help="write an SVG file")
    parser.add_argument("--against", type=Path, help="compare with this build, and no other proxy")
    return parser.parse_args()


def interleave(measure, proxies, rounds):
    samples = {proxy.name: [] for proxy in proxies}
    for number in range(rounds):
        for proxy in reversed(proxies) if number % 2 else proxies:
            samples[proxy.name].append(measure.sample(proxy))
    return samples


def compare(rig, arguments):
    kinds = [Coatcheck, HAProxy] + ([] if arguments.quick else [Squid, Mitmproxy])
    proxies = [kind(rig) for kind in kinds]
    for proxy in proxies:
        proxy.restart()
        fetch_small(proxy, 100)

    results = []
    print(report.head("Measure", *(kind.name for kind in kinds), "To HAProxy", "Target"))
    for measure in MEASURES:
        if measure.key in arguments.only:
            results.append((measure, interleave(measure, proxies, arguments.rounds)))
            print(report.measure_row(*results[-1]), flush=True)
    if arguments.chart:
        arguments.chart.write_text(report.chart(results))

    print(f"\n{report.head('Measure', 'coatcheck', 'Target')}")
    for key, study in STUDIES.items():
        for cells in study(proxies[0], arguments.rounds) if key in arguments.only else []:
            print(report.row(*cells), flush=True)


def compare_builds(rig, arguments):
    """The other build only serves, so it must read this one's store."""
    this, other = Coatcheck(rig), Coatcheck(rig)
    other.name, other.command[0] = "other", arguments.against.resolve()
    for proxy in (this, other):
        proxy.restart()
        fetch_small(proxy, 100)
    print(report.head("Measure", "This build", "The other", "Ratio", "Its quartiles"))
    for measure in MEASURES:
        if measure.key in arguments.only:
            own, others = interleave(measure, [this, other], arguments.rounds).values()
            low, middle, high = statistics.quantiles(map(operator.truediv, own, others))
            medians = (f"{statistics.median(samples):.1f}" for samples in (own, others))
            print(report.row(measure.title, *medians, f"{middle:.3f}", f"{low:.2f} to {high:.2f}"))


def main():
    arguments = read_arguments()
    isolation.enter()
    Path(isolation.backing.name, "hosts").write_text(f"127.0.0.1 localhost {HOST}\n")
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with tempfile.TemporaryDirectory(prefix="coatcheck-bench-") as name:
        Path(name).chmod(0o755)
        with Rig(Path(name)) as rig:
            (compare_builds if arguments.against else compare)(rig, arguments)


main()
