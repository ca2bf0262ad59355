"""One-process PyTorch baseline for mmoe, trained from pre-parsed tensors.

Its experts and towers are batched products, and not a loop over modules.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from common import BATCH, Meter
from score import auc
from torch import Tensor, nn
from torch_single import load

LABELS, EXPERTS, INPUTS = 3, 4, 26 * 8 + 13


class Stacked(nn.Module):
    """A linear layer for each matrix of a stack."""

    def __init__(self, count: int, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight, self.bias = (
            nn.Parameter(torch.empty(count, rows, outputs).uniform_(-1, 1) / inputs**0.5)
            for rows in (inputs, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x, self.weight)


class Mmoe(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(INPUTS, EXPERTS * 64), Stacked(EXPERTS, 64, 32)
        self.gates = nn.Linear(INPUTS, LABELS * EXPERTS)
        self.towers = nn.Sequential(Stacked(LABELS, 32, 64), nn.ReLU(), Stacked(LABELS, 64, 1))

    def forward(self, rows: Tensor, numerics: Tensor) -> Tensor:
        x = torch.cat([rows.flatten(1), numerics], 1)
        hidden = self.first(x).relu().view(-1, EXPERTS, 64).transpose(0, 1)
        experts = self.second(hidden).relu().transpose(0, 1)
        mixed = torch.bmm(self.gates(x).view(-1, LABELS, EXPERTS).softmax(2), experts)
        return self.towers(mixed.transpose(0, 1))[:, :, 0].T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("labels", type=Path, help="the training rows' labels, as .npy")
    parser.add_argument("--threads", type=int, default=2)
    args, meter = parser.parse_args(), Meter()
    torch.manual_seed(0)
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)
    torch.sparse.check_sparse_tensor_invariants.disable()
    (all_ids, all_numerics, _), test, size = load(args.data)
    train = all_ids, all_numerics, torch.from_numpy(np.load(args.labels)).float()
    model, table = Mmoe(), nn.Embedding(size, 8, padding_idx=0, sparse=True)
    nn.init.uniform_(table.weight[1:], -0.01, 0.01)
    optimizers = [
        torch.optim.Adagrad(table.parameters(), 0.05, initial_accumulator_value=1e-5),
        torch.optim.Adam(model.parameters(), 1e-3, fused=True),
    ]
    began = time.perf_counter()
    for ids, numerics, labels in zip(*(tensor.split(BATCH) for tensor in train), strict=True):
        logits = model(table(ids), numerics)
        (LABELS * nn.functional.binary_cross_entropy_with_logits(logits, labels)).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    seconds = time.perf_counter() - began
    with torch.no_grad():
        scores = model(table(test[0]), test[1])[:, 0]
    meter.report(
        peer=f"torch {torch.__version__} {args.threads}t",
        samples_per_s=round(len(all_ids) / seconds),
        auc=auc(test[2].numpy(), scores.numpy()),
    )


if __name__ == "__main__":
    main()
