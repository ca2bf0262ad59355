"""`pdtrain check`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pdtrain.cli.options import Json, Overrides, RecipeArgument
from pdtrain.cli.views.output import (
    announce_compilation,
    out,
    plain,
    say,
    say_warning,
    show,
    show_json,
    size,
    table,
)
from pdtrain.core.data_warning import WarningLog
from pdtrain.core.errors import InputError, Problem, RecipeError

if TYPE_CHECKING:
    from pdtrain.check.memory import MemoryEstimate
    from pdtrain.recipe.model import Embedding
    from pdtrain.recipe.schema import Recipe


def check(recipe: RecipeArgument, overrides: Overrides = None, as_json: Json = False) -> None:
    """Check a recipe against its data, and show all that it leaves to defaults."""
    from pdtrain.recipe.load import load_recipe, to_tree

    log = WarningLog(say_warning)
    try:
        asked = load_recipe(recipe, overrides or ())
        announce_compilation()
        from pdtrain.check.data import inspect_training_data
        from pdtrain.check.memory import SizeSample
        from pdtrain.check.pretrained import open_pretrained
        from pdtrain.check.recipe import check_recipe
        from pdtrain.data.input.readers import open_data, with_reader
        from pdtrain.data.io.listing import one_listing
        from pdtrain.launch.launcher import launcher_for
        from pdtrain.prepare.new_job import default_job

        with log, one_listing():
            checked = check_recipe(asked)
            resolved = with_reader(checked.recipe)
            launcher_for(default_job(asked), resolved).check(dry_run=True)
            pretrained, train = open_pretrained(resolved), open_data(resolved, say)[0]
            sample = SizeSample(
                resolved, train, {each.table: len(each.keys) for each in pretrained}
            )
            sample.check_bad_rows()
            sample.check_fit()
            inspect_training_data(resolved, train)
            for vectors in pretrained:
                vectors.warn_if_unused(train.ordered_sample)
    except InputError as error:
        if as_json:
            problems = (
                error.problems
                if isinstance(error, RecipeError)
                else [Problem(str(recipe), str(error))]
            )
            show_json({"problems": problems, "warnings": log.warnings})
        raise
    estimate = sample.estimate()
    for notice in checked.notices:
        say(notice, "yellow")
    if as_json:
        tree = to_tree(resolved)
        sections = {"data": tree["data"], "embeddings": tree["model"]["embeddings"]}
        extras = {"estimate": estimate, "notices": checked.notices, "problems": []}
        show_json(sections | {"tables": tree["tables"], "warnings": log.warnings} | extras)
    else:
        _show(resolved, estimate)
        _show_verdict(len(log.warnings))


def _show(recipe: "Recipe", estimate: "MemoryEstimate") -> None:
    data, count = recipe.data, len(recipe.data.train)
    rows = f"{estimate.rows:,} rows of {data.format} in {count} file{'s' * (count != 1)}"
    if data.follow:
        rows = f"a stream of {data.format}, whose first entry has about {estimate.rows:,} rows"
    elif data.reader == "direct":
        rows = f"about {rows}, read directly"
    show(f"{rows}\n")
    columns = table("role", "columns", title="Columns")
    if recipe.model.item:
        columns.add_row("item tower", plain(", ".join(recipe.model.item)))
    elif not recipe.model.labels:
        columns.add_row("label", plain(data.first_label))
    for name, label in recipe.model.labels.items():
        given = f", given {label.given}" if label.given else ""
        columns.add_row("label", plain(f"{name} ({label.task}, weight {label.weight:g}{given})"))
    columns.add_row("dense", plain(", ".join(data.dense or ()) or "none"))
    columns.add_row("sparse", plain(", ".join(data.slots) or "none"))
    embeddings = table("embedding", "table", "dim", "output", "slots", title="Embeddings")
    for name, each in recipe.model.embeddings.items():
        cells = (name, each.table, each.dim, each.output, _some(each.slots) + _pooling(each))
        embeddings.add_row(*map(plain, cells))
    tables = table("table", "accessor", "dim", "optimizer", "keys", title="Tables")
    for name, spec in recipe.tables.items():
        parts = ["embed_w"] * spec.has_counters + ["embedx"] * bool(spec.dim)
        rules = dict.fromkeys(f"{rule.name} at {rule.lr:g}" for rule in map(spec.rule, parts))
        optimizer = "frozen" if spec.frozen else ", ".join(rules)
        row = (name, spec.accessor, spec.dim, optimizer, f"≈ {estimate.keys[name]:,}")
        tables.add_row(*map(plain, row))
    for each_table in (columns, embeddings, tables):
        if each_table.row_count:
            out.print(each_table, "")
    show(f"{recipe.model.kind} with {estimate.dense_parameters:,} dense parameters")
    least, most = size(estimate.least_bytes), size(estimate.most_bytes)
    memory = f"{least} to {most} for the model, depending on how many keys get a vector"
    show(f"memory per pserver: about {f'{most} for the model' if least == most else memory}")


def _show_verdict(warnings: int) -> None:
    if warnings:
        show(f"the recipe is sound, with {warnings} warning{'s' * (warnings > 1)}", "bold yellow")
    else:
        show("the recipe is sound", "bold green")


def _pooling(embedding: "Embedding") -> str:
    """Return how its slots are pooled, unless all their keys are summed."""
    how = f"attention by {embedding.query}" if embedding.query else embedding.pooling
    last = f" of the last {embedding.max_length:,}" if embedding.max_length else ""
    return "" if how + last == "sum" else f" (pooling: {how}{last})"


def _some(names: Sequence[str]) -> str:
    if len(names) <= 6:
        return ", ".join(names)
    return f"{', '.join(names[:3])} … {names[-1]} ({len(names)})"
