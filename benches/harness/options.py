"""What the two command lines share."""

import argparse
import math
import os
import shutil
import sys
from collections.abc import Callable, Sequence


def rawflow_binary() -> str:
    wanted = os.environ.get("RAWFLOW", "rawflow")
    binary = shutil.which(wanted)
    if binary is None:
        sys.exit(f"error: {wanted} is not an executable\n  help: set RAWFLOW to a rawflow binary")
    return binary


def positive(parse: Callable[[str], float]) -> Callable[[str], float]:
    def positive(text: str) -> float:
        if not 0 < (number := parse(text)) < math.inf:
            raise ValueError(text)
        return number

    return positive


def add_subset(parser: argparse.ArgumentParser, option: str, names: Sequence[str]) -> None:
    """Adds an option that chooses some of `names`, by default all."""

    def subset(text: str) -> list[str]:
        chosen = text.split(",")
        if unknown := [name for name in chosen if name not in names]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(names)}")
        return [name for name in names if name in chosen]

    parser.add_argument(f"--{option}", type=subset, default=names, metavar="A,B", help=f"some of: {', '.join(names)}")
