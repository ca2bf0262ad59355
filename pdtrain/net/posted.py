"""What the master posts in the job directory, for those who do not talk to it."""

import msgspec

from pdtrain.core.errors import PdtrainError
from pdtrain.storage.job_dir import JobDir
from pdtrain.telemetry.status import Result, Status


def read_status(job: JobDir) -> Status | None:
    try:
        return msgspec.json.decode(job.status.read_bytes(), type=Status)
    except (OSError, msgspec.DecodeError):  # it is not synced, so a power cut can leave it torn
        return None


def read_result(job: JobDir) -> Result | None:
    try:
        return msgspec.json.decode(job.result.read_bytes(), type=Result)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise PdtrainError(f"{job.result} is damaged: {error}") from None
