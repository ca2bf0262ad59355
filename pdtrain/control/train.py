"""`pdtrain.train`: `pdtrain launch` in a process of its own, with its errors as exceptions.

The launcher forks, catches signals and sets the number of BLAS threads before numpy is imported.
None of that is safe in a notebook or a scheduler's worker, so none of it happens in the caller.
"""

import codecs
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from typing import IO, Any

from pdtrain.core.errors import InputError, PdtrainError, Problem, RecipeError, recipe_error
from pdtrain.core.train_result import JobFailed, JobStopped, TrainResult

# The caller's `sys.path` leads to this very pdtrain, and to what a torch module imports.
_START = (
    "import json, sys; request = json.load(sys.stdin); sys.path[:] = request['path']; "
    "from pdtrain.cli.for_python import run; run(request['arguments'], request['parent'])"
)
_POLL_SECONDS = 0.1
_LAST_SECONDS = 10.0  # for a launch to end its nodes, before it is killed
_TAIL_CHARACTERS = 2000


def run_launch(arguments: list[str], overrides: Mapping[str, object], quiet: bool) -> TrainResult:
    """Launch with these arguments, wait for the job's end, and return its result or raise."""
    settings = [f"--set={key}={_as_toml(key, value)}" for key, value in overrides.items()]
    request = {
        "arguments": ["launch", "--json", *settings, *arguments],
        "path": list(map(os.fspath, sys.path)),
        "parent": os.getpid(),
    }
    # Files, since a pipe can fill up, or stay open in a process that another thread has forked.
    with (
        tempfile.TemporaryFile() as stdin,
        tempfile.TemporaryFile() as stdout,
        tempfile.TemporaryFile() as stderr,
    ):
        stdin.write(json.dumps(request).encode())
        stdin.seek(0)
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            env=os.environ | {"PYTHONIOENCODING": "utf-8"},
            start_new_session=True,  # what a Ctrl-C means is for the caller to say
        )
        messages = _Messages(stderr, quiet)
        try:
            messages.relay_until_exit(process)
        except BaseException:
            _stop(process, messages)
            raise
        stdout.seek(0)
        return _outcome(stdout.read(), process.returncode, messages.tail)


class _Messages:
    """Copies what the launch says to `sys.stderr`, where a notebook or a task's log shows it."""

    def __init__(self, file: IO[bytes], quiet: bool) -> None:
        self._file, self._quiet, self._offset = file, quiet, 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.tail = ""

    def relay_until_exit(self, process: subprocess.Popen[bytes]) -> None:
        while process.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_POLL_SECONDS)
            while raw := os.pread(self._file.fileno(), 1 << 16, self._offset):
                self._offset += len(raw)
                text = self._decoder.decode(raw)
                self.tail = (self.tail + text)[-_TAIL_CHARACTERS:]
                if not self._quiet:
                    with contextlib.suppress(OSError, ValueError):  # no reason to stop a job
                        print(text, end="", file=sys.stderr, flush=True)


def _stop(process: subprocess.Popen[bytes], messages: _Messages) -> None:
    """Stop after a checkpoint, or at once if the caller is interrupted again."""
    try:
        process.send_signal(signal.SIGTERM)
        messages.relay_until_exit(process)
    except BaseException:
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_LAST_SECONDS)
        raise
    finally:
        process.kill()
        process.wait()


def _outcome(printed: bytes, status: int, tail: str) -> TrainResult:
    try:
        found: Any = json.loads(printed)
    except ValueError:
        how = f"was killed by signal {-status}" if status < 0 else "ended without a result"
        raise PdtrainError(f"pdtrain launch {how}. Its last words:\n{tail}") from None
    if "state" not in found:
        if found["problems"]:
            raise RecipeError([Problem(**each) for each in found["problems"]])
        raise (InputError if found["is_input"] else PdtrainError)(found["message"])
    result: TrainResult = found
    if result["state"] != "finished":
        raise (JobFailed if result["state"] == "failed" else JobStopped)(result)
    return result


def _as_toml(key: str, value: object) -> str:
    if hasattr(value, "tolist"):  # numpy's numbers and arrays, and pandas' columns
        value = value.tolist()
    match value:
        case os.PathLike():
            return _as_toml(key, os.fspath(value))
        case bool() | str():
            return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
        case int() | float():
            return repr(value)
        case list() | tuple():
            return f"[{', '.join(_as_toml(key, each) for each in value)}]"
        case Mapping():
            pairs = (f"{_as_toml(key, str(k))} = {_as_toml(key, v)}" for k, v in value.items())
            return f"{{{', '.join(pairs)}}}"
    raise recipe_error(
        key, f"expected a text, a path, a number, a boolean, a list or a dict, got {value!r:.80}"
    )
