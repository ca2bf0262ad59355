"""The recipe's [train] section."""

import json
import math
from typing import Annotated, Literal

from pdtrain.core.builtin.metrics import STOPPING_METRICS
from pdtrain.core.builtin.rules import DENSE_RULES, DenseRuleName
from pdtrain.core.elementary import cosine, exp, log
from pdtrain.recipe.declare import Section, limits, matching, setting

Mode = Literal["sync", "async", "ssp", "geo"]
DecayRate = Annotated[float, limits(ge=0, lt=1)]
Count = Annotated[int, limits(ge=1)]
StoppingMetric = Annotated[
    str,
    matching(
        rf"^(.+\.)?({'|'.join(STOPPING_METRICS)})$",
        f"one of {', '.join(map(json.dumps, STOPPING_METRICS))}",
    ),
]


class Optimizer(Section, frozen=True, kw_only=True):
    """[train.optimizer]: the rule that updates dense parameters."""

    name: Annotated[
        DenseRuleName,
        setting("fixed", "The rule for dense parameters. It gets the mean gradient of a step."),
    ] = "adam"
    lr: Annotated[float, limits(ge=0), setting("restore", "The learning rate.")] = 1e-3
    momentum: Annotated[DecayRate, setting("restore", "`momentum`: the velocity's decay.")] = 0.9
    beta1: Annotated[DecayRate, setting("restore", "`adam`: the first moment's decay.")] = 0.9
    beta2: Annotated[DecayRate, setting("restore", "`adam`: the second moment's decay.")] = 0.999
    epsilon: Annotated[
        float, limits(gt=0), setting("restore", "`adagrad`, `adam`: added to the denominator.")
    ] = 1e-8

    @property
    def state_arrays(self) -> int:
        """How many values of state, all zero at first, the rule keeps for each parameter."""
        return DENSE_RULES[self.name].arrays


class Schedule(Section, frozen=True, kw_only=True):
    """[train.schedule]: the warm-up and decay of all learning rates."""

    warmup_steps: Annotated[
        int,
        limits(ge=0),
        setting("restore", "All learning rates rise linearly over the job's first steps."),
    ] = 0
    decay: Annotated[
        Literal["none", "linear", "cosine", "exponential"],
        setting("restore", "How all learning rates fall after the warm-up."),
    ] = "none"
    end_step: Annotated[
        Count | None,
        setting(
            "restore", "How many of the job's own steps end the decay. Default: all, at launch."
        ),
    ] = None
    end_factor: Annotated[
        float,
        limits(gt=0, le=1),
        setting("restore", "The share of each rate that is left by then."),
    ] = 0.1

    def factor(self, step: int) -> float:
        """Return what the learning rates are multiplied by once the job has done `step` steps."""
        if step < self.warmup_steps:
            return (step + 1) / self.warmup_steps
        if self.decay == "none" or self.end_step is None:
            return 1.0
        done = min(1.0, (step - self.warmup_steps) / max(1, self.end_step - self.warmup_steps))
        if self.decay == "exponential":
            return exp(done * log(self.end_factor))
        left = 1 - done if self.decay == "linear" else (1 + cosine(math.pi * done)) / 2
        return self.end_factor + (1 - self.end_factor) * left


class EarlyStopping(Section, frozen=True, kw_only=True):
    """[train.early_stopping]: when training ends for lack of improvement."""

    patience: Annotated[
        int,
        limits(ge=0),
        setting("restore", "Stop after this many epochs without a better metric. 0 never stops."),
    ] = 0
    metric: Annotated[
        StoppingMetric | None,
        setting(
            "restore",
            "What to watch. Default: `auc`, `rmse` or `accuracy`, by the task. Of several labels "
            "it is the first's, unless it is written as in `buy.auc`.",
        ),
    ] = None
    min_delta: Annotated[
        float, limits(ge=0), setting("restore", "The least gain that counts as better.")
    ] = 0.0


class Train(Section, frozen=True, kw_only=True):
    """[train]: the mode, the epochs, the batches and the regularisation."""

    mode: Annotated[Mode, setting("new job", "How lanes wait for each other.")] = "sync"
    epochs: Annotated[
        int, limits(ge=1, le=10_000), setting("restore", "Passes over the training data.")
    ] = 1
    batch_size: Annotated[
        int, limits(ge=1, le=65_536), setting("restore", "Rows per lane and step.")
    ] = 512
    lanes: Annotated[
        Annotated[int, limits(ge=1, le=1024)] | None,
        setting("new job", "Logical trainers. Default: `cluster.trainers` at the first launch."),
    ] = None
    staleness: Annotated[
        int,
        limits(ge=0),
        setting("restore", "`ssp`: how many steps a lane may be ahead of another."),
    ] = 4
    local_steps: Annotated[
        int, limits(ge=1, le=1000), setting("restore", "`geo`: the batches of one round.")
    ] = 16
    clip_norm: Annotated[
        float,
        limits(ge=0),
        setting("restore", "The largest norm of a lane's mean gradient. 0 does not clip."),
    ] = 0.0
    l2_dense: Annotated[
        float, limits(ge=0), setting("restore", "L2 on dense weights: adds `l2_dense`·w per row.")
    ] = 0.0
    l2_embeddings: Annotated[
        float,
        limits(ge=0),
        setting("restore", "L2 on sparse rows: adds `l2_embeddings`·w each time a key occurs."),
    ] = 0.0
    optimizer: Optimizer = Optimizer()
    schedule: Schedule = Schedule()
    early_stopping: EarlyStopping = EarlyStopping()
