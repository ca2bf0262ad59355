import itertools
import threading

import numpy as np
import pytest

from pdtrain.models.matrix.multiplier import Multiplier
from tests.models.forbidden_pages import beside_a_forbidden_page
from tests.support.site import until


def in_order(a, b, bias):
    """Add each product to the bias in turn, and round once each time."""
    total = np.broadcast_to(bias, (*a.shape[:-1], b.shape[-1]))
    for level in range(a.shape[-1]):
        product = a[..., level, None].astype(np.float64) * b[..., None, level, :]
        total = (total + product).astype(np.float32)
    return total


def drawn(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


SHAPES = [
    *itertools.product((1, 2, 7, 17, 25), (0, 1, 17), (1, 7, 17, 64, 81)),
    *itertools.permutations((1000, 7, 17)),
    (1, 300, 512),
    (1, 7, 1000),
    (0, 3, 5),
    (3, 5, 0),
    (197, 300, 333),
    (103, 512, 270),  # rows of a power of two are copied first
    (26, 3, 1100),
]


@pytest.mark.parametrize("transposed", ["", "a", "b", "ab"])
def test_every_output_is_its_sum_in_order_and_no_byte_beyond_a_matrix_is_touched(transposed):
    multiply = Multiplier()
    for rows, depth, columns in SHAPES:
        a, b, bias = drawn(rows, depth), drawn(depth, columns), drawn(columns)
        expected = in_order(a, b, bias)
        for at_end in (False, True):
            factors = [
                beside_a_forbidden_page(x.T, at_end=at_end).T
                if name in transposed
                else beside_a_forbidden_page(x, at_end=at_end)
                for name, x in (("a", a), ("b", b))
            ]
            out = beside_a_forbidden_page(np.full((rows, columns), np.nan, "f4"), at_end=at_end)
            multiply(*factors, out, beside_a_forbidden_page(bias, at_end=at_end), relu=at_end)
            assert (out == (np.maximum(expected, 0) if at_end else expected)).all()


def test_views_with_gaps_are_read_and_written_in_place():
    a, b, whole = drawn(40, 60)[::2, ::3], drawn(40, 210)[::-2, ::3], np.zeros((20, 90), "f4")
    Multiplier()(a, b, whole[:, 10:80])
    assert (whole == np.pad(in_order(a, b, 0), [(0, 0), (10, 10)])).all()


def test_a_nan_passes_the_relu():
    a = np.float32([[1], [np.nan], [-1]])
    out = Multiplier()(a, np.ones((1, 1), "f4"), np.empty((3, 1), "f4"), relu=True)
    np.testing.assert_array_equal(out, [[1], [np.nan], [0]])


@pytest.mark.parametrize(
    ("a", "b", "out", "bias"),
    [((2, 3), (4, 5), (2, 5), 5), ((2, 3), (3, 5), (3, 5), 5), ((2, 3), (3, 5), (2, 5), 4)],
)
def test_matrices_that_do_not_fit_are_refused(a, b, out, bias):
    with pytest.raises(ValueError, match="do not fit"):
        Multiplier()(drawn(*a), drawn(*b), drawn(*out), drawn(bias))


def helpers():
    return {each for each in threading.enumerate() if each.name == "multiply"}


@pytest.mark.parametrize("threads", [2, 3, 8])
def test_threads_change_no_bit_and_end_with_their_multiplier(threads):
    before, multiply = helpers(), Multiplier(threads)
    multiply(drawn(8, 200), drawn(200, 256), np.empty((8, 256), "f4"))
    assert helpers() <= before  # so small a product is not worth a thread
    cases = [
        (drawn(401, 130), drawn(130, 201)),
        (drawn(300, 50).T, drawn(300, 700)),
        (drawn(1001, 27, 9), drawn(1001, 27, 9).transpose(0, 2, 1)),
    ]
    for a, b in cases:
        bias = drawn(b.shape[-1])
        expected = in_order(a, b, bias)
        for _ in range(30):
            assert (
                multiply(a, b, np.full_like(expected, np.nan, order="C"), bias) == expected
            ).all()
    started = helpers() - before
    assert len(started) == threads - 1
    del multiply
    until(lambda: not started & helpers(), "the helpers' end")
