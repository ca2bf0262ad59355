"""recipes/history.toml and recipes/two_tower.toml on MovieTweetings, beside simpler rankings."""

import collections
import csv
import gzip
import itertools
import statistics
from pathlib import Path

from harness import RECIPES, Figures, data_set, result_of


def rows_of(path: str) -> list[dict[str, str]]:
    with gzip.open(path, "rt") as file:
        return list(csv.DictReader(file))


def recall_of_popularity(train: str, test: str) -> float:
    """Give each user the 20 most frequent targets that are not in their history."""
    popular = [
        item for item, _ in collections.Counter(x["item"] for x in rows_of(train)).most_common()
    ]

    def is_hit(row: dict[str, str]) -> bool:
        unseen = itertools.filterfalse(set(row["history"].split("|")).__contains__, popular)
        return row["item"] in itertools.islice(unseen, 20)

    return statistics.fmean(map(is_hit, rows_of(test)))


def run(work: Path) -> Figures:
    data = data_set("movietweetings")
    ranked, following = (
        {"data__train": f"{data}/{name}-train.csv.gz", "data__eval": f"{data}/{name}-test.csv.gz"}
        for name in ("rank", "next")
    )
    attention, mean = RECIPES / "history.toml", work / "mean.toml"
    mean.write_text(attention.read_text().replace('"attention"\nquery = "item"', '"mean"'))
    following["data__items"] = list(following.values())
    return {
        "attention": result_of(work, attention, **ranked)["eval"],
        "mean": result_of(work, mean, **ranked)["eval"],
        "two_tower": result_of(work, RECIPES / "two_tower.toml", **following)["eval"],
        "popularity": {"recall@20": recall_of_popularity(*following["data__items"])},
    }
