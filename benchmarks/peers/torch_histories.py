"""One-process PyTorch baselines for attention and two_tower, trained from pre-parsed tensors.

Histories are not padded, and one table with sparse gradients is read once a step.
"""

import argparse
import time
from pathlib import Path

import polars as pl
import torch
from common import BATCH, Meter
from torch import Tensor, nn
from torch.nn import functional

Rows = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]  # users, items, history, lengths, labels


def load(path: Path) -> tuple[list[Rows], int]:
    """Return the batches, and the size of the table: its items, and then its users."""
    frame = pl.read_csv(path, schema_overrides={"history": pl.String})
    lists = frame["history"].str.split("|").cast(pl.List(pl.Int64))
    history = lists.explode().to_torch()
    users, items = frame["user"].to_torch(), frame["item"].to_torch()
    users = users + 1 + max(items.max(), history.max())
    lengths = lists.list.len().cast(pl.Int64).to_torch().split(BATCH)
    histories = history.split([int(each.sum()) for each in lengths])
    labels = frame["click"].to_torch().float().split(BATCH)
    batches = zip(users.split(BATCH), items.split(BATCH), histories, lengths, labels, strict=True)
    return list(batches), int(users.max()) + 1


def mlp(inputs: int, *widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for width in widths:
        layers += [nn.Linear(inputs, width), nn.ReLU()]
        inputs = width
    return nn.Sequential(*layers[:-1])


class Attention(nn.Module):
    dim = 16

    def __init__(self, size: int) -> None:
        super().__init__()
        self.score, self.deep = mlp(4 * self.dim, 32, 1), mlp(4 * self.dim, 128, 64, 1)

    def forward(self, users: Tensor, items: Tensor, keys: Tensor, rows: Rows) -> Tensor:
        owners = torch.repeat_interleave(rows[3])
        queries = items.index_select(0, owners)
        scores = self.score(torch.cat([queries, keys, queries - keys, queries * keys], 1))
        tops = torch.segment_reduce(scores.detach(), "max", lengths=rows[3])
        powers = (scores - tops.index_select(0, owners)).exp()
        norms = torch.zeros_like(tops).index_add(0, owners, powers)
        pooled = torch.zeros_like(items).index_add(0, owners, powers * keys) / norms
        logits = self.deep(torch.cat([users, pooled, pooled * items, items], 1))
        return functional.binary_cross_entropy_with_logits(logits[:, 0], rows[4])


class TwoTower(nn.Module):
    dim = 32

    def __init__(self, size: int) -> None:
        super().__init__()
        self.query, self.item = mlp(2 * self.dim, 128, 64), mlp(self.dim, 128, 64)
        self.targets = torch.zeros(size)

    def forward(self, users: Tensor, items: Tensor, keys: Tensor, rows: Rows) -> Tensor:
        ids, lengths = rows[1], rows[3]
        sums = torch.zeros_like(items).index_add(0, torch.repeat_interleave(lengths), keys)
        queries = functional.normalize(self.query(torch.cat([users, sums / lengths[:, None]], 1)))
        logs, items = self.targets[ids].log1p(), functional.normalize(self.item(items))
        logits = torch.addmm(-logs, queries / 0.1, items.T)
        logits.masked_fill_((ids[:, None] == ids).fill_diagonal_(False), -torch.inf)
        self.targets.index_add_(0, ids, torch.ones(len(ids)))
        return functional.cross_entropy(logits, torch.arange(len(ids)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", choices=["attention", "two_tower"], required=True)
    parser.add_argument("--threads", type=int, default=2)
    args, meter = parser.parse_args(), Meter()
    torch.manual_seed(0)
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)
    torch.sparse.check_sparse_tensor_invariants.disable()
    batches, size = load(args.data)
    model = {"attention": Attention, "two_tower": TwoTower}[args.model](size)
    table = nn.Embedding(size, model.dim, sparse=True)
    nn.init.uniform_(table.weight, -0.01, 0.01)
    optimizers = [
        torch.optim.Adagrad(table.parameters(), 0.05, initial_accumulator_value=BATCH**-2),
        torch.optim.Adam(model.parameters(), 1e-3, fused=True),
    ]
    began, total = time.perf_counter(), 0.0
    for rows in batches:
        loss = model(*table(torch.cat(rows[:3])).split([*map(len, rows[:3])]), rows)
        loss.backward()
        total += loss.item()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    seconds = time.perf_counter() - began
    meter.report(
        peer=f"torch {torch.__version__} {args.threads}t",
        model=args.model,
        samples_per_s=round(sum(len(rows[0]) for rows in batches) / seconds),
        loss=total / len(batches),
    )


if __name__ == "__main__":
    main()
