"""One table with a column of every kind, and what `init` makes of each."""

import csv
import tomllib

import numpy as np
import pytest

from pdtrain.check.init.propose import propose
from tests.data.reading import resolved

ROWS = 4000


def columns():
    random = np.random.default_rng(0)

    def skewed(count):
        return np.minimum(random.geometric(4 / count, ROWS), count)

    def lists(separator, least, most, form="{}"):
        lengths = random.integers(least, most + 1, ROWS)
        return [form.format(separator.join(map(str, random.integers(1, 90, n)))) for n in lengths]

    hidden_id, hidden_amount = skewed(200), random.integers(20_000, 90_000, ROWS)
    logits = 1.5 * random.normal(size=201)[hidden_id] + (hidden_amount - 55_000) / 20_000
    day, seconds = random.integers(1, 21, ROWS), random.integers(0, 10**7, ROWS)
    return {
        "click": (random.logistic(size=ROWS) < logits).astype(int),
        "a": hidden_id,
        "b": hidden_amount,
        "c": skewed(200),
        "movie": skewed(200),
        "user_id_hashed": skewed(200),
        "item:token": skewed(200),
        "user_views": random.integers(10_000, 99_999, ROWS),
        "created": 1_600_000_000 + seconds,
        "d": 1_600_000_000_000 + 1000 * seconds,
        "seen": np.datetime64("2024-01-01T00:00:00") + seconds,
        "order_id": 1_600_000_000 + 997 * skewed(200),
        "day": [f"2024-03-{each:02}" for each in day],
        "weekday": day % 7,
        "city": random.choice(["New York", "Portland, OR", "Los Angeles"], ROWS),
        "carets": lists("^", 10, 10),
        "commas": lists(",", 1, 3),
        "spaces": lists(" ", 2, 4),
        "brackets": lists(", ", 0, 4, "[{}]"),
        "padded": ["|".join([*each.split(), *"000"][:4]) for each in lists(" ", 1, 4)],
        "vector": [" ".join(f"{x:.3f}" for x in row) for row in random.normal(size=(ROWS, 6))],
        "is_like": random.integers(0, 2, ROWS),
    }


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    table, path = columns(), tmp_path_factory.mktemp("init") / "rows.csv"
    with open(path, "w", newline="") as file:
        csv.writer(file).writerows([table, *zip(*table.values(), strict=True)])
    return path


@pytest.fixture(scope="module")
def proposal(path):
    proposal = propose([str(path)], [], path.parent)
    assert not proposal.problems
    return proposal


@pytest.fixture(scope="module")
def data(proposal):
    return tomllib.loads(proposal.text)["data"]


def test_ids_are_told_from_amounts_by_their_names_or_by_the_labels(data):
    assert data["dense"] == ["b", "c", "user_views", "vector"]
    assert {"a", "movie", "user_id_hashed", "item:token", "order_id"} <= set(data["sparse"])


def test_points_in_time_are_left_out(data):
    assert data["ignore"] == ["created", "d", "seen"]


def test_lists_are_found_however_they_are_written(proposal, data):
    separators = {"carets": "^", "commas": ",", "spaces": " ", "brackets": ",", "padded": "|"}
    assert data["lists"] == separators | {"vector": " "}
    assert data["spelling"] == {"padded": {"padding": "0"}}
    assert tomllib.loads(proposal.text)["model"]["embeddings"]["features"]["pooling"] == "mean"


def test_single_numbers_get_bins_too(data):
    assert data["buckets"] == dict.fromkeys(["b", "c", "user_views"], "auto")


def test_a_date_is_crossed_with_what_varies_within_a_day_and_has_few_values(data):
    assert data["crosses"] == [["day", "city"], ["day", "is_like"]]


def test_another_label_among_the_inputs_is_noted(proposal):
    assert sum("other labels: is_like." in each for each in proposal.notices) == 1


def test_a_recipe_that_names_no_columns_keeps_the_plainer_guesses(path):
    data = resolved(path, ignore=["commas"]).data
    assert {"a", "movie", "item:token"} <= set(data.dense) and "spaces" not in data.lists
    assert not data.buckets
