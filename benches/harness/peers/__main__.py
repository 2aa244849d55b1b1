"""A peer's process: `PEER` describes it; `PEER FORM LIMIT WORKLOAD SET FOLDER OUTPUT...` prints a form's seconds."""

import importlib
import json
import signal
import sys
import time
from pathlib import Path

from harness.sets import SETS, Inputs


def main(name: str, *arguments: str) -> None:
    peer = importlib.import_module(f"harness.peers.{name}")
    if not arguments:
        names = {workload: [form.__name__ for form in forms] for workload, forms in peer.FORMS.items()}
        setups = {form.__name__: setup.__name__ for form, setup in getattr(peer, "SETUPS", {}).items()}
        print(json.dumps({"version": peer.VERSION, "forms": names, "setups": setups}))
        return
    form, limit, workload, set_name, folder, *outputs = arguments
    # Nothing handles the signal, so it ends the process wherever the engine is.
    signal.setitimer(signal.ITIMER_REAL, float(limit))
    start = time.perf_counter()
    try:
        getattr(peer, form)(Inputs(SETS[set_name], Path(folder), workload), *map(Path, outputs))
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")
    print(time.perf_counter() - start)
    signal.setitimer(signal.ITIMER_REAL, 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
