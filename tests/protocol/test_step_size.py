"""The sizes that are worked out beforehand, against those of real frames."""

from types import SimpleNamespace

import numpy as np
import pytest

from pdtrain.check.model import dense_layout
from pdtrain.check.recipe import check_recipe
from pdtrain.core.errors import RecipeError
from pdtrain.core.progress import Progress
from pdtrain.data.input.indexed.dataset import IndexedDataset
from pdtrain.master import commands
from pdtrain.protocol.frames import MAX_FRAME_BYTES, Packer
from pdtrain.protocol.messages import Answer, Restore, Scale, StepRequest
from pdtrain.protocol.step_size import StepSize
from pdtrain.pserver.events import SendAnswer
from pdtrain.pserver.process import PserverProcess
from pdtrain.pserver.shard import GeoShard, GradientShard
from pdtrain.recipe.load import load_recipe, to_tree, with_overrides
from pdtrain.telemetry.timers import Timers
from pdtrain.trainer.compute import GradientModel
from pdtrain.trainer.geo import GeoModel
from pdtrain.transport.step_channel import FramedSteps

WIDE = ["model.hidden=[8500, 8500]", "cluster.launcher=manual"]


def checked(site, *overrides):
    return check_recipe(load_recipe(site.path / "recipe.toml", overrides)).recipe


@pytest.mark.parametrize(
    "setting", ["cluster.wire=fp32", "cluster.wire=fp16", "cluster.wire=bf16", "train.mode=geo"]
)
def test_the_bound_is_just_above_the_real_frames(site, setting):
    admitted = ["tables.features.dim=200", "tables.features.embedx_threshold=0"]
    recipe = checked(site, setting, "cluster.pservers=1", *admitted)
    is_geo, timers, dense = "geo" in setting, Timers(enabled=False), dense_layout(recipe)
    model = GeoModel(recipe, timers, 0) if is_geo else GradientModel(recipe, timers)
    shard = (GeoShard if is_geo else GradientShard)(recipe, dense, 0, 0, None, 1, timers)
    batch = model.prepare(
        [IndexedDataset(recipe, "train", None).read(0, 0).take(0, 900)], training=True
    )
    [pull], counts = model.encode(None, batch), [len(each.keys) for each in batch.content[1].tables]
    pulled, answer = shard.pull(shard.decode(pull, None, 0, pull=True)[1], b"")
    [step] = model.encode(model.compute(0, Progress(), batch, [answer]), batch)

    def size(message, payload):
        return len(Packer().pack(message, [payload]).data)

    request = size(StepRequest(1, 1, 0, 1, 0, Progress(), 900, True), step)
    bound = StepSize.for_training(recipe, dense).bytes_of(counts)
    assert size(Answer(1), answer) < request < bound - 7000 < request + 1500
    pushed, _ = shard.decode(step, pulled, 900, pull=True)
    shard.apply([pushed], 0, 0)  # an evaluation reads no vector of an unseen key
    evaluated = size(Answer(1), shard.pull_for_evaluation(pull, b""))
    assert evaluated < StepSize.for_evaluation(recipe, dense).bytes_of(counts) < evaluated + 12_000


@pytest.mark.parametrize("setting", ["cluster.wire=fp32", "cluster.wire=fp16", "train.mode=geo"])
def test_dense_parameters_beyond_a_frame_are_refused_with_a_fix_that_works(site, setting):
    """Evaluation reads them at full width, and `geo` with their optimizer's state."""
    with pytest.raises(RecipeError, match=r"^cluster.pservers: .* limit is 256 MiB") as caught:
        checked(site, *WIDE, setting, "cluster.pservers=1")
    fix = str(caught.value).partition("--set ")[2].partition(")")[0]
    assert checked(site, *WIDE, setting, fix).cluster.pservers == (5 if "geo" in setting else 2)


def test_the_master_refuses_to_scale_or_restore_down_to_such_a_size(site):
    recipe = checked(site, *WIDE, "cluster.pservers=3")
    spec = SimpleNamespace(layout=dense_layout(recipe))
    state = SimpleNamespace(recipe=recipe, spec=spec, scale_to=None)
    commands.check_scale(state, Scale(pservers=2))
    with pytest.raises(RecipeError, match="Use 2 or more"):
        commands.check_scale(state, Scale(pservers=1))
    smaller = to_tree(with_overrides(recipe, ["cluster.pservers=1"]))
    with pytest.raises(RecipeError, match="Use 2 or more"):
        commands.restored(state, Restore(1, (), 0.0, smaller, 0))


def test_a_pserver_drops_an_answer_that_no_frame_can_hold():
    faults, rows = [], np.zeros(MAX_FRAME_BYTES // 4, np.float32)
    channel = SimpleNamespace(log_malformed=faults.append, socket=0, address="", listening_on="")
    channel.send = None
    process = SimpleNamespace(_channel=FramedSteps(channel), _timers=Timers(enabled=False))
    PserverProcess._carry_out(process, SendAnswer(b"", Answer(1), rows))
    assert "over the limit of 256 MiB" in str(*faults)
