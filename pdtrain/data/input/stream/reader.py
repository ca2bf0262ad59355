"""Reading the windows of one entry of a stream."""

from msgspec.structs import replace

from pdtrain.core.progress import Window
from pdtrain.data.input.direct.chunks import ChunkSource
from pdtrain.data.input.direct.files import SplitFiles
from pdtrain.data.input.direct.windows import DirectRows, WindowReader
from pdtrain.data.input.stream.arrivals import skipped_by
from pdtrain.data.input.stream.entries import Entry
from pdtrain.data.input.stream.kafka.rows import TopicRows
from pdtrain.data.input.stream.kafka.topic import Topic
from pdtrain.data.io.stamp import name_files
from pdtrain.data.parse.scaling import Scaling
from pdtrain.recipe.schema import Recipe


class EntryReader:
    """Reads any window of any task of an entry."""

    def __init__(
        self, recipe: Recipe, scaling: Scaling, number: int, entry: Entry, topic: Topic | None
    ) -> None:
        self._entry, self._number, self._recipe = entry, number, recipe
        stamps, skipped = entry.stamps, skipped_by(recipe.data)
        self.name = topic.url if topic else name_files([stamp.path for stamp in stamps])
        source: ChunkSource = (
            TopicRows(topic, recipe, stamps, scaling)
            if topic
            else SplitFiles(recipe, stamps, scaling, groups=False)
        )
        skip = [stamp.path for stamp in stamps if skipped(stamp.path)]
        recipe = replace(recipe, data=replace(recipe.data, skip=skip))
        self._windows = WindowReader(recipe, "train", stamps, scaling, source)

    def read(self, task: int, window: Window | None, previous: object) -> DirectRows:
        recipe, entry = self._recipe, self._entry
        seed = [recipe.job.seed, self._number, task] if recipe.data.order == "shuffle" else None
        rows = self._windows.read(entry.tasks[task], window, previous, seed)
        rows.tasks, rows.days, rows.covered = len(entry.tasks), entry.days, 0.0
        return rows
