"""The errors that a user sees as a message and an exit status, never as a traceback."""

import difflib
import importlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import ModuleType


class PdtrainError(Exception):
    """A job or a verification failed. The message says what went wrong and what to do."""

    exit_status = 1


class InputError(PdtrainError):
    """The user's command, recipe or data is wrong."""

    exit_status = 2


class TransientError(PdtrainError):
    """An error that another try may cure. It costs a node a restart, and does not fail the job."""


class UnreadableInput(InputError, TransientError):
    """The system could not read a data file."""

    def __init__(self, path: object, error: OSError) -> None:
        super().__init__(f"cannot read {path}: {error.strerror or error}")


@dataclass(frozen=True, slots=True)
class Problem:
    """One mistake in a recipe."""

    where: str  # a dotted recipe key, or file:line
    text: str  # what is wrong, then the fix

    def __str__(self) -> str:
        return f"{self.where}: {self.text}"


class RecipeError(InputError):
    """Every mistake that was found in a recipe."""

    def __init__(self, problems: Sequence[Problem]) -> None:
        super().__init__("\n".join(map(str, problems)))
        self.problems = list(problems)

    def __reduce__(self) -> tuple[type["RecipeError"], tuple[list[Problem]]]:
        """A process pool copies an exception to its caller by this."""
        return RecipeError, (self.problems,)


def recipe_error(where: str, text: str) -> RecipeError:
    return RecipeError([Problem(where, text)])


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return ` (did you mean "x"?)`, or nothing where no choice is close."""
    by_folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f' (did you mean "{by_folded[close[0]]}"?)' if close else ""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a module of an optional extra, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs the optional extra '{extra}' ({error.name} is not installed). "
            f"In pdtrain's source folder, run: pip install '.[{extra}]'"
        ) from None


class Diverged(PdtrainError):
    """A value of the model is not finite."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what}, so the model has diverged. No checkpoint holds such a value. Try a lower "
            "train.optimizer.lr or tables.<name>.optimizer.lr, set train.clip_norm, or look for "
            "huge dense inputs (data.dense_transform). Then run `pdtrain launch` again. If the "
            "job has checkpoints of its own, launch in a new --job-dir, or go back to one from "
            "before the loss rose: `pdtrain checkpoint restore CHECKPOINT --set KEY=VALUE`"
        )


def too_many_bad_rows(example: str, limit: int, share: float) -> str:
    allowed = f"data.max_bad_rows = {limit} allows"
    if share:
        allowed = f"the {limit:,} that data.max_bad_share = {share} and data.max_bad_rows allow"
    return (
        f"{example}\nThere are more bad rows than {allowed}; "
        "fix the file, or raise that limit, and run `pdtrain launch` again. A job that had saved "
        "before it failed takes a corrected training file only in a new --job-dir, with --from to "
        "keep the model"
    )


def too_many_in_stream(example: str, bad: int, rows: int, *, has_files: bool) -> str:
    skip = "leave the rest of a file out: `pdtrain checkpoint restore JOB --set data.skip=FILE`"
    other = skip if has_files else "mend what writes these messages"
    return (
        f"{example}\n{bad:,} of the stream's last {rows:,} rows are bad, which is more than "
        "data.max_bad_share and data.max_bad_rows allow; bad_rows.txt lists them. `pdtrain "
        f"launch` goes on after them. Raise data.max_bad_share, or {other}"
    )
