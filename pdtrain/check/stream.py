"""The settings of a stream: those that it needs, and those that it has no use for."""

from msgspec.structs import replace

from pdtrain.core.errors import Problem, RecipeError
from pdtrain.data.io.listing import full_path
from pdtrain.data.io.paths import as_list
from pdtrain.data.io.stores import http
from pdtrain.recipe.changes import differences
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
    if schedule.decay != "none" and schedule.end_step is None:
        text = "a stream has no last step for the decay to end at; name one"
        problems.append(Problem("train.schedule.end_step", text))
    if problems:
        raise RecipeError(problems)
    train = replace(recipe.train, epochs=1, early_stopping=EarlyStopping())
    endless = replace(recipe, data=replace(data, eval=[], eval_fraction=0.0), train=train)
    unused = ", ".join(each.key for each in differences(recipe, endless))
    notice = f"a stream reads each row once, and scores it before it learns it; ignoring {unused}"
    skip = [full_path(path) for path in as_list(data.skip)]
    data = replace(endless.data, train=paths, skip=skip, follow=True, reader="direct")
    return replace(endless, data=data), [notice] if unused else []


def with_input_of(stream: Recipe, resolved: Recipe) -> Recipe:
    """Turn the recipe that was resolved on a stream's first entry back into the stream's."""
    keys = ("train", "skip", "follow", "done_file", "start_after")
    own = {key: getattr(stream.data, key) for key in keys}
    return replace(resolved, data=replace(resolved.data, **own))


def problems_without_follow(recipe: Recipe) -> list[Problem]:
    keys = () if recipe.data.follow else ("done_file", "start_after")
    text = "only a stream has this; set data.follow = true, or leave it out"
    return [Problem(f"data.{key}", text) for key in keys if getattr(recipe.data, key)]
