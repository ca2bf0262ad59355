"""A built-in model has the same bits on any CPU with fused multiply-add, and on any threads."""

import itertools
import os
import platform
import random

import pytest
from numpy._core import _multiarray_umath as numpy_build

from pdtrain.checkpoint.reader import open_checkpoint
from pdtrain.core.builtin.models import MODELS
from tests.models.cases import BUILT_IN
from tests.support.site import Site

RECIPE = """
[data]
train = "train.csv"
dense = ["price", "age"]
sparse = ["user", "item", "tags"]
lists = { tags = "^" }

[model.embeddings.features]
slots = ["user", "item", "tags"]
dim = 9

[tables.features]
embedx_threshold = 2

[train]
batch_size = 300
clip_norm = 0.05
l2_dense = 0.001
l2_embeddings = 0.001
schedule = { decay = "cosine", end_step = 10 }
"""
CASES = {kind: {"model__kind": kind} for kind in BUILT_IN} | {
    "mmoe": {
        "model__kind": "mmoe",
        "data__label": ["click", "buy", "rating"],
        "model__labels__rating__task": "regression",
        "model__labels__rating__given": "click",
        "model__labels__buy__weight": 0.3,
    },
    "esmm": {"model__kind": "esmm", "data__label": ["click", "buy"]},
    "two_tower": {"model__kind": "two_tower", "model__item": ["item", "price"]},
    "attention": {
        "model__kind": "dnn",
        "model__embeddings__tags__slots": ["tags"],
        "model__embeddings__tags__table": "features",
        "model__embeddings__tags__pooling": "attention",
        "model__embeddings__tags__query": "item",
    },
    "multiclass-cvm": {
        "model__kind": "deepfm",
        "model__task": "multiclass",
        "data__label": "rating",
        "model__embeddings__features__output": "cvm",
        "train__schedule__decay": "exponential",
    },
}
# What numpy, BLAS and libm would choose on the oldest CPU that they support.
OLD_LIBRARIES = {
    "NPY_DISABLE_CPU_FEATURES": " ".join(numpy_build.__cpu_dispatch__),
    "OPENBLAS_CORETYPE": "Nehalem" if platform.machine() == "x86_64" else "ARMV8",
    "GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX512F,-AVX2,-FMA",
}
NARROWER_VECTORS = {
    "256-bit": {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"},
    "128-bit": {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+fma,+prefer-128-bit"},
}


@pytest.fixture(scope="module")
def model_of(tmp_path_factory):
    """Train a case under some variables, and return its digest and its fitted scaling."""
    with Site(tmp_path_factory.mktemp("any-cpu")) as site:
        draw, lines = random.Random(0), ["click,buy,rating,price,age,user,item,tags"]
        for _ in range(6000):
            dense = f"{draw.lognormvariate(0, 2):.4f},{draw.randrange(90)}"
            tags = "^".join(f"t{draw.randrange(20)}" for _ in range(draw.randrange(4)))
            ids = f"u{int(3000 * draw.random() ** 3)},i{draw.randrange(50)},{tags}"
            labels = draw.choice(["0,0", "0,0", "1,0", "1,1"])
            lines.append(f"{labels},{draw.randrange(3)},{dense},{ids}")
        (site.path / "train.csv").write_text("\n".join(lines) + "\n")
        (site.path / "recipe.toml").write_text(RECIPE)

        numbers = itertools.count()

        def train(case, variables, threads):
            values = CASES[case] | {"cluster__trainer_threads": threads}
            if case != "two_tower":
                values = {"data__label": "click"} | values
            if MODELS[values["model__kind"]].hidden:
                values |= {"model__hidden": [270, 97], "model__dropout": 0.1}
                values |= {"model__batch_norm": True}
            name = f"job-{next(numbers)}"
            site.run(*site.launching(name, **values), env=os.environ | variables)
            return site.job(name).digest, open_checkpoint(site.job(name)).manifest.scaling

        yield train


@pytest.mark.parametrize(
    "case",
    [pytest.param(case, marks=[pytest.mark.slow] * (case != "multiclass-cvm")) for case in CASES],
)
def test_no_bit_depends_on_threads_or_on_the_code_that_libraries_choose(model_of, case):
    assert model_of(case, OLD_LIBRARIES, threads=3) == model_of(case, {}, threads=1)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has several vector widths")
@pytest.mark.parametrize("case", CASES)
def test_no_bit_depends_on_the_width_of_the_vectors(model_of, case):
    expected = model_of(case, {}, threads=1)
    for threads, variables in zip((2, 4), NARROWER_VECTORS.values(), strict=True):
        assert model_of(case, variables | OLD_LIBRARIES, threads) == expected
