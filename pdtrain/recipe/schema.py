"""The whole recipe.

A recipe is *resolved* once the check has filled in all that was left out: files are listed by
absolute path, columns and slots by name, and every embedding has its table.
"""

from typing import Annotated

from pdtrain.core.builtin.models import MODELS
from pdtrain.core.builtin.objectives import Target
from pdtrain.recipe.cluster import Cluster
from pdtrain.recipe.data import Data
from pdtrain.recipe.declare import Duration, Section, limits, setting
from pdtrain.recipe.metrics import Metrics
from pdtrain.recipe.model import Label, Model
from pdtrain.recipe.tables import Table
from pdtrain.recipe.train import Train


class JobSection(Section, frozen=True, kw_only=True):
    """[job]: the job's name and seed."""

    name: Annotated[
        Annotated[str, limits(min_length=1, max_length=200)] | None,
        setting("free", "The job's name. Default: the recipe file's."),
    ] = None
    seed: Annotated[
        int,
        limits(ge=0, le=2**63 - 1),
        setting("new job", "Decides the shuffle, the initial values and every other draw."),
    ] = 0


class CheckpointSection(Section, frozen=True, kw_only=True):
    """[checkpoint]: when and where checkpoints are saved, and how many stay."""

    every: Annotated[
        Duration | Annotated[int, limits(ge=0)],
        setting("free", "A duration, or a number of steps. 0 saves no periodic checkpoints."),
    ] = "5m"
    keep: Annotated[int, limits(ge=1), setting("free", "How many periodic checkpoints stay.")] = 3
    max_deltas: Annotated[
        int, limits(ge=0, le=100), setting("free", "The most deltas that follow a full checkpoint.")
    ] = 4
    delta_share: Annotated[
        float,
        limits(ge=0, le=10),
        setting(
            "free",
            "A stream, in place of `max_deltas`: a full checkpoint is due once the deltas since "
            "the last have this share of its size.",
        ),
    ] = 0.5
    dir: Annotated[
        str | None,
        setting(
            "new job",
            "A folder or an `s3://` URL. Default: `checkpoints/` in the job directory.",
            path=True,
        ),
    ] = None


class TimersSection(Section, frozen=True, kw_only=True):
    """[timers]: whether nodes time their work."""

    enabled: Annotated[bool, setting("free", "Whether nodes time their work.")] = True


class Recipe(Section, frozen=True, kw_only=True):
    """Everything that describes a job: its data, model, training and cluster."""

    fleet_config: Annotated[
        str | None,
        setting("new job", "PSLIB's `config_fleet.py`, or its JSON: table settings.", path=True),
    ] = None
    job: JobSection = JobSection()
    cluster: Cluster = Cluster()
    data: Data
    model: Model = Model()
    tables: Annotated[
        dict[str, Table], setting("new job", "Sparse tables by name. Default: one per embedding.")
    ] = {}
    train: Train = Train()
    checkpoint: CheckpointSection = CheckpointSection()
    timers: TimersSection = TimersSection()
    metrics: Metrics = Metrics()

    @property
    def lanes(self) -> int:
        return self.train.lanes or self.cluster.trainers

    @property
    def targets(self) -> list[Target]:
        """What the model is trained for."""
        data, model, architecture = self.data, self.model, MODELS[self.model.kind]
        if len(names := data.labels) < 2:
            objective = architecture.objective or model.task
            return [Target(data.first_label, objective, data.label_units, data.positive)]
        targets = list[Target]()
        for name in names:
            label = model.labels.get(name, Label())
            objective = (targets and architecture.later_objective) or label.task or model.task
            units = label.scaling if isinstance(label.scaling, tuple) else None
            given = names.index(label.given) if label.given in names else None
            targets.append(Target(name, objective, units, label.positive, label.weight, given))
        return targets

    @property
    def target(self) -> Target:
        """The first target. Its label feeds the tables' `click`, and its metrics lead."""
        return self.targets[0]

    @property
    def logit_count(self) -> int:
        """The logits of a row: one for each label, or for each class."""
        return (self.model.classes or 2) if self.target.is_class else len(self.targets)

    @property
    def prediction_names(self) -> list[str]:
        """In a resolved recipe: what each column of a prediction is for, a label or a class."""
        return self.data.class_names or self.data.labels or ["prediction"]

    def threads_of_trainer(self, cores: int, *, is_whole_job_here: bool) -> int:
        """By default, those of a host's `cores` that a trainer has asked for or others leave."""
        cluster = self.cluster
        if cluster.trainer_threads or cluster.blas_threads > 1:
            return cluster.trainer_threads or cluster.blas_threads
        if cluster.launcher not in ("local", "manual"):
            cores = min(cores, cluster.resources.trainer.cpus or 1)
        elif is_whole_job_here:
            # In `sync` the pservers rest while the trainers compute.
            cores -= 0 if self.train.mode == "sync" else cluster.pservers
            cores //= min(cluster.trainers, self.lanes)
        return max(1, cores)

    def slots_of(self, table: str) -> list[str]:
        """In a resolved recipe: the slots whose keys are looked up in this table."""
        users = (each for each in self.model.embeddings.values() if each.table == table)
        return list(dict.fromkeys(slot for each in users for slot in each.slots))

    def needs_counts(self, table: str) -> bool:
        """Say whether the model reads this table's show and click."""
        embeddings = self.model.embeddings.values()
        is_read = any(each.table == table and each.output == "cvm" for each in embeddings)
        return is_read or (table == self.target_table and self.tables[table].has_counters)

    @property
    def target_table(self) -> str | None:
        """In a resolved `two_tower` recipe: the table whose `click` counts an item as a target."""
        ranks = {
            name: (not table.has_counters, bool(table.frozen))
            for name, table in self.tables.items()
            if self.model.item and self.model.item[0] in self.slots_of(name)
        }
        return min(ranks, key=ranks.__getitem__, default=None)

    @property
    def lanes_notice(self) -> str | None:
        """Say so if there are more trainers than can train."""
        if self.cluster.trainers <= self.lanes:
            return None
        return (
            f"train.lanes = {self.lanes} is too low: only {self.lanes} of the "
            f"{self.cluster.trainers} trainers can train, and the others only stand by. "
            "More lanes need a new job (`launch --from`)"
        )
