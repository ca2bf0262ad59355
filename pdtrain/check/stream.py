"""The settings of a stream: those that it needs, and those that it has no use for."""

from msgspec.structs import replace

from pdtrain.core.errors import Problem, RecipeError
from pdtrain.data.input.stream.kafka.settings import kafka_problems
from pdtrain.data.input.stream.start_after import start_problems
from pdtrain.data.io.listing import full_path
from pdtrain.data.io.paths import as_list
from pdtrain.data.io.stores import http
from pdtrain.recipe.changes import differences
from pdtrain.recipe.data import Data
from pdtrain.recipe.schema import Recipe
from pdtrain.recipe.train import EarlyStopping


def as_stream(recipe: Recipe) -> tuple[Recipe, list[str]]:
    """Return the recipe as a stream runs it, with notices. A batch job's recipe will do."""
    data, schedule, problems = recipe.data, recipe.train.schedule, []
    paths = [full_path(path) for path in as_list(data.train)]
    if not paths:
        problems.append(Problem("data.train", "the list is empty"))
    if any(path.startswith(http.SCHEMES) for path in paths):
        problems.append(
            Problem("data.train", "a web server lists no files, so none can be followed")
        )
    if data.is_kafka:
        problems += kafka_problems(data)
        data = _with_message_format(data)
    elif not problems:
        problems += start_problems(data)
    if schedule.decay != "none" and schedule.end_step is None:
        text = "a stream has no last step for the decay to end at; name one"
        problems.append(Problem("train.schedule.end_step", text))
    if problems:
        raise RecipeError(problems)
    train = replace(recipe.train, epochs=1, early_stopping=EarlyStopping())
    recipe = replace(recipe, data=data)
    endless = replace(recipe, data=replace(data, eval=[], eval_fraction=0.0), train=train)
    unused = ", ".join(each.key for each in differences(recipe, endless))
    notices = [f"a stream learns each row once, and scores it first; ignoring {unused}"] * bool(
        unused
    )
    if schedule.decay != "none":
        notices.append(
            f"the learning rates fall to {schedule.end_factor:.0%} by step {schedule.end_step:,}, "
            'and stay there. With train.schedule.decay = "none" a stream adapts faster'
        )
    skip = [full_path(path) for path in as_list(data.skip)]
    data = replace(endless.data, train=paths, skip=skip, follow=True, reader="direct")
    return replace(endless, data=data), notices


def _with_message_format(data: Data) -> Data:
    """A file's first lines tell how it is laid out, but no message's may."""
    if data.format != "csv":
        return replace(data, format=data.format or "jsonl")
    layout = {"separator": data.separator or ",", "decimal": data.decimal or "."}
    return replace(data, header=False, title_rows=0, **layout)


def with_input_of(stream: Recipe, resolved: Recipe) -> Recipe:
    """Turn the recipe that was resolved on a stream's first entry back into the stream's."""
    keys = ("train", "skip", "follow", "done_file", "start_after", "skip_learnt", "kafka")
    own = {key: getattr(stream.data, key) for key in keys}
    return replace(resolved, data=replace(resolved.data, **own))


def problems_without_follow(recipe: Recipe) -> list[Problem]:
    keys = () if recipe.data.follow else ("done_file", "start_after", "skip_learnt", "kafka")
    text = "only a stream has this; set data.follow = true, or leave it out"
    return [Problem(f"data.{key}", text) for key in keys if getattr(recipe.data, key)]
