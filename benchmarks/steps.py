"""Where beamload's CPU time goes, with declared types.

uv run --group benchmarks benchmarks/steps.py
"""

import statistics
import tempfile
import threading
import time
from collections import Counter
from pkgutil import resolve_name

from contenders import run_beam
from data import FOLDER, SCHEMA, Data
from measure import warm

from beamload.transforms import ReadFiles, StageParquet

# None of these calls another.
STEPS = {
    "Fetching the bytes, twice": ["stores.local:LocalStore.read"],
    "Finding line ends, twice": ["formats.text:line_offsets"],
    "The scan's pattern match": ["formats.blocks:Block.matches"],
    "Parsing": ["formats.csv.format:parse", "formats.json.parsers:Parser.parse"],
    "Converting values": ["formats.csv.format:cast_columns", "formats.json.format:cast_columns"],
    "Writing Parquet": ["staging.stager:Stager.add"],
}
REST = "The rest"
SPENT, LOCK = Counter(), threading.Lock()


def timed(step, function):
    def call(*arguments):
        started = time.thread_time()
        result = function(*arguments)
        with LOCK:
            SPENT[step] += time.thread_time() - started
        return result

    return call


def profile(source):
    SPENT.clear()
    warm(source)
    started = time.process_time()
    with tempfile.TemporaryDirectory(dir=source.parent) as output:
        run_beam(lambda p: p | ReadFiles(source, schema=SCHEMA) | StageParquet(output))
        total = time.process_time() - started
    SPENT[REST] = total - SPENT.total()
    return {step: seconds / total for step, seconds in SPENT.items()}


def main():
    for step, names in STEPS.items():
        for name in names:
            module, _, path = name.partition(":")
            owner, _, attribute = path.rpartition(".")
            owner = resolve_name(f"beamload.transforms.{module}:{owner}")
            setattr(owner, attribute, timed(step, getattr(owner, attribute)))
    data = Data(FOLDER, 1)
    csv, json = ([profile(source) for _ in range(3)] for source in (data.csv, data.json_lines))
    print("| Share of CPU time after import | CSV | JSON Lines |\n|---|--:|--:|")
    for step in [*STEPS, REST]:
        medians = (statistics.median(run[step] for run in runs) for runs in (csv, json))
        print(f"| {step} | {' | '.join(f'{median:.0%}' for median in medians)} |")


if __name__ == "__main__":
    main()
