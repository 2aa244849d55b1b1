"""Object stores on loopback. Each function yields its server's port, and then stops it."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from stores import ACCOUNT, SECRET

# S3 alone, since moto's own command tells services apart by a signature that requests to GCS lack.
MOTO = """
from moto.server import create_backend_app
create_backend_app("s3").run("127.0.0.1", 0, debug=False, load_dotenv=False)
"""


def serve(command: list[str], folder: Path, env: dict[str, str]) -> Iterator[int]:
    log = folder / "log"
    with (
        log.open("w") as out,
        subprocess.Popen(command, cwd=folder, env=os.environ | env, stdout=out, stderr=out) as server,
    ):
        try:
            deadline = time.monotonic() + 120
            while not (address := re.search(r"http://127\.0\.0\.1:([1-9]\d*)\s", log.read_text())):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.05)
            yield int(address[1])
        finally:
            server.kill()


def moto(folder: Path) -> Iterator[int]:
    return serve([sys.executable, "-u", "-c", MOTO], folder, {"TMPDIR": str(folder)})


def azurite(folder: Path) -> Iterator[int]:
    program = subprocess.check_output([Path(__file__).parent.parent / ".ci/azurite"], text=True).strip()
    flags = ["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
    command = [program, "--blobHost", "127.0.0.1", "--blobPort", "0", *flags]
    return serve(command, folder, {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{SECRET}"})
