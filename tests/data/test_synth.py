import numpy as np
import pytest

from pdtrain.core.errors import InputError
from pdtrain.data.synth import synthesize
from tests.data.reading import read, resolved


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_data_of_different_seeds_shares_one_planted_signal(tmp_path):
    rates = []
    for seed in (1, 2):
        folder = tmp_path / str(seed)
        synthesize(folder, 20_000, seed)
        recipe = resolved(folder / "train", eval=str(folder / "eval.tsv"))
        batch = read(recipe)
        assert (recipe.data.format, len(batch), len(read(recipe, "eval"))) == (
            "criteo",
            20_000,
            2000,
        )
        assert abs(batch.labels.mean() - 0.25) < 0.02
        keys = batch.keys.reshape(-1, 26)[:, [8, 16, 19]]  # columns with few ids
        rates.append([batch.labels[(keys == key).any(axis=1)].mean() for key in np.unique(keys)])
    assert rates[0] != rates[1] and np.corrcoef(rates)[0, 1] > 0.9


def test_it_can_be_repeated_but_never_replaces_other_data(tmp_path):
    synthesize(tmp_path, 100, 1)
    before = contents(tmp_path)
    synthesize(tmp_path, 100, 1)
    with pytest.raises(InputError, match="holds other data"):
        synthesize(tmp_path, 100, 2)
    assert contents(tmp_path) == before
