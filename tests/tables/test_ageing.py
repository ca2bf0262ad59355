import numpy as np
import pytest

from pdtrain.tables.row_chunks import aged
from tests.tables.helpers import content, make, random_push, saved

EVICTING = {"delete_threshold": 0.3, "delete_after_unseen_days": 1, "embedx_threshold": 2}


@pytest.mark.parametrize(
    "settings",
    [
        EVICTING,
        EVICTING | {"max_rows": 2048},
        EVICTING | {"accessor": "DownpourCtrDoubleAccessor"},
        {"accessor": "DownpourSparseValueAccessor", "delete_after_unseen_days": 1},
    ],
    ids=["evicting", "with a row limit", "doubles", "plain"],
)
def test_a_live_table_ages_as_its_checkpoint_would_and_trains_on_alike(settings):
    live, random, evicted = make(dim=4, **settings), np.random.default_rng(0), 0
    loaded = make(dim=4, **settings)
    for day in range(4):
        push = random_push(live, random, 3000, 20_000)
        for table in (live, loaded):
            table.push([push], day, 1.0)
        chunks, loaded, before = saved(loaded), make(dim=4, **settings), live.rows
        for chunk in chunks:
            loaded.load(aged(chunk, live.spec, 1))
        live.age()
        evicted += before - live.rows
        assert (content(live), live.admitted) == (content(loaded), loaded.admitted)
    assert evicted > 500 and live.rows > 500
