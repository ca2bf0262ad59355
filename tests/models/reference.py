"""The built-in models written again in PyTorch, from their definitions, key by key."""

import itertools

import numpy as np
import torch
from torch.nn import functional


def keys_of(recipe, batch, row, slot, embedding):
    """Return (key, scale) for each key of one row and slot."""
    cell = row * len(recipe.data.slots) + recipe.data.slots.index(slot)
    start, stop = batch.offsets[cell : cell + 2] if len(batch.offsets) else (cell, cell + 1)
    start = max(start, stop - (embedding.max_length or stop))
    share = 1 / max(stop - start, 1) if embedding.pooling != "sum" else 1
    values = batch.values if len(batch.values) else np.ones(len(batch.keys))
    return [(int(batch.keys[at]), float(values[at] * share)) for at in range(start, stop)]


class Reference:
    def __init__(self, recipe, layout, lookup, pulled):
        def leaf(array):
            return torch.tensor(array, dtype=torch.float64, requires_grad=True)

        self.recipe, self.model = recipe, recipe.model
        self.tensors = {name: leaf(each) for name, each in layout.views(pulled.dense).items()}
        self.rows = dict(zip(recipe.tables, map(leaf, pulled.rows), strict=True))
        self.counts = dict(zip(recipe.tables, pulled.counts, strict=True))
        self.index = {
            name: {int(key): at for at, key in enumerate(found.keys)}
            for name, found in zip(recipe.tables, lookup.tables, strict=True)
        }
        self.running = {}

    def loss(self, batch):
        if self.model.labels:
            return self.loss_of_labels(batch)
        logits, labels = self.logits(batch, True), torch.tensor(batch.labels).double()
        if self.model.task == "multiclass":
            losses = functional.cross_entropy(logits, labels.long(), reduction="none")
        elif self.model.task == "regression":
            losses = (logits[:, 0] - labels) ** 2
        else:
            losses = functional.binary_cross_entropy_with_logits(
                logits[:, 0], labels, reduction="none"
            )
        return (losses * torch.tensor(batch.weights) if len(batch.weights) else losses).sum()

    def predict(self, batch):
        logits = self.logits(batch, False).detach()
        if self.model.labels:
            return torch.stack([*self.by_label(logits, False).values()], 1).numpy()
        by_objective = {
            "binary": logits.sigmoid(),
            "multiclass": logits.softmax(1),
            "regression": logits,
        }
        return by_objective[self.model.task].numpy()

    def by_label(self, logits, training):
        """Training sees a scaled number, and a funnel's chances from its start."""
        names, predicted = list(self.model.labels), {}
        for number, (name, label) in enumerate(self.model.labels.items()):
            if label.task == "regression":
                mean, spread = (0, 1) if training else label.scaling
                predicted[name] = logits[:, number] * spread + mean
            elif self.model.kind == "esmm":
                first = names.index(label.given) + 1 if label.given and not training else 0
                predicted[name] = logits[:, first : number + 1].sigmoid().prod(1)
            else:
                predicted[name] = logits[:, number].sigmoid()
        return predicted

    def loss_of_labels(self, batch):
        columns = torch.tensor(np.column_stack([batch.labels, batch.more_labels])).double().T
        truth, total = dict(zip(self.model.labels, columns, strict=True)), 0
        for name, predicted in self.by_label(self.logits(batch, True), True).items():
            label = self.model.labels[name]
            if label.task == "regression":
                losses = (predicted - (truth[name] - label.scaling[0]) / label.scaling[1]) ** 2
            else:
                losses = functional.binary_cross_entropy(predicted, truth[name], reduction="none")
            if label.given and self.model.kind != "esmm":
                losses = losses * truth[label.given]
            total = total + label.weight * losses
        return (total * torch.tensor(batch.weights) if len(batch.weights) else total).sum()

    def logits(self, batch, training):
        self.training = training
        kind, dense = self.model.kind, torch.tensor(batch.dense).double()
        fields, first_order, pairs = zip(
            *(self.example(batch, row) for row in range(len(batch))), strict=True
        )
        fields = [torch.stack(column) for column in zip(*fields, strict=True)]
        x = torch.cat([*fields, dense], 1)
        has_several_logits = self.model.task == "multiclass" or self.model.labels
        if kind == "mmoe":
            return self.mmoe(x)
        if kind == "esmm":
            return self.towers([x] * len(self.model.labels), len(self.model.hidden))
        if kind == "dcn_v2":
            return self.dcn_v2(x)
        if kind == "dlrm":
            return self.dlrm(fields, dense)
        total = self.deep(x) if kind in ("dnn", "wide_deep", "deepfm") else 0
        if kind != "dnn" and has_several_logits:
            total = total + self.linear("wide", x)
            if self.model.labels and self.model.embeddings:
                total = total + self.linear("first_order_head", torch.stack(first_order)[:, None])
        elif kind != "dnn":
            total = total + self.linear("wide", dense) + torch.stack(first_order)[:, None]
        if kind in ("fm", "deepfm") and fields:
            pairs = torch.stack(pairs)
            total = total + (
                self.linear("pairs_head", pairs) if has_several_logits else pairs.sum(1)[:, None]
            )
        return total

    def example(self, batch, row):
        fields, first_order, vectors = [], torch.zeros(()).double(), []
        embeddings, queries, lists = self.model.embeddings.values(), {}, {}
        named = self.model.embeddings.items()
        for slot, (name, embedding) in itertools.product(self.recipe.data.slots, named):
            if slot not in embedding.slots:
                continue
            before = len(vectors)
            pooled = torch.zeros(3 + embedding.dim).double()
            for key, scale in keys_of(self.recipe, batch, row, slot, embedding):
                at = self.index[embedding.table][key]
                weights = self.rows[embedding.table][at]
                show, click = np.log(self.counts[embedding.table][at] + 1)
                pooled = pooled + scale * torch.cat([torch.tensor([show, click - show]), weights])
                first_order = first_order + scale * weights[0]
                vectors += [scale * weights[1:]] if embedding.dim else []
            if embedding.pooling == "attention":
                own = [each * (len(vectors) - before) for each in vectors[before:]]
                lists[len(fields)] = f"attention.{name}.{slot}", own, embedding.query
            else:
                queries[slot] = pooled[3:]
            fields.append(pooled[{"cvm": 0, "with_w": 2, "vector": 3}[embedding.output] :])
        for place, (name, own, query) in lists.items():
            fields[place] = self.attention(name, own, queries[query])
        pairs = torch.zeros(max((each.dim for each in embeddings), default=0)).double()
        if self.model.kind in ("fm", "deepfm"):
            pairs = sum((a * b for a, b in itertools.combinations(vectors, 2)), pairs)
        return fields, first_order, pairs

    def attention(self, name, vectors, query):
        pooled = torch.zeros_like(query)
        if vectors:
            k, q = torch.stack(vectors), query.expand(len(vectors), -1)
            hidden = self.linear(f"{name}.fc0", torch.cat([q, k, q - k, q * k], 1)).relu()
            pooled = ((hidden @ self.tensors[f"{name}.fc1.weight"]).softmax(0) * k).sum(0)
        return pooled if self.model.kind == "dlrm" else torch.cat([pooled, pooled * query])

    def linear(self, name, x):
        product = x @ self.tensors[f"{name}.weight"] if x.shape[1] else x.sum(1, keepdim=True)
        return product + self.tensors[f"{name}.bias"]

    def hidden(self, x, layers, prefix=""):
        for number in range(layers):
            x = self.activated(self.linear(f"{prefix}fc{number}", x), f"{prefix}norm{number}")
        return x

    def activated(self, x, name):
        if self.model.batch_norm:
            running = {
                f"{name}.{each}": self.tensors[f"{name}.{each}"].detach().clone()
                for each in ("mean", "variance")
            }
            affine = self.tensors[f"{name}.scale"], self.tensors[f"{name}.shift"]
            x = functional.batch_norm(x, *running.values(), *affine, self.training)
            self.running |= running
        return x.relu()

    def deep(self, x):
        layers = len(self.model.hidden)
        return self.linear(f"fc{layers}", self.hidden(x, layers))

    def side_by_side(self, name, xs):
        """One linear layer for each of `xs`, cut out of the tensors that they share."""
        weights = self.tensors[f"{name}.weight"]
        weights = weights if weights.dim() == 3 else weights.chunk(len(xs), 1)
        parts = zip(xs, weights, self.tensors[f"{name}.bias"].chunk(len(xs)), strict=True)
        return torch.cat([x @ weight + bias for x, weight, bias in parts], 1)

    def mlps(self, xs, layers, prefix):
        for number in range(layers):
            x = self.activated(
                self.side_by_side(f"{prefix}fc{number}", xs), f"{prefix}norm{number}"
            )
            xs = x.chunk(len(xs), 1)
        return xs

    def towers(self, xs, layers):
        return self.side_by_side("heads", self.mlps(xs, layers, "towers_"))

    def mmoe(self, x):
        layers = len(self.model.expert_hidden or self.model.hidden)
        experts = torch.stack(self.mlps([x] * self.model.experts, layers, "experts_"), 1)
        gates = self.linear("gates", x).chunk(len(self.model.labels), 1)
        mixed = [(gate.softmax(1)[:, :, None] * experts).sum(1) for gate in gates]
        return self.towers(mixed, len(self.model.tower))

    def dcn_v2(self, first):
        x = first
        for number in range(self.model.cross_layers):
            narrow = self.linear(f"cross{number}_down", x) if self.model.cross_rank else x
            x = first * self.linear(f"cross{number}_fc", narrow) + x
        if self.model.cross_structure == "stacked":
            return self.deep(x)
        return self.linear("cross_head", x) + self.deep(first)

    def dlrm(self, fields, dense):
        own, layers = [], len(self.model.bottom)
        if dense.shape[1]:
            own = [self.linear(f"bottom_fc{layers}", self.hidden(dense, layers, "bottom_")).relu()]
        dots = [(a * b).sum(1, keepdim=True) for a, b in itertools.combinations(fields + own, 2)]
        return self.deep(torch.cat(own + dots, 1))
