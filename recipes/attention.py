"""Self-attention across slots, beside an MLP: a model that no built-in kind expresses."""

import torch
from torch import Tensor, nn


class SlotAttention(nn.Module):
    def __init__(
        self, slots: dict[str, int], dense: int, outputs: int, heads: int = 2, hidden: int = 128
    ) -> None:
        super().__init__()
        (dim,) = set(slots.values())  # attention needs vectors of one width
        flat = len(slots) * dim
        self.identities = nn.Parameter(0.01 * torch.randn(len(slots), dim))
        self.attention = nn.MultiheadAttention(dim, heads, batch_first=True)
        self.mlp = nn.Sequential(
            nn.Linear(2 * flat + dense, hidden),
            nn.LayerNorm(hidden),
            nn.ReLU(),
            nn.Dropout(0.1),
            nn.Linear(hidden, outputs),
        )

    def forward(self, embeddings: dict[str, Tensor], dense: Tensor) -> Tensor:
        vectors = torch.stack(list(embeddings.values()), dim=1)  # rows × slots × dim
        marked = vectors + self.identities
        attended, _ = self.attention(marked, marked, vectors, need_weights=False)
        return self.mlp(torch.cat([vectors.flatten(1), attended.flatten(1), dense], dim=1))
