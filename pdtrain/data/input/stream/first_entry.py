"""A stream's first entry, from which its columns, bins, spelling and scaling are settled."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from pdtrain.core.errors import recipe_error
from pdtrain.core.host.clock import polling
from pdtrain.data.formats.detect import detect_format
from pdtrain.data.input.stream.arrivals import ArrivalWatcher, list_followed, skipped_by
from pdtrain.data.input.stream.kafka.sample import write_sample
from pdtrain.data.input.stream.start_after import before_the_start
from pdtrain.data.io.listing import DataFile, existing_files, one_listing
from pdtrain.data.io.paths import as_list
from pdtrain.data.io.text_reader import open_text
from pdtrain.recipe.data import Data
from pdtrain.recipe.schema import Recipe

_POLL_SECONDS = 0.2
_PATIENCE_SECONDS = 3.0  # before it says which file it waits for


def on_first_entry(recipe: Recipe, say: Callable[[str], None] | None = None) -> Recipe:
    """Return the recipe of a batch job on a stream's first entry.

    With `say` it waits until there is one. Within one listing, the entry is looked for once.
    """
    data = recipe.data
    with one_listing() as listing:
        if (key := tuple(as_list(data.train))) not in listing.first_entries:
            if data.is_kafka:
                folder = listing.temporary.enter_context(TemporaryDirectory(prefix="pdtrain-"))
                listing.first_entries[key] = [write_sample(data, Path(folder), say)]
            else:
                listing.first_entries[key] = _first_files(data, say)
        train = listing.first_entries[key]
    data = replace(data, train=train, skip=[], follow=False, done_file=None, kafka=None)
    data = replace(data, start_after=None, skip_learnt=False)
    return replace(recipe, data=data)


def _first_files(data: Data, say: Callable[[str], None] | None) -> list[str]:
    followed, began, said = ", ".join(as_list(data.train)), time.time(), set()
    if named := existing_files(as_list(data.train)):
        text = f"{min(named)} is a file, and data.follow needs a folder or a glob"
        raise recipe_error("data.train", text)
    watcher, is_skipped = ArrivalWatcher(data), skipped_by(data)
    is_early = before_the_start(data)
    wanted = f"folder with {data.done_file}" if data.done_file else "file"
    for _ in polling(math.inf, _POLL_SECONDS):
        new = [
            file
            for file in list_followed(data)
            if not is_skipped(file.path) and not is_early(file.path)
        ]
        for files, _ in watcher.arrivals(new, set(), time.time()):
            if any(_has_rows(file, data) for file in files):
                return [file.path for file in files]
        is_slow = time.time() > began + _PATIENCE_SECONDS
        if not say and (not watcher.is_undecided or time.time() > began + 4 * _PATIENCE_SECONDS):
            break
        what = f"the first {wanted} in {followed}"
        if watcher.is_undecided:
            what = f"{watcher.incomplete} to be complete" if is_slow and watcher.incomplete else ""
        if say and what and what not in said:
            said.add(what)
            say(f"waiting for {what}")
    raise recipe_error(
        "data.train",
        f"{followed} has no complete {wanted} with rows yet. `pdtrain launch` would wait for one",
    )


def _has_rows(file: DataFile, data: Data) -> bool:
    """Writers leave a file with only a header, or a schema, for a time without events."""
    with open_text(file, data.encoding) as reader:
        lines = len(reader.prefix.strip().splitlines())
        may_be_header = not reader.layout and data.header is not False and lines == 1
        return lines > (may_be_header and (data.format or detect_format(reader)) == "csv")
