"""The settings that `init` chooses, each with its reason."""

import itertools
import statistics

from pdtrain.check.init.columns import is_date
from pdtrain.check.init.draft import Draft, Keys
from pdtrain.data.formats.known_formats import FORMATS, is_tabular
from pdtrain.data.io.paths import as_list
from pdtrain.data.schema.guess_columns import RoleGuess
from pdtrain.data.schema.list_style import list_style
from pdtrain.data.schema.sample import Sample
from pdtrain.recipe.cluster import Cluster
from pdtrain.recipe.data import bucket_slot, cross_slot
from pdtrain.recipe.load import Tree
from pdtrain.recipe.schema import Recipe

_MIN_BINNED_ROWS, _MAX_BINNED_COLUMNS = 1000, 100
_MAX_CROSSES, _MIN_ROWS_PER_PAIR = 4, 25
_LARGE_VALUE = 10
_MIN_DECAY_STEPS = 800
_LITTLE_ROWS, _ONE_PASS_ROWS = 500_000, 5_000_000


def hold_out(rows: int) -> Keys:
    share = 0.1 if rows < 30_000 else 0.05 if rows < 1_000_000 else 0.01
    return (
        {"eval_fraction": (share, 'held out; or name files with eval = "..."')}
        if rows >= 50
        else {}
    )


def input_keys(sample: Sample, guesses: dict[str, RoleGuess], rows: int) -> Keys:
    dense, sparse, ignore = (
        [name for name, guess in guesses.items() if guess.role == role]
        for role in ("dense", "sparse", "ignore")
    )
    if FORMATS[sample.layout.format].has_values:
        largest = max(map(sample.largest_value, sparse), default=0)
        reason = f"values reach {largest:,.0f}, which would swamp the others"
        return {"value_transform": ("log", reason)} if largest > _LARGE_VALUE else {}
    keys: Keys = {"dense": (dense, "numbers")}
    if not is_tabular(sample.layout.format):
        return keys
    lists = {name: guess.separator for name, guess in guesses.items() if guess.separator}
    single = [name for name in guesses if name not in lists and name not in sample.layout.lists]
    binned = [
        name
        for name in dense
        if name in single and bucket_slot(name) not in guesses and len(sample.counts(name)) > 2
    ]
    if rows < _MIN_BINNED_ROWS or len(binned) > _MAX_BINNED_COLUMNS:
        binned = []
    crosses = _crosses(sample, [name for name in sparse if name in single], rows)
    styles = {name: list_style(sample.counts(name)) for name in sparse if name in lists}
    paddings = {
        name: {"padding": style.padding}
        for name, style in styles.items()
        if style and style.padding is not None
    }
    numeric = [name for name in sample.columns if name not in (*sparse, *ignore, *lists)]
    numbers = (text for name in numeric for text in sample.counts(name))
    is_mistaken = sample.layout.decimal == "," and "," in lists.values()
    if is_mistaken and not any("," in text for text in numbers):
        keys["decimal"] = ".", "the commas between digits part lists"
    optional: Keys = {
        "lists": (lists, "several values in a cell"),
        "spelling": (paddings, "it only fills lists up, and is dropped"),
        "buckets": (dict.fromkeys(binned, "auto"), "numbers also as bins, each with its weights"),
        "crosses": (crosses, "what happens on one day differs by these"),
        "ignore": (ignore, "left out"),
    }
    keys["sparse"] = sparse, "ids: each value gets its own weights"
    return keys | {key: each for key, each in optional.items() if each[0]}


def _crosses(sample: Sample, names: list[str], rows: int) -> list[list[str]]:
    """Pair a date with the columns that part each day's rows into groups large enough to learn."""
    sizes = {name: len(sample.counts(name)) for name in names}
    crosses = []
    for date in itertools.islice((name for name in names if is_date(sample, name)), 1):
        for name in sorted(names, key=lambda name: -sizes[name]):
            if sizes[date] * sizes[name] * _MIN_ROWS_PER_PAIR > rows or name in sample.partitions:
                continue
            cells = zip(sample.cells(date), sample.cells(name), strict=False)
            pairs = {(*day, *cell) for day, cell in cells}
            # A weekday adds nothing to its date.
            if len(pairs) > 1.5 * sizes[date] and cross_slot([date, name]) not in sample.columns:
                crosses.append([date, name])
    return crosses[:_MAX_CROSSES]


def model_and_train(
    sample: Sample, data: Keys, asked: Recipe, task: str, slots: list[str], rows: int
) -> Draft:
    """`asked` has what --set says, which the defaults for vectors must not contradict."""
    chosen = {key: value for key, (value, _) in data.items()}
    has_slots = bool(slots or chosen.get("buckets"))
    kind = "dnn" if not has_slots else "deepfm" if slots[1:] or chosen.get("dense") else "lr"
    model: Keys = {
        "kind": (kind, "lr, fm, dnn, wide_deep, deepfm, dcn_v2 or dlrm"),
        "task": (task, "binary, regression or multiclass"),
    }
    can_stop = bool(chosen.get("eval") or chosen.get("eval_fraction"))
    draft = {"model": model, "train": _train(task, rows, can_stop)}
    embeddings = asked.model.embeddings
    if not has_slots or asked.fleet_config or {*embeddings, *asked.tables} - {"features"}:
        return draft
    lists = chosen.get("lists", {})
    if is_tabular(sample.layout.format) and any(
        _mean_length(sample, name, lists.get(name)) > 3 for name in slots
    ):
        model["embeddings"] = {"features": {"pooling": "mean"}}, "long lists must not outweigh ids"
    has_own_vectors = embeddings or asked.tables or "lr" in (kind, asked.model.kind)
    if rows < _LITTLE_ROWS and not has_own_vectors:
        table = {"dim": 16, "embedx_threshold": 0}
        draft["tables"] = {"features": (table, "few ids, so each gets a vector at once")}
    return draft


def adapt_to_towers(draft: Draft, own: Tree) -> None:
    """`own` is what --set says of [data]. A guessed cross could join the two towers."""
    data = draft["data"]
    del draft["model"]["task"]
    if "crosses" not in own:
        data.pop("crosses", None)
    if "items" not in own:
        files = [path for key in ("train", "eval") if key in data for path in as_list(data[key][0])]
        data["items"] = files, "evaluation ranks the items in these files"


def _mean_length(sample: Sample, name: str, separator: str | None) -> float:
    if not separator and name not in sample.layout.lists:
        return 1
    lengths = [
        len(cell) + ("".join(cell).count(separator) if separator else 0)
        for cell in sample.cells(name)
    ]
    return statistics.fmean(lengths or [1])


def _train(task: str, rows: int, can_stop: bool) -> Keys:
    train: Keys = {"epochs": (1, "more passes overfit rare ids")}
    batch_size = 512 if rows >= 50_000 else 128 if rows > 5000 else 16
    if can_stop and rows < _ONE_PASS_ROWS:
        stopping: dict[str, object] = {"patience": 3 if rows < 50_000 else 1}
        # Accuracy, and the AUC of a few rows, are too noisy to tell which epoch is best.
        if task == "multiclass" or (task == "binary" and rows < 20_000):
            stopping["metric"] = "logloss"
        train["epochs"] = 30 if rows < _LITTLE_ROWS else 10, "at most"
        train["early_stopping"] = stopping, "ends with the epoch that did best on the eval data"
        steps = max(_MIN_DECAY_STEPS, 3 * rows // (batch_size * Cluster().trainers))
        schedule = {"decay": "cosine", "end_step": int(round(steps, -2))}
        train["schedule"] = schedule, "rates fall to a tenth, which steadies the last epochs"
    elif rows < _LITTLE_ROWS:
        train["epochs"] = 3, "little data needs a few passes"
    if rows < 50_000:
        train["batch_size"] = batch_size, "little data needs small batches"
    return train
