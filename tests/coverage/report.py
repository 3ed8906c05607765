"""Sums gcovr's summary by folder, and fails if a folder that has a floor is below it."""

import json
import sys
from collections import Counter
from pathlib import Path

FLOORS = {"tokenizer": 90, "proxy/policy": 90, "proxy/exchange": 90}


def main(summary: Path) -> int:
    lines: Counter[str] = Counter()
    covered: Counter[str] = Counter()
    for entry in json.loads(summary.read_text())["files"]:
        parts = Path(entry["filename"]).parts
        for folder in ("/".join(parts[:2]) if parts[0] == "proxy" else parts[0], "all"):
            lines[folder] += entry["line_total"]
            covered[folder] += entry["line_covered"]

    shares = {folder: 100 * covered[folder] / count for folder, count in lines.items()}
    print("| Folder | Lines | Covered |\n| --- | --- | --- |")
    for folder in [*sorted(shares.keys() - {"all"}), "all"]:
        print(f"| {folder} | {lines[folder]:,} | {shares[folder]:.1f}% |")
    print(f"\nLine by line: {summary.with_name('lines.html')}")
    short = [folder for folder, floor in FLOORS.items() if shares.get(folder, 0) < floor]
    for folder in short:
        print(f"{folder} is below {FLOORS[folder]}%", file=sys.stderr)
    return bool(short)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
