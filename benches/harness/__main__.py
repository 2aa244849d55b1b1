"""Times rawflow and its peers side by side, and prints a Markdown table. Exits with 1 if rawflow fails or is wrong."""

import argparse
import math
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.contenders import RAWFLOW, Contender, Peer, Rawflow
from harness.generate import prepare
from harness.measure import measure
from harness.peers import PEERS
from harness.sets import SETS
from harness.table import render
from harness.workloads import WORKLOADS


def main() -> int:
    options = _parse_arguments()
    chosen = [workload for workload in WORKLOADS if workload.name in options.workloads]
    cases = [(workload, name) for workload in chosen for name in workload.sets if name in options.sets]
    if not cases:
        sys.exit("error: none of those workloads runs on those sets")
    cache = options.data.resolve()
    cache.mkdir(parents=True, exist_ok=True)
    inputs = {name: prepare(SETS[name], cache, options.scale) for _, name in cases}
    if options.generate_only:
        return 0

    contenders = [_contender(name) for name in options.contenders]
    rows = []
    with tempfile.TemporaryDirectory(dir=cache, prefix="run-") as scratch:
        for workload, name in cases:
            print(f"{workload.name} on {name}", file=sys.stderr)
            row = measure(workload, inputs[name], contenders, options.runs, Path(scratch) / "out")
            if row.results:
                rows.append(row)
    print(render(rows, contenders, options.scale, options.runs))
    return int(any(row.results[RAWFLOW].problem for row in rows if RAWFLOW in row.results))


def _contender(name: str) -> Contender:
    if name != RAWFLOW:
        return Peer(name)
    wanted = os.environ.get("RAWFLOW", "rawflow")
    binary = shutil.which(wanted)
    if binary is None:
        sys.exit(f"error: {wanted} is not an executable\n  help: set RAWFLOW to a rawflow binary")
    return Rawflow(binary)


def _parse_arguments() -> argparse.Namespace:
    shared_memory = Path("/dev/shm")
    data = (shared_memory if shared_memory.is_dir() else Path(tempfile.gettempdir())) / "rawflow-bench"
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument("--data", type=Path, default=data, metavar="DIR", help="for inputs and outputs (%(default)s)")
    parser.add_argument("--scale", type=_positive(float), default=1.0, help="1, the default, is 600 to 800 MB a CSV")
    parser.add_argument("--runs", type=_positive(int), default=5, help="timed runs, after one warm-up (%(default)s)")
    subsets = {"workloads": [w.name for w in WORKLOADS], "sets": list(SETS), "contenders": [RAWFLOW, *PEERS]}
    for option, names in subsets.items():
        parser.add_argument(
            f"--{option}", type=_subset(names), default=names, metavar="A,B", help=f"some of: {', '.join(names)}"
        )
    parser.add_argument("--generate-only", action="store_true", help="make the data and stop")
    return parser.parse_args()


def _positive(parse: Callable[[str], float]) -> Callable[[str], float]:
    def positive(text: str) -> float:
        if not 0 < (number := parse(text)) < math.inf:
            raise ValueError(text)
        return number

    return positive


def _subset(names: Sequence[str]) -> Callable[[str], list[str]]:
    def subset(text: str) -> list[str]:
        chosen = text.split(",")
        if unknown := [name for name in chosen if name not in names]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(names)}")
        return [name for name in names if name in chosen]

    return subset


if __name__ == "__main__":
    sys.exit(main())
