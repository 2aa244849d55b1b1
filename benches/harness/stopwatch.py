"""Runs a command, then prints its seconds, peak RSS and peak heap: `stopwatch.py time|sample COMMAND...`.

This is a process of its own, with few imports, because Linux counts the RSS of the process that started a command
towards that command's peak, and the harness holds gigabytes.
"""

import os
import sys
import time
from pathlib import Path

SAMPLE_SECONDS = 0.001
MAXRSS_UNIT = 1 if sys.platform == "darwin" else 1024


def _heap_bytes(pid: int) -> int:
    """Resident anonymous memory, which leaves out mapped files; 0 where it cannot be read."""
    try:
        return int(Path(f"/proc/{pid}/status").read_bytes().split(b"RssAnon:")[1].split()[0]) * 1024
    except (OSError, IndexError):
        return 0


def main(mode: str, *command: str) -> int:
    heap = 0
    start = time.perf_counter()
    pid = os.posix_spawn(command[0], command, os.environ)
    while True:
        ended, status, usage = os.wait4(pid, os.WNOHANG if mode == "sample" else 0)
        if ended:
            break
        heap = max(heap, _heap_bytes(pid))
        time.sleep(SAMPLE_SECONDS)
    print(time.perf_counter() - start, usage.ru_maxrss * MAXRSS_UNIT, heap)
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
