import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from pdtrain.models.layers.graph import Layer
from pdtrain.models.layers.pairwise_dots import PairwiseDots
from tests.models.forbidden_pages import beside_a_forbidden_page


@pytest.mark.parametrize("at_end", [False, True])
def test_dots_and_their_gradient_are_exact_at_any_size_and_touch_no_byte_beyond(at_end):
    """Small whole numbers add up without rounding, in any order."""
    random, rows = np.random.default_rng(0), 3

    def guarded(array):
        return beside_a_forbidden_page(array.astype(np.float32), at_end=at_end)

    for count, dim in itertools.product((1, 2, 6, 7, 16, 17, 27, 50), (1, 7, 8, 17, 40)):
        source = Layer("x", [], count * dim)
        source.output = guarded(random.integers(-9, 10, (rows, source.width)))
        layer = PairwiseDots("dots", source, dim)
        for scratch in (layer._output, layer._input_gradient):
            scratch._last = guarded(np.full((rows, scratch.width), np.nan))
        vectors, pairs = source.output.reshape(rows, count, dim), np.triu_indices(count, 1)
        square = vectors @ vectors.transpose(0, 2, 1)
        context = SimpleNamespace(batch=range(rows))
        np.testing.assert_array_equal(layer.forward(context), square[:, *pairs])

        gradient, upper = guarded(random.integers(-9, 10, (rows, layer.width))), 0 * square
        upper[:, *pairs] = gradient
        layer.backward(context, gradient)
        expected = (upper + upper.transpose(0, 2, 1)) @ vectors
        np.testing.assert_array_equal(source.gradient, expected.reshape(rows, -1))
