"""`job.json`: what is settled when a job is made, and never changes."""

from typing import Any

import msgspec

from pdtrain.core.data_warning import DataWarning
from pdtrain.core.dense_layout import DenseLayout
from pdtrain.core.errors import PdtrainError
from pdtrain.data.input.tasks import TaskPlan
from pdtrain.data.io.stamp import FileStamp
from pdtrain.data.parse.scaling import Scaling
from pdtrain.data.profile.stored import Profile
from pdtrain.job.directory import JobDir
from pdtrain.storage import files

JOB_FORMAT_VERSION = 1


class Origin(msgspec.Struct, frozen=True):
    """The checkpoint that a job was started from."""

    path: str
    job: str  # the id of the job that wrote it
    job_dir: str | None = None  # where the user named that job, and not the checkpoint
    checksum: str | None = None  # of its manifest; 0.1.0 stored none
    # Only after `--from`, and not in jobs of 0.1.0:
    digest: str | None = None
    only_tables: bool = False
    eval: dict[str, Any] | None = None  # its metrics on the job's eval data
    eval_digest: str = ""  # of that data, as it was then


class JobSpec(msgspec.Struct, frozen=True, kw_only=True):
    """The facts about a job that are fixed when it is created."""

    format_version: int = JOB_FORMAT_VERSION
    id: str
    launched: dict[str, Any]  # the resolved recipe of the first launch
    asked: dict[str, Any] | None = None  # of a stream: that recipe before it was resolved
    files: tuple[FileStamp, ...]  # the training data; of a stream, its first entry
    plan: TaskPlan
    scaling: Scaling
    layout: DenseLayout
    checkpoints: str | None  # where they go, unless into the job directory
    source: Origin | None = None
    first_step: int = 0  # the model's step when the job began, from which its schedule counts
    profile: Profile | None = None
    warnings: tuple[DataWarning, ...] = ()  # of the launch that made the job


def read_spec(job: JobDir) -> JobSpec:
    try:
        tree = msgspec.json.decode(job.spec.read_bytes(), type=dict[str, Any])
        if tree.get("format_version") != JOB_FORMAT_VERSION:
            raise PdtrainError(
                f"{job.spec} has format version {tree.get('format_version')}, and this pdtrain "
                f"reads version {JOB_FORMAT_VERSION}; upgrade pdtrain"
            )
        return msgspec.convert(tree, JobSpec)
    except msgspec.DecodeError as error:
        raise PdtrainError(
            f"{job.spec} is damaged ({error}); `pdtrain checkpoint restore CHECKPOINT --job-dir "
            "NEW` makes a new job from one of its checkpoints"
        ) from None


def write_spec(job: JobDir, spec: JobSpec) -> None:
    files.write(job.spec, msgspec.json.format(msgspec.json.encode(spec), indent=1) + b"\n")


class _WithId(msgspec.Struct):
    id: str


def read_job_id(job: JobDir) -> str:
    return msgspec.json.decode(job.spec.read_bytes(), type=_WithId).id


def checkpoints_folder(job: JobDir, spec: JobSpec) -> str:
    return spec.checkpoints or str(job.checkpoints)


def checkpoint_at(folder: str, number: int) -> str:
    return files.join(folder, f"{number:06d}")
