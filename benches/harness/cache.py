"""Keeps what is slow to make."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path


def cached(path: Path, make: Callable[[Path], None]) -> None:
    """Has `make` write the file or folder, unless it exists. An interrupted run caches nothing."""
    if not path.exists():
        print(f"generating {path}", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch) / path.name
            make(draft)
            draft.rename(path)
