"""The embeddings that pool by attention, or not at all."""

from collections.abc import Iterator

from pdtrain.core.builtin.models import MODELS
from pdtrain.core.data_warning import warn
from pdtrain.core.errors import Problem, did_you_mean
from pdtrain.data.formats.column_names import list_names
from pdtrain.data.formats.known_formats import is_tabular
from pdtrain.data.parse.key_rule import namespace_of
from pdtrain.recipe.schema import Recipe


def history_problems(recipe: Recipe) -> Iterator[Problem]:
    """The recipe's [data] and tables are resolved."""
    kind = recipe.model.kind
    for name, embedding in recipe.model.embeddings.items():
        where = f"model.embeddings.{name}"
        if embedding.pooling == "none" and kind != "torch":
            yield Problem(
                f"{where}.pooling",
                f'"none" is for model.kind = "torch"; {kind} needs one vector for each slot. '
                'Use "attention", "mean" or "sum"',
            )
        elif embedding.pooling == "none":
            yield from _second_uses(recipe, name)
        if embedding.pooling == "attention":
            yield from _attention_problems(recipe, name)
            continue
        for key in ("query", "attention_width"):
            if getattr(embedding, key) is not None:
                yield Problem(
                    f"{where}.{key}", 'it is for pooling = "attention". Set that or remove it'
                )


def namespace_notices(recipe: Recipe) -> Iterator[str]:
    """One table does not give a history the vectors of its query: their keys must agree too."""
    data, model = recipe.data, recipe.model
    for name, embedding in model.embeddings.items():
        if (query := embedding.query) is None or data.raw_keys:
            continue
        if model.embeddings[model.query_embeddings(name)[0]].table == embedding.table:
            wanted = namespace_of(data, query)
            yield from (
                f'"{slot}" shares the table "{embedding.table}" with its query "{query}", but an '
                "id has another key in each. If they hold the same kind of id, add "
                f'{slot} = "{wanted}" to data.namespaces'
                for slot in embedding.slots
                if namespace_of(data, slot) != wanted
            )


def warn_of_single_ids(recipe: Recipe) -> None:
    """In text, a history that is not in `data.lists` is read as one id for each cell."""
    data = recipe.data
    uses = {
        f"model.embeddings.{name}": embedding.slots
        for name, embedding in recipe.model.embeddings.items()
        if embedding.max_length or embedding.pooling in ("attention", "none")
    }
    uses["data.exclude"] = [data.exclude] if data.exclude else []
    for key, slots in uses.items() if is_tabular(data.format or "csv") else ():
        if slots and all(s in (data.sparse or ()) and s not in (data.lists or ()) for s in slots):
            warn(
                "not_a_list",
                slots[0],
                f'{key} is for lists, but each cell of "{slots[0]}" is read as one id. Say what '
                f'separates its ids, as in data.lists = {{ "{slots[0]}" = "|" }}',
            )


def _second_uses(recipe: Recipe, name: str) -> Iterator[Problem]:
    embeddings = recipe.model.embeddings
    for other, embedding in embeddings.items():
        shared = [slot for slot in embeddings[name].slots if slot in embedding.slots]
        if other != name and shared:
            yield Problem(
                f"model.embeddings.{other}.slots",
                f'the module gets {list_names(shared, 5)} unpooled from embedding "{name}", so no '
                "other may have it. List this embedding's slots without it",
            )


def _attention_problems(recipe: Recipe, name: str) -> Iterator[Problem]:
    model, slots, where = recipe.model, recipe.data.slots, f"model.embeddings.{name}"
    embedding = model.embeddings[name]
    query = embedding.query
    if not MODELS[model.kind].hidden and model.kind != "torch":
        yield Problem(
            f"{where}.pooling",
            f'attention feeds hidden layers, and {model.kind} has none. Use "mean", or '
            'model.kind = "dnn"',
        )
    elif embedding.output != "vector":
        yield Problem(f"{where}.output", 'attention pools vectors alone. Use "vector"')
    elif not embedding.dim:
        yield Problem(f"{where}.dim", "attention pools vectors. Give it a dim of 1 or more")
    elif query is None:
        yield Problem(
            f"{where}.query",
            "attention needs the slot that weighs the list, such as the candidate item. "
            f"The slots are: {list_names(slots, 30)}",
        )
    elif query not in slots:
        yield Problem(
            f"{where}.query",
            f'the data has no slot "{query}"{did_you_mean(query, slots)}. '
            f"Its slots are: {list_names(slots, 30)}",
        )
    elif query in embedding.slots:
        yield Problem(
            f"{where}.slots",
            f'"{query}" is the query, so it cannot be one of the lists. Name those alone here, and '
            f'give "{query}" an embedding of its own with table = "{embedding.table}"',
        )
    elif not (sources := model.query_embeddings(name)):
        yield Problem(
            f"{where}.query",
            f'"{query}" has no vector. Add an embedding with slots = ["{query}"] and table = '
            f'"{embedding.table}"',
        )
    elif (dim := model.embeddings[sources[0]].dim) != embedding.dim:
        yield Problem(
            f"{where}.query",
            f'"{query}" has dim {dim} in embedding "{sources[0]}", but "{name}" has dim '
            f"{embedding.dim}, and attention compares their vectors. Give both the same dim, or "
            f'put "{query}" in an embedding with table = "{embedding.table}"',
        )
