"""A small log of users, each of whom mostly takes items of one topic, and recipes for it."""

import random

from tests.support.site import Site

ITEMS, TOPICS = 120, 6
_DATA = """
[data]
train = "train.csv"
eval = "eval.csv"
dense = ["price", "hour"]
sparse = ["user", "history", "item", "brand"]
lists = { history = "|" }
namespaces = { history = "item" }
"""
_REST = """
embeddings.ids = { slots = ["user", "item", "brand"], dim = 8 }

[tables.ids]
embedx_threshold = 2

[train]
batch_size = 32
epochs = 2
"""
RECIPES = {
    "attention": f"""{_DATA}label = "click"
[model]
kind = "deepfm"
hidden = [16]
embeddings.all = {{ slots = ["history"], table = "ids", pooling = "attention", query = "item" }}
embeddings.last = {{ slots = ["history"], pooling = "attention", query = "brand", max_length = 2 }}
{_REST}""",
    "two_tower": f"""{_DATA}items = "items.csv"
exclude = "history"
buckets = {{ price = [2, 5] }}
[model]
kind = "two_tower"
item = ["item", "brand", "price"]
hidden = [16, 8]
embeddings.last = {{ slots = ["history", "price_bucket"], table = "ids", max_length = 2 }}
{_REST}""",
}


def item_cells(item):
    return f"i{item},b{item % TOPICS},{item % 7 + 0.5}"


def write_log(path, rows, seed):
    draw, lines = random.Random(seed), ["click,user,hour,history,item,brand,price"]
    for _ in range(rows):
        user, click = draw.randrange(60), draw.random() < 0.8
        *history, item = draw.sample(range(user % TOPICS, ITEMS, TOPICS), draw.randrange(1, 8))
        cells = item_cells(item if click else draw.randrange(ITEMS))
        seen = "|".join(f"i{each}" for each in history)
        lines.append(f"{click:d},u{user},{draw.randrange(24)},{seen},{cells}")
    path.write_text("\n".join(lines) + "\n")


def site_with_log(path, model, rows):
    site = Site(path, 0)
    write_log(site.path / "train.csv", rows, 0)
    write_log(site.path / "eval.csv", 300, 1)
    items = [f"Item {item},{item_cells(item)}\n" for item in range(ITEMS)]
    (site.path / "items.csv").write_text("".join(["title,item,brand,price\n", *items]))
    (site.path / "recipe.toml").write_text(RECIPES[model])
    return site
