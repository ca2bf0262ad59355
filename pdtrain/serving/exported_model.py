"""A whole `parquet` export, opened to predict with."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy

from pdtrain.checkpoint.manifest import MANIFEST, read_file
from pdtrain.checkpoint.published_folder import PublishedFolder
from pdtrain.core.arrays import F32
from pdtrain.core.errors import InputError, PdtrainError, RecipeError, TransientError
from pdtrain.data.formats.column_names import CRITEO
from pdtrain.data.formats.known_formats import FORMATS
from pdtrain.data.parse.scaling import Scaling
from pdtrain.data.profile.stored import Profile
from pdtrain.recipe.load import from_tree, to_tree
from pdtrain.recipe.schema import Recipe
from pdtrain.storage import files
from pdtrain.tables.memory.layout import RowLayout
from pdtrain.tables.row_chunks import RowChunk

EXPORT_FORMAT_VERSION = 1
_CHUNK_ROWS = 1 << 16
_OF_THE_JOB: tuple[str, ...] = ("eval", "items", "skip", "delta_version", "eval_delta_version")
_OF_THE_JOB += ("done_file", "start_after", "skip_learnt", "kafka")


def exported_recipe(recipe: Recipe) -> dict[str, Any]:
    """Return what a prediction needs of a recipe, without the places of the job's files."""
    tree = to_tree(recipe)
    data = {key: value for key, value in tree["data"].items() if key not in _OF_THE_JOB}
    for table in tree["tables"].values():
        table.pop("init", None)
    return {"data": data | {"train": []}, "model": tree["model"], "tables": tree["tables"]}


def is_of_the_job(key: str) -> bool:
    """Say whether a dotted recipe key is one that an export does not have."""
    section, _, name = key.partition(".")
    if section == "tables":
        return name.endswith(".init")
    return name in (*_OF_THE_JOB, "train") if section == "data" else section != "model"


class ExportedModel:
    """An export's weights. It has no optimizer state, so it cannot be trained on."""

    def __init__(self, location: str, manifest: dict[str, Any]) -> None:
        self.location = location
        # If it was opened as a folder's current model: that folder, and its version's number.
        self.published: tuple[PublishedFolder, int] | None = None
        with _reading(location, MANIFEST):
            _require_whole(location, manifest)
            self.recipe = from_tree(manifest.get("recipe") or _recipe_of_first_release(manifest))
            self.scaling = msgspec.convert(manifest["scaling"], Scaling)
            self.profile: Profile | None = msgspec.convert(manifest.get("profile"), Profile | None)
            self.step, self._digest = int(manifest["step"]), str(manifest["digest"])
            self.eval = msgspec.convert(manifest.get("eval"), dict[str, Any] | None)
            self.min_score: float | None = manifest["min_score"]
            self._dense = os.path.basename(manifest["network"]["file"])
            self._dense_checksum = manifest["network"].get("sha256")  # 0.1.0 stored none
            self._tables = {
                name: (os.path.basename(entry["file"]), entry["rows"])
                for name in self.recipe.tables
                for entry in [manifest["tables"][name]]
            }
            if (
                not len(self.scaling.mean)
                == len(self.scaling.scale)
                == self.recipe.data.dense_width
            ):
                raise ValueError("its scaling does not fit its dense inputs")

    def digest(self) -> str:
        """Return the digest of the checkpoint that it was exported from."""
        return self._digest

    def tensors(self) -> dict[str, F32]:
        with _reading(self.location, self._dense) as path:
            raw = read_file(path)
            if self._dense_checksum not in (None, hashlib.sha256(raw).hexdigest()):
                raise ValueError("it does not match its checksum")
            return safetensors.numpy.load(raw)

    def rows(self, table: str) -> Iterator[RowChunk]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        (name, count), layout = self._tables[table], RowLayout.of(self.recipe.tables[table])
        with (
            _reading(self.location, name, pa.ArrowException) as path,
            files.open_to_read(path) as raw,
        ):
            file = pq.ParquetFile(raw, page_checksum_verification=True, pre_buffer=False)
            if file.metadata.num_rows != count:
                raise ValueError(f"it has {file.metadata.num_rows:,} rows, not {count:,}")
            for group in range(file.num_row_groups):
                for batch in file.iter_batches(_CHUNK_ROWS, [group], use_threads=False):
                    yield _chunk(batch, layout)

    def verify(self) -> None:
        """Read every file. An error names the first bad one."""
        self.tensors()
        for table in self._tables:
            for _ in self.rows(table):
                pass

    def copy_to(self, folder: str) -> None:
        """Stream the files into a folder that exists, the manifest last."""
        for name in (self._dense, *(name for name, _ in self._tables.values()), MANIFEST):
            with (
                files.open_to_read(files.join(self.location, name)) as source,
                files.open_to_write(files.join(folder, name)) as target,
            ):
                shutil.copyfileobj(source, target, 1 << 20)


def open_export(location: str) -> ExportedModel:
    with _reading(location, MANIFEST) as path:
        manifest = msgspec.json.decode(read_file(path), type=dict[str, Any])
    return ExportedModel(location, manifest)


@contextlib.contextmanager
def _reading(location: str, name: str, *more: type[Exception]) -> Iterator[str]:
    """Yield a file's path, and name that file in whatever goes wrong."""
    path = files.join(location, name)
    faults: tuple[type[Exception], ...]
    faults = (ValueError, TypeError, RecipeError, safetensors.SafetensorError, *more)
    try:
        yield path
    except FileNotFoundError:
        raise PdtrainError(f"{path} is missing") from None
    except KeyError as error:
        raise PdtrainError(f"{path} is damaged: it lacks {error}; export it again") from None
    except faults as error:
        raise PdtrainError(f"{path} is damaged: {error}; export it again") from None
    except OSError as error:
        if type(error) is OSError and error.errno is None:  # as pyarrow reports a bad page
            raise PdtrainError(f"{path} is damaged: {error}; export it again") from None
        raise TransientError(f"cannot read {path}: {error.strerror or error}") from None


def _chunk(batch: Any, layout: RowLayout) -> RowChunk:
    rows = len(batch)
    vectors = batch["embedx"].flatten().to_numpy().reshape(rows, layout.dim)
    admitted = vectors.any(axis=1)  # one that was not reads as zeros too
    return {name: batch[name].to_numpy() for name in ("show", "click", "embed_w")} | {
        "keys": batch["key"].to_numpy().astype(np.uint64),
        "unseen_days": np.zeros(rows, np.uint16),
        "embed_w_state": np.zeros((rows, layout.embed_w_state), np.float32),
        "admitted": admitted,
        "embedx": vectors[admitted],
        "embedx_state": np.zeros((int(admitted.sum()), layout.embedx_state), np.float32),
    }


def _require_whole(location: str, manifest: dict[str, Any]) -> None:
    if manifest["format_version"] > EXPORT_FORMAT_VERSION:
        raise PdtrainError(f"{location} was exported by a newer pdtrain; upgrade pdtrain")
    if manifest["format"] != "parquet":
        raise InputError(
            f"{location} is an export for {manifest['format']}, which pdtrain does not run. "
            "Name the job or its checkpoint, or an export with --format parquet"
        )
    if manifest["since"]:
        raise InputError(
            f"{location} was exported with --since, so it holds only the rows that had changed. "
            "Name the job or its checkpoint, or an export without --since"
        )


def _recipe_of_first_release(manifest: dict[str, Any]) -> dict[str, Any]:
    """An export of 0.1.0 has no recipe. It describes its inputs, but not its label."""
    rule, settings = manifest["key_rule"], manifest["network"]["settings"]
    slots = [each for each in rule["slots"] if each["kind"] != "cross"]
    crosses = [each["parts"] for each in rule["slots"] if each["kind"] == "cross"]
    terms = [*slots, *(part for parts in crosses for part in parts)]
    data = {
        "train": [],
        "format": rule["format"],
        "missing": rule["missing"],
        "sparse": [each["name"] for each in slots if each["kind"] != "bucket"],
        "dense": [each["column"] for each in rule["dense"]],
        "widths": {each["column"]: each["width"] for each in rule["dense"] if each["width"] > 1},
        "lists": {each["name"]: each["separator"] for each in terms if "separator" in each},
        "buckets": {each["column"]: each["boundaries"] for each in slots if "boundaries" in each},
        "crosses": [[part["name"] for part in parts] for parts in crosses],
        "namespaces": {each["name"]: each["namespace"] for each in terms if each["kind"] == "hash"},
        "raw_keys": any(each["kind"] == "raw" for each in terms),
        "zero_is_padding": "dropped" in rule["kinds"]["raw"],
        "dense_transform": "log1p_standardize" if rule["dense_log1p"] else "standardize",
        "negative_rate": manifest["network"]["negative_rate"],
    }
    if rule["format"] == "criteo":
        data["columns"] = CRITEO
    elif FORMATS[rule["format"]].names_in_rows:
        data["columns"] = [*data["dense"], *data["sparse"]]
    if settings["task"] == "multiclass":
        data["class_names"] = list(map(str, range(settings["classes"])))
    tables = {name: {"dim": each["dim"]} for name, each in manifest["tables"].items()}
    embeddings = {
        name: each | tables[each["table"]] for name, each in manifest["embeddings"].items()
    }
    return {"data": data, "model": settings | {"embeddings": embeddings}, "tables": tables}
