import json
from types import SimpleNamespace

import pytest

from tests.serving.saved import make_rows, train_and_save, write_csv


def flipped(rows):
    return [row | {"label": 1 - row["label"]} for row in rows]


@pytest.fixture(scope="session")
def models(tmp_path_factory, saved):
    """Two good models, one that has learnt little, one of flipped labels, and rows to judge on."""
    folder, rows = tmp_path_factory.mktemp("models"), make_rows(3000, 5)
    blind = [row | {"user": f"u{int(row['user'][1:]) % 6}x"} for row in make_rows(2000, 3)]
    return SimpleNamespace(
        first=saved,
        second=train_and_save(folder / "second", make_rows(2000, 2)),
        weak=train_and_save(folder / "weak", blind),
        flipped=train_and_save(folder / "flipped", flipped(make_rows(2000, 4))),
        rows=write_csv(folder / "rows.csv", rows),
        flipped_rows=write_csv(folder / "flipped.csv", flipped(rows)),
    )


@pytest.fixture
def live(tmp_path):
    return tmp_path / "live"


@pytest.fixture
def publish(run, live):
    def invoke(model, *options):
        checkpoint = getattr(model, "checkpoint", model)
        return json.loads(run("publish", checkpoint, live, "--json", *options).stdout)

    return invoke
