"""The rules and a whole table in plain numpy and Python, from the formulas of docs/tables.md."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

MASK = 2**64 - 1


class Part:
    """embed_w or embedx of one row, in float64."""

    def __init__(self, rule, weights):
        self.rule, self.w = rule, np.array(weights, np.float64)
        self.first, self.second = np.zeros_like(self.w), np.zeros_like(self.w)
        self.g2sum, self.updates = 0.0, 0

    def update(self, g, show, rate=1.0):
        rule, lr = self.rule, self.rule.lr * rate
        self.updates += 1
        h = g / show if rule.show_scale else g
        if rule.name in ("sgd", "paddle_naive"):
            self.w -= lr * g
        elif rule.name == "momentum":
            self.first = rule.momentum * self.first + g
            self.w -= lr * self.first
        elif rule.name == "adagrad":
            self.g2sum += np.mean(g**2)
            self.w -= lr * g / np.sqrt(rule.initial_g2sum + self.g2sum)
        elif rule.name == "paddle_adagrad":
            self.w -= lr * h * np.sqrt(rule.initial_g2sum / (rule.initial_g2sum + self.g2sum))
            self.g2sum += np.mean(h**2)
        elif rule.name == "paddle_std_adagrad":
            self.w -= lr * h * np.sqrt(rule.initial_g2sum / (rule.initial_g2sum + self.second))
            self.second += h**2
        elif rule.name == "ftrl":
            sigma = (np.sqrt(self.second + g**2) - np.sqrt(self.second)) / lr
            self.first += g - sigma * self.w
            self.second += g**2
            shrunk = np.sign(self.first) * np.maximum(np.abs(self.first) - rule.l1, 0)
            self.w = -shrunk / ((rule.beta + np.sqrt(self.second)) / lr + rule.l2)
        else:
            self.first = rule.beta1 * self.first + (1 - rule.beta1) * g
            self.second = rule.beta2 * self.second + (1 - rule.beta2) * g**2
            c1, c2 = 1 - rule.beta1**self.updates, 1 - rule.beta2**self.updates
            if rule.name == "adam":
                self.w -= lr * (self.first / c1) / (np.sqrt(self.second / c2) + rule.epsilon)
            else:
                self.w -= lr * np.sqrt(c2) / c1 * self.first / (np.sqrt(self.second) + rule.epsilon)
        if rule.weight_bounds:
            self.w = np.clip(self.w, *rule.weight_bounds)


@dataclass
class Row:
    embed_w: Part
    embedx: Part | None = None
    show: float = 0.0
    click: float = 0.0
    unseen_days: int = 0


def mix(word):
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 & MASK
    word = (word ^ word >> 27) * 0x94D049BB133111EB & MASK
    return word ^ word >> 31


class ModelTable:
    def __init__(self, name, spec, seed):
        self.spec, self.rows = spec.with_defaults(), {}
        self._rules = spec.rule("embed_w"), spec.rule("embedx")
        digest = hashlib.blake2b(f"{seed}/{name}".encode(), digest_size=8).digest()
        self._seed = int.from_bytes(digest, "little")

    def initial(self, key, columns, limit):
        draws = [mix(mix(key ^ self._seed) + (c + 1) * 0x9E3779B97F4A7C15 & MASK) for c in columns]
        return [(2 * (draw >> 40) / 2**24 - 1) * limit for draw in draws]

    def score(self, row):
        return (row.show - row.click) * self.spec.nonclk_coeff + row.click * self.spec.click_coeff

    def push(self, pushes):
        spec, sums = self.spec, defaultdict(float)
        for push in pushes:
            for key, values in zip(push.keys, np.hstack(push.unpacked()), strict=True):
                sums[int(key)] += values.astype(np.float64)
        for key, total in sums.items():
            if key not in self.rows:
                weight = self.initial(key, [0], spec.embed_w_initial_range)
                self.rows[key] = Row(Part(self._rules[0], weight))
            row = self.rows[key]
            row.show, row.click = self._stored(row.show + total[0], row.click + total[1])
            row.unseen_days = 0
            row.embed_w.update(total[2:3], total[0])
            value = row.show if spec.admission == "count" else self.score(row)
            if row.embedx:
                row.embedx.update(total[3:], total[0])
            elif value >= spec.embedx_threshold:
                vector = self.initial(key, range(1, 1 + spec.dim), spec.initial_range)
                row.embedx = Part(self._rules[1], vector)
        if spec.max_rows:
            self._limit()

    def end_day(self):
        for key, row in list(self.rows.items()):
            decay = self.spec.show_click_decay_rate
            row.show, row.click = self._stored(row.show * decay, row.click * decay)
            is_stale = row.unseen_days > self.spec.delete_after_unseen_days
            if is_stale or self.score(row) < self.spec.delete_threshold:
                del self.rows[key]
            row.unseen_days += 1

    def _stored(self, *counts):
        return counts if "Double" in self.spec.accessor else [float(np.float32(c)) for c in counts]

    def _limit(self):
        buckets = defaultdict(list)
        for key, row in self.rows.items():
            buckets[(key * 0x9E3779B97F4A7C15 & MASK) >> 54].append((self.score(row), key))
        for bucket, members in buckets.items():
            quota = self.spec.max_rows // 1024 + (bucket < self.spec.max_rows % 1024)
            if len(members) > quota:
                for _, key in sorted(members)[: len(members) - (quota - quota // 8)]:
                    del self.rows[key]
