"""Turn the MovieTweetings log into examples: python movietweetings.py ratings.dat FOLDER.

The log has lines of user::movie::rating::time. The data is by Dooms, De Pessemier and Martens.
"""

import sys
from pathlib import Path

import pandas as pd

columns, folder = ["user", "item", "rating", "time"], Path(sys.argv[2])
log = pd.read_csv(sys.argv[1], sep="::", names=columns, dtype={"item": str}, engine="python")
log = log[log.groupby("user")["item"].transform("size") >= 5].sort_values(["user", "time"])

# A row for each film but a user's first, with the films before it. A user's last is the test.
rows = []
for user, films in log.groupby("user")["item"].agg(list).items():
    for at in range(1, len(films)):
        part = "test" if at == len(films) - 1 else "train"
        rows.append((part, user, "|".join(films[:at][-50:]), films[at]))
watched = pd.DataFrame(rows, columns=["part", "user", "history", "item"])

# Ranking also needs rows with label 0: films that the user never rated, drawn by their
# popularity in the training rows.
others, rated = watched.copy(), pd.MultiIndex.from_frame(log[["user", "item"]])
popular = watched["item"][watched["part"] == "train"]
for seed in range(100):
    is_rated = pd.MultiIndex.from_frame(others[["user", "item"]]).isin(rated)
    drawn = popular.sample(is_rated.sum(), replace=True, random_state=seed)
    others.loc[is_rated, "item"] = drawn.to_numpy()
ranked = pd.concat([watched.assign(watched=1), others.assign(watched=0)]).sort_index(kind="stable")

folder.mkdir(exist_ok=True)
for name, table in (("next", watched), ("rank", ranked)):
    for part, examples in table.groupby("part"):
        examples.drop(columns="part").to_csv(folder / f"{name}-{part}.csv", index=False)
log[["item"]].drop_duplicates().to_csv(folder / "items.csv", index=False)
