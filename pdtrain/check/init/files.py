"""Which of the files that `init` is given are for training, for evaluation, or for neither."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from pdtrain.core.errors import InputError
from pdtrain.data.formats.column_names import ColumnIndex, fold_name, list_names, numbered_columns
from pdtrain.data.formats.known_formats import is_tabular
from pdtrain.data.io.paths import expand_paths
from pdtrain.data.schema.resolve import sample_training_data
from pdtrain.data.schema.sample import Sample
from pdtrain.recipe.data import Data
from pdtrain.storage.files import is_url

_VALIDATION_WORDS = {"eval", "valid", "validation", "val", "dev"}
_MAX_COMPARED = 20


@dataclass
class ChosenFiles:
    """The paths that a recipe should name, and a notice for each that it leaves out."""

    train: list[str]
    eval: list[str]
    notices: list[str] = field(default_factory=list)
    beside: list[str] = field(default_factory=list)  # of `train`: found in a folder, and unnamed


def choose_files(files: Sequence[str]) -> ChosenFiles:
    """Go by their names. A folder or glob stays as it is given, unless it holds both kinds."""
    paths, found = [], set[str]()
    for file in files:
        path = file if is_url(file) else os.path.abspath(file)
        if not path.isprintable():
            raise InputError(f"a recipe cannot name {path!r}; rename it")
        entries = [path] if _is_for_evaluation(path) else _entries(path)
        is_mixed = len(set(map(_is_for_evaluation, entries))) == 2
        paths += entries if is_mixed else [path]
        found.update(entries * is_mixed)
    train = [path for path in paths if not _is_for_evaluation(path)] or paths
    beside = [path for path in train if path in found and "train" not in _words(path)]
    return ChosenFiles(train, [path for path in paths if path not in train], beside=beside)


def drop_unlike(chosen: ChosenFiles, data: Data) -> None:
    """Leave out what lies beside a folder's training data, such as a sample submission."""
    if not 0 < len(chosen.beside) <= _MAX_COMPARED or len(chosen.train) == 1:
        return
    named = [path for path in chosen.train if path not in chosen.beside] or chosen.eval
    wanted = _columns(named[0], data)
    unlike = [path for path in chosen.beside if not wanted <= _columns(path, data)]
    if len(unlike) < len(chosen.train):
        chosen.train = [path for path in chosen.train if path not in unlike]
        reason = f"it lacks columns of {os.path.basename(named[0])}"
        chosen.notices += [f"leaving out {path}: {reason}" for path in unlike]


def choose_eval(chosen: ChosenFiles, data: Data, training: Sample, label: str | None) -> None:
    """Keep the eval files that have labels. Beside a validation set, a test set stays unseen."""
    for path in [x for x in chosen.eval if label and _lacks_labels(x, data, training, label)]:
        chosen.eval.remove(path)
        chosen.notices.append(
            f'leaving out {path}: it has no "{label}" to evaluate with. `pdtrain predict` scores it'
        )
    validation = [path for path in chosen.eval if _VALIDATION_WORDS & _words(path)]
    if validation and (tests := [path for path in chosen.eval if path not in validation]):
        chosen.eval = validation
        chosen.notices.append(
            f"leaving out {list_names(tests, 5)}, so that early stopping does not see it. "
            "`pdtrain eval` scores it"
        )


def _entries(path: str) -> list[str]:
    """Return the files that a glob selects, or a folder's own files and folders that have data."""
    inside = f"{path.rstrip('/')}/"
    entries = (
        inside + file.removeprefix(inside).partition("/")[0] if file.startswith(inside) else file
        for file in expand_paths(path)
    )
    return list(dict.fromkeys(entries))


def _words(path: str) -> set[str]:
    name = os.path.basename(path.rstrip("/")).lower()
    if "=" in name and not name.startswith("split="):  # a partition, such as group=test
        return set()
    return {word.removesuffix("ing") for word in re.findall("[a-z]+", name)}


def _is_for_evaluation(path: str) -> bool:
    words = _words(path)
    return "train" not in words and not words.isdisjoint({"test", *_VALIDATION_WORDS})


def _sample(path: str, data: Data) -> Sample | None:
    try:
        return sample_training_data(replace(data, train=path, eval=[]))[1]
    except InputError:
        return None


def _columns(path: str, data: Data) -> set[str]:
    """Return a table's columns, or the name of a format that has no fixed ones."""
    if (sample := _sample(path, data)) is None:
        return set()
    layout = sample.layout
    return set(map(fold_name, layout.own_columns)) if is_tabular(layout.format) else {layout.format}


def _lacks_labels(path: str, data: Data, training: Sample, label: str) -> bool:
    """What cannot be read at all is kept, for the check to say what is wrong with it."""
    if not is_tabular(training.layout.format) or (sample := _sample(path, data)) is None:
        return False
    if len(sample.columns) == len(training.columns) - 1 and has_unnamed_columns(training):
        return True
    return not (ColumnIndex(sample.columns).find(label) and sample.counts(label))


def has_unnamed_columns(sample: Sample) -> bool:
    return sample.layout.own_columns == numbered_columns(len(sample.layout.own_columns))
