"""The files that a checkpoint has learnt, which a stream that goes on from it leaves out."""

from msgspec.structs import replace

from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.core.data_warning import warn
from pdtrain.data.input.stream.arrivals import list_followed, skipped_by
from pdtrain.data.input.stream.entries import LogExcerpt, Mark, name_hash, pack_sizes, unpack_sizes
from pdtrain.data.input.stream.start_after import before_the_start
from pdtrain.data.io.natural_sort import natural_sorted
from pdtrain.data.io.stamp import name_files
from pdtrain.prepare.prepared import Say
from pdtrain.recipe.data import Data


def whole_excerpt(checkpoint: Checkpoint) -> LogExcerpt | None:
    """Return a stream's place with all its earlier files, some of which a delta leaves out."""
    if (excerpt := checkpoint.manifest.stream) is None:
        return None
    parts = (each.manifest.stream for each in reversed(checkpoint.chain))
    earlier = b"".join(each.earlier for each in parts if each)
    return replace(excerpt, earlier=pack_sizes(unpack_sizes(earlier)))


def start_from(source: Checkpoint, data: Data, say: Say) -> LogExcerpt | None:
    """`--from`: return a log that has the model's files, or warn that they are learnt again."""
    if not data.follow or data.is_kafka:
        return None
    known, is_skipped, is_early = _sizes_in(source), skipped_by(data), before_the_start(data)
    # An index's stamp has no size.
    sizes = {
        file.path: size if size >= 0 else file.size
        for file in list_followed(data)
        if (size := known.get(name_hash(file.path))) is not None
        and not (is_skipped(file.path) or is_early(file.path))
    }
    names = name_files(natural_sorted(sizes))
    if not data.skip_learnt:
        if sizes:
            warn(
                "learnt_again",
                None,
                f"the stream will learn {names}, which the model of --from has learnt already. To "
                "leave out just those, launch in a new --job-dir with --set data.skip_learnt=true",
            )
        return None
    is_whole = source.recipe.data.follow or source.manifest.position.history or not sizes
    how_far = "has learnt" if is_whole else "was in its first epoch on"
    say(f"leaving out {names or 'no file'}, which the model of --from {how_far}")
    earlier = pack_sizes({name_hash(path): size for path, size in sizes.items()})
    return LogExcerpt(start=0, before=Mark(), entries=(), earlier=earlier)


def _sizes_in(source: Checkpoint) -> dict[int, int]:
    """A stream's entry that is only begun does not count, or the rest of it would be lost."""
    if source.recipe.data.follow:
        excerpt = whole_excerpt(source)
        return unpack_sizes(excerpt.earlier) if excerpt else {}
    skipped = set(source.recipe.data.skip)
    return {name_hash(n.path): n.size for n in source.manifest.data if n.path not in skipped}
