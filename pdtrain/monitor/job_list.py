"""What `pdtrain jobs` says of each job in a folder."""

import os
import time
from pathlib import Path
from typing import Any

import msgspec

from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.core.errors import InputError, PdtrainError
from pdtrain.job.catalog import read_catalog
from pdtrain.job.directory import JobDir, jobs_in
from pdtrain.job.recipe import read_recipe
from pdtrain.job.spec import JobSpec, checkpoint_at, checkpoints_folder, read_spec
from pdtrain.monitor.build_report import build_report


class JobSummary(msgspec.Struct, frozen=True, kw_only=True):
    """One job's line."""

    name: str  # of its directory
    path: str
    state: str  # as in `stat`, or "damaged"
    age_s: float  # since it was made
    model: str | None = None
    examples: int | None = None
    eval: dict[str, Any] | None = None  # the last evaluation
    progressive: dict[str, Any] | None = None  # a stream's metrics
    bytes: int | None = None  # of its head, with the checkpoints that this builds on
    rows: int | None = None  # of the head's tables
    source: str | None = None  # the job that it came from, or else that checkpoint
    error: str | None = None


def list_jobs(folder: Path) -> list[JobSummary]:
    """Oldest first. A job that cannot be read has its line too."""
    if JobDir.at(folder).exists():
        return [_summary(JobDir.at(folder))]
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; name the one that holds your jobs")
    return sorted(map(_summary, jobs_in(folder)), key=lambda each: (-each.age_s, each.name))


def _summary(job: JobDir) -> JobSummary:
    name, path, age = job.path.name, str(job.path), 0.0
    try:
        age = round(max(0.0, time.time() - job.spec.stat().st_mtime), 3)
        spec, report = read_spec(job), build_report(job)
        size, rows = _size(job, spec)
        return JobSummary(
            name=name,
            path=path,
            state=report.state,
            age_s=age,
            model=read_recipe(job).model.kind,
            examples=report.examples,
            eval=report.eval,
            progressive=report.progressive,
            bytes=size,
            rows=rows,
            source=_source(spec),
            error=report.error,
        )
    except (PdtrainError, OSError) as error:
        return JobSummary(name=name, path=path, state="damaged", age_s=age, error=str(error))


def _size(job: JobDir, spec: JobSpec) -> tuple[int | None, int | None]:
    if (head := read_catalog(job).head) is None:
        return None, None
    try:
        chain = Checkpoint(checkpoint_at(checkpoints_folder(job, spec), head)).chain
    except PdtrainError:  # it has just been rotated away, or its storage is out of reach
        return None, None
    size = sum(file.bytes for each in chain for file in each.manifest.files)
    return size, sum(chain[0].manifest.tables.values())


def _source(spec: JobSpec) -> str | None:
    if spec.source is None:
        return None
    folder = os.path.dirname(spec.source.path)
    is_in_a_job = os.path.basename(folder) == JobDir.at(folder).checkpoints.name
    return spec.source.job_dir or (os.path.dirname(folder) if is_in_a_job else spec.source.path)
