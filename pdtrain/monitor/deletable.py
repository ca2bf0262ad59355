"""The files that a stream no longer needs."""

from pdtrain.core.errors import InputError
from pdtrain.data.input.stream.arrivals import list_followed
from pdtrain.data.input.stream.entries import name_hash
from pdtrain.data.io.natural_sort import natural_sorted
from pdtrain.job.directory import JobDir
from pdtrain.job.recipe import read_recipe
from pdtrain.job.stream.log import StreamLog


def deletable_files(job: JobDir) -> list[str]:
    """Return those that are behind every periodic checkpoint, and still as they were learnt."""
    data = read_recipe(job).data
    if not data.follow or data.is_kafka:
        raise InputError(f"--deletable is for a stream of files, and {job} is none")
    sizes = StreamLog(job).trimmed_files
    listed = list_followed(data)
    return natural_sorted(
        each.path for each in listed if sizes.get(name_hash(each.path)) == each.size
    )
