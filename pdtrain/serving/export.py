"""A checkpoint as files that serve without pdtrain."""

import hashlib
import json
import math
from pathlib import Path
from typing import Any, Literal

import msgspec
import safetensors.numpy

from pdtrain import __version__
from pdtrain.checkpoint.reader import Checkpoint
from pdtrain.core.errors import InputError, PdtrainError
from pdtrain.data.parse.key_rule import key_rule
from pdtrain.job.result import read_result
from pdtrain.models.layers.embedding_spec import embedding_specs
from pdtrain.models.network import Network
from pdtrain.models.onnx import OUTPUT, TOWER_OUTPUT, to_onnx
from pdtrain.recipe.load import to_tree
from pdtrain.recipe.schema import Recipe
from pdtrain.recipe.towers import TOWERS, with_embeddings_of
from pdtrain.serving.exported_model import EXPORT_FORMAT_VERSION, exported_recipe
from pdtrain.serving.parquet import export_table
from pdtrain.serving.predictor import dense_parameters, with_model_file
from pdtrain.serving.saved_model import recorded_metrics
from pdtrain.storage import files
from pdtrain.telemetry.timers import Timers

MANIFEST, DENSE, NETWORK = "manifest.json", "dense.safetensors", "model.onnx"

Format = Literal["parquet", "onnx", "paddle"]


def export_checkpoint(
    checkpoint: Checkpoint,
    format: Format,
    output: Path,
    *,
    min_score: float | None = None,
    since: Checkpoint | None = None,
    shards: int | None = None,
    model_file: Path | None = None,
) -> None:
    """Make the folder `output`, whole or not at all."""
    require_finished(checkpoint, "export")
    if format == "paddle" and (min_score is not None or since is not None):
        raise InputError("--min-score and --since are for --format parquet and onnx")
    if format != "paddle" and shards is not None:
        raise InputError("--shards is for --format paddle")
    if format != "onnx" and model_file is not None:
        raise InputError("--model-file is for --format onnx")
    if min_score is not None:
        _require_scores(checkpoint.recipe, min_score)
    if since is not None:
        _require_same_tables(checkpoint, since)
    try:
        with files.new_folder(output) as folder:
            if format == "paddle":
                from pdtrain.paddle.export_model import export_paddle

                export_paddle(checkpoint, folder, shards)
            else:
                write_export(folder, checkpoint, format, min_score, since, model_file=model_file)
    except OSError as error:
        raise PdtrainError(f"cannot write {output}: {error.strerror or error}") from None


def write_export(
    folder: files.Location,
    checkpoint: Checkpoint,
    format: Format = "parquet",
    min_score: float | None = None,
    since: Checkpoint | None = None,
    digest: str | None = None,
    model_file: Path | None = None,
) -> None:
    """Stream the files into a folder that exists, the manifest last."""
    recipe, saved, dense = checkpoint.recipe, checkpoint.manifest, checkpoint.dense()[0]
    network: dict[str, Any] = {"settings": to_tree(recipe.model)}
    del network["settings"]["embeddings"]
    network["predictions"] = recipe.prediction_names
    if format == "onnx":
        runnable = with_model_file(recipe, model_file)
        if model_file:  # it may build other tensors than the file that was trained
            dense = dense_parameters(checkpoint, Network(runnable, Timers(enabled=False)).layout)
        graph, inputs = to_onnx(runnable, dense)
        files.write(files.join(folder, NETWORK), graph)
        network |= {"file": NETWORK, "inputs": inputs, "output": OUTPUT}
        for tower in TOWERS if recipe.model.item else ():
            graph, inputs = to_onnx(recipe, dense, tower)
            files.write(files.join(folder, file := f"{tower}.onnx"), graph)
            network[tower] = {"file": file, "inputs": inputs, "output": TOWER_OUTPUT}
    else:
        tensors = safetensors.numpy.save(saved.layout.views(dense))
        files.write(files.join(folder, DENSE), tensors)
        network |= {"file": DENSE, "sha256": hashlib.sha256(tensors).hexdigest()}
        network |= {"negative_rate": recipe.data.negative_rate}
        if units := recipe.data.label_units:
            network |= {"label_mean": units[0], "label_spread": units[1]}
    by_tower = with_embeddings_of(recipe, *TOWERS) if recipe.model.item else recipe
    manifest = {
        "format_version": EXPORT_FORMAT_VERSION,
        "format": format,
        "pdtrain": __version__,
        "digest": digest or checkpoint.digest(),
        "step": saved.step,
        "examples": saved.examples,
        "eval": recorded_metrics(checkpoint) if min_score is None else None,
        "since": since and {"digest": since.digest(), "step": since.manifest.step},
        "min_score": min_score,
        "slots": recipe.data.slots,
        "key_rule": key_rule(recipe),
        "scaling": {"mean": saved.scaling.mean, "scale": saved.scaling.scale},
        "embeddings": {
            spec.name: {
                "table": list(recipe.tables)[spec.table],
                "slots": [recipe.data.slots[slot] for slot in spec.slots],
                "pooling": spec.pooling,
                "output": spec.output,
                "max_length": by_tower.model.embeddings[spec.name].max_length,
            }
            for spec in embedding_specs(by_tower)
        },
        "tables": {
            table: export_table(folder, table, checkpoint, min_score, since)
            for table in recipe.tables
        },
        "network": network,
        "recipe": exported_recipe(recipe),
        "profile": msgspec.to_builtins(saved.profile),
    }
    files.write(files.join(folder, MANIFEST), json.dumps(manifest, indent=2).encode() + b"\n")


def require_finished(checkpoint: Checkpoint, verb: str) -> None:
    job = checkpoint.named_by_job
    has_not_run = checkpoint.manifest.reason in ("import", "forget")
    if job is None or has_not_run or checkpoint.recipe.data.follow:
        return
    result = read_result(job)
    if result is None or result.state != "finished":
        raise InputError(
            f"the job {job} has not finished. To {verb} it as it stands at step "
            f"{checkpoint.manifest.step:,}, name that checkpoint: {checkpoint.location}"
        )


def _require_scores(recipe: Recipe, min_score: float) -> None:
    if not math.isfinite(min_score):
        raise InputError(f"--min-score must be a finite number, not {min_score}")
    if not any(table.has_counters for table in recipe.tables.values()):
        raise InputError("--min-score needs show and click, and no table of this model has them")


def _require_same_tables(checkpoint: Checkpoint, since: Checkpoint) -> None:
    now, then = (
        ", ".join(f"{name} (dim {table.dim})" for name, table in sorted(each.recipe.tables.items()))
        for each in (checkpoint, since)
    )
    if now != then:
        raise InputError(
            f"--since {since.location} is another model: it has the tables {then or 'none'}, "
            f"and this one has {now or 'none'}"
        )
