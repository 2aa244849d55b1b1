"""Parts of rawflow's job files."""

import json
from pathlib import Path

from harness.sets import DataSet

Job = dict[str, object]


def declared_csv(path: Path, data: DataSet, **options: object) -> Job:
    return {"dsv": {"path": path, "columns": data.columns, **options}}


def write_job(folder: Path, job: Job, name: str = "job") -> Path:
    path = folder / f"{name}.yaml"
    # JSON is YAML.
    path.write_text(json.dumps(job, indent=2, default=str, ensure_ascii=False), encoding="utf-8")
    return path
