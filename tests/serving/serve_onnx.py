"""Score a CSV file from an ONNX export, without pdtrain: serve_onnx.py EXPORT FILE."""

import csv
import itertools
import json
import re
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow.parquet as pq
from xxhash import xxh64_intdigest as xxh64

export = Path(sys.argv[1])
manifest = json.loads((export / "manifest.json").read_text())
rule, scaling = manifest["key_rule"], manifest["scaling"]
slots = {slot["name"]: slot for slot in rule["slots"]}
with open(sys.argv[2], newline="") as file:
    examples = list(csv.DictReader(file))


def cell(example, column):
    text = example[column].strip()
    return "" if text in rule["missing"] else text


def keys_of(example, slot):
    if slot["kind"] == "cross":
        keys = []
        for parts in itertools.product(*(keys_of(example, part) for part in slot["parts"])):
            keys.append(slot["seed"])
            for part in parts:
                keys[-1] = xxh64(part.to_bytes(8, "little"), keys[-1])
        return keys
    texts = [cell(example, slot["column"])]
    if slot["kind"] == "bucket" and texts[0]:
        texts = [str((np.float32(slot["boundaries"]) <= np.float32(texts[0])).sum())]
    if "separator" in slot:
        texts = texts[0].split(slot["separator"]) if texts[0] else []
    return [xxh64(re.sub(r"^(-?\d+)\.0+$", r"\1", text).encode(), slot["seed"]) for text in texts]


dense = np.array(
    [[float(cell(x, each["column"]) or 0) for each in rule["dense"]] for x in examples]
)
if rule["dense_log1p"]:
    dense = np.sign(dense) * np.log1p(np.abs(dense))
inputs = {"dense": (dense - scaling["mean"]) * scaling["scale"]}

for name, embedding in manifest["embeddings"].items():
    table = manifest["tables"][embedding["table"]]
    by_key = {row["key"]: row for row in pq.read_table(export / table["file"]).to_pylist()}
    last = slice(-(embedding.get("max_length") or 0), None)
    keys = [[keys_of(x, slots[slot])[last] for slot in embedding["slots"]] for x in examples]
    shape = (len(keys), len(keys[0]), max(1, *map(len, itertools.chain(*keys))))
    rows = inputs[f"{name}.rows"] = np.zeros((*shape, 1 + table["dim"]))
    counts = inputs[f"{name}.counts"] = np.zeros((*shape, 2))
    scales = inputs[f"{name}.scales"] = np.zeros(shape)
    inputs[f"{name}.lengths"] = np.array([list(map(len, each)) for each in keys])
    for example, slot in np.ndindex(shape[:2]):
        for number, key in enumerate(keys[example][slot]):
            row, at = by_key.get(key, table["unseen"]), (example, slot, number)
            rows[at], counts[at] = [row["embed_w"], *row["embedx"]], [row["show"], row["click"]]
            scales[at] = 1 / len(keys[example][slot]) if embedding["pooling"] == "mean" else 1

network = manifest["network"]
session = onnxruntime.InferenceSession(export / network["file"])
feed = {name: inputs[name].astype(np.float32) for name in network["inputs"]}
np.savetxt(sys.stdout, session.run([network["output"]], feed)[0], delimiter="\t")
