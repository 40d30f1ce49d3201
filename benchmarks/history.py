"""`halo history` over 100,000 records, against the time to parse their JSON. The limit is 3.

    python benchmarks/history.py [--series 100] [--records 100000] [--rounds 3]

The records are copies of a real one, with made-up times: 2% of noise, and a step in every other
series. Each run is one file with a record for every series. Both sides are whole processes that
read the same files, and each is given its best round.
"""

import argparse
import datetime
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

LIMIT = 3
SAMPLE = Path(__file__).parent.parent / "tests" / "samples" / "format1" / "run.jsonl"
PARSE = """
import json, pathlib, sys
for path in pathlib.Path(sys.argv[1]).iterdir():
    with path.open(encoding="utf-8") as file:
        for line in file:
            json.loads(line)
"""


def fill(folder: Path, series: int, runs: int) -> None:
    samples = map(json.loads, SAMPLE.read_text().splitlines())
    record = next(record for record in samples if record["outcome"] == "pass")
    record["metrics"]["latency"]["value"] = "<value>"
    record |= {"case": "<case>", "time": "<time>", "run": "<time>"}
    model, chance = json.dumps(record) + "\n", random.Random(0)
    for run in range(runs):
        when = datetime.datetime(2020, 1, 1) + datetime.timedelta(hours=run)
        line = model.replace("<time>", when.isoformat())
        with (folder / f"{run}.jsonl").open("w") as file:
            for case in range(series):
                value = (13 if case % 2 and run >= runs // 2 else 10) * chance.gauss(1, 0.02)
                file.write(line.replace("<case>", f"toy.{case}").replace('"<value>"', str(value)))


def timed(*arguments: str) -> tuple[float, str]:
    """Processor time, which other programs on the machine disturb less than they do the clock."""
    start = sum(os.times()[2:4])
    done = subprocess.run([sys.executable, *arguments], check=True, capture_output=True, text=True)
    return sum(os.times()[2:4]) - start, done.stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name, default in (("series", 100), ("records", 100_000), ("rounds", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    chosen = parser.parse_args()
    runs, parsing, showing = chosen.records // chosen.series, [], []
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder), chosen.series, runs)
        for _ in range(chosen.rounds):
            parsing.append(timed("-c", PARSE, folder)[0])
            seconds, shown = timed("-m", "halo_core", "history", "--history", folder)
            showing.append(seconds)
    ratio = min(showing) / min(parsing)
    print(f"{chosen.series} series of {runs} runs")
    print(f"slowdowns: {chosen.series // 2} put in, {shown.count('  worse +')} reported")
    print(f"json.loads {min(parsing):.2f} s, halo history {min(showing):.2f} s: {ratio:.2f} times")
    return int(ratio > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
