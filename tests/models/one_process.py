"""Training on batches in this process, with the real tables and optimizers."""

import numpy as np

from pdtrain.data.input.batches import reorder
from pdtrain.models.network import Network, PulledParameters
from pdtrain.tables.dense_shard import DenseShard
from pdtrain.tables.model_tables import ModelTables
from pdtrain.tables.table import Push
from pdtrain.telemetry.timers import Timers


class OneProcess:
    def __init__(self, recipe):
        self.recipe, self.network = recipe, Network(recipe, Timers(enabled=False))
        self.tables, self.step = ModelTables(recipe), 0
        layout, optimizer = self.network.layout, recipe.train.optimizer
        state = np.zeros((1 + optimizer.state_arrays, layout.size), np.float32)
        state[0] = self.network.initial_dense()
        self.dense = DenseShard(layout, range(layout.blocks), optimizer, state)

    def pull(self, batch, training=False):
        lookup = self.network.lookup(batch, 1)
        rows, counts, places = self.tables.pull([x.keys for x in lookup.tables], training=training)
        return lookup, PulledParameters(rows, counts, self.dense.state[0]), places

    def train_epoch(self, examples):
        order = np.random.default_rng([self.recipe.job.seed, self.step]).permutation(len(examples))
        examples = reorder(examples, order, len(self.recipe.data.slots))
        for start in range(0, len(examples), size := self.recipe.train.batch_size):
            batch = examples.rows(start, start + size)
            lookup, pulled, places = self.pull(batch, training=True)
            gradients = self.network.train(batch, lookup, pulled, (0, self.step))
            assert gradients.finite
            by_table = zip(self.tables, lookup.tables, places, gradients.rows, strict=True)
            for table, wanted, found, rows in by_table:
                table.push([Push.of_rows(wanted.keys, found, wanted.counts, rows)], self.step, 1.0)
            self.dense.apply([gradients.dense], len(batch), self.step, 1.0)
            self.step += 1

    def predict(self, batch):
        return self.network.predict(batch, *self.pull(batch)[:2])
