"""A planted funnel, whose true chances are known for every row."""

import numpy as np
import pyarrow as pa


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def funnel(rows, seed=0):
    """Return a table, and each row's chance of a click, and of a purchase given a click.

    What draws clicks also sells, so the rate among clicks is far above that over all rows.
    """
    planted, random = np.random.default_rng(7), np.random.default_rng(seed)
    of_user, of_item, taste = (
        planted.normal(size=40),
        planted.normal(size=30),
        planted.normal(size=40),
    )
    user, item = random.integers(0, 40, rows), random.integers(0, 30, rows)
    price = random.uniform(0, 2, rows).round(2)
    clicks = sigmoid(of_user[user] + of_item[item] - 1)
    buys = sigmoid(of_item[item] + 0.5 * taste[user] - price)
    click = random.random(rows) < clicks
    buy = click & (random.random(rows) < buys)
    spent = pa.array((500 * price + 1000 + random.normal(0, 20, rows)).round(), mask=~buy)
    columns = {"user": [f"u{n}" for n in user], "item": [f"i{n}" for n in item], "price": price}
    labels = {"click": click.astype(int), "buy": buy.astype(int), "spent": spent}
    return pa.table(columns | labels), clicks, buys
