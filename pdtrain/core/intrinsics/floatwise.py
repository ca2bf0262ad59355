"""A formula over a short run of floats, such as an embedding's vector, eight floats at a time.

LLVM would leave a loop of so few steps scalar.
"""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WIDTH = 8


class _Lanes:
    """Some floats or flags of one operand. Each operation rounds by itself."""

    def __init__(self, builder: Any, value: Any) -> None:
        self._builder, self.value = builder, value

    def __add__(self, other: "_Lanes") -> "_Lanes":
        return _Lanes(self._builder, self._builder.fadd(self.value, other.value))

    def __sub__(self, other: "_Lanes") -> "_Lanes":
        return _Lanes(self._builder, self._builder.fsub(self.value, other.value))

    def __mul__(self, other: "_Lanes") -> "_Lanes":
        return _Lanes(self._builder, self._builder.fmul(self.value, other.value))

    def __gt__(self, other: "_Lanes") -> "_Lanes":
        """Comparisons hold for a NaN too, so that a ReLU passes one on."""
        return _Lanes(self._builder, self._builder.fcmp_unordered(">", self.value, other.value))

    def __ge__(self, other: "_Lanes") -> "_Lanes":
        return _Lanes(self._builder, self._builder.fcmp_unordered(">=", self.value, other.value))

    def __abs__(self) -> "_Lanes":
        kind, module = self.value.type, self._builder.module
        signature, name = ir.FunctionType(kind, [kind]), f"llvm.fabs.v{kind.count}f32"
        fabs = cgutils.get_or_insert_function(module, signature, name)
        return _Lanes(self._builder, self._builder.call(fabs, [self.value]))

    def clamped(self, low: "_Lanes", high: "_Lanes") -> "_Lanes":
        """What is not finite stays."""
        builder, value = self._builder, self.value
        infinity = value.type([math.inf] * value.type.count)
        is_finite = builder.fcmp_ordered("<", abs(self).value, infinity)
        for sign, bound in (("<", low.value), (">", high.value)):
            value = builder.select(builder.fcmp_ordered(sign, value, bound), bound, value)
        return _Lanes(builder, builder.select(is_finite, value, self.value))

    def or_zero_unless(self, flag: "_Lanes") -> "_Lanes":
        """By a mask, since a `select` may become a branch, which the CPU could not predict."""
        builder, words = self._builder, ir.VectorType(ir.IntType(32), self.value.type.count)
        kept = builder.and_(builder.bitcast(self.value, words), builder.sext(flag.value, words))
        return _Lanes(builder, builder.bitcast(kept, self.value.type))


def floatwise(formula: Callable[..., _Lanes]) -> Callable[[int, tuple[Any, ...]], None]:
    """Make `apply(count, (target, ...))`, which sets each target[i] to formula(target[i], ...).

    An operand is a pointer to `count` floats, or else one float32 or bool for all of them.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        count, operands = arguments[0], cgutils.unpack_tuple(builder, arguments[1])
        whole = builder.and_(count, count.type(-_WIDTH))
        for start, stop, width in ((count.type(0), whole, _WIDTH), (whole, count, 1)):
            with cgutils.for_range_slice(builder, start, stop, count.type(width)) as (at, _):
                lanes = [_Lanes(builder, _read(builder, each, at, width)) for each in operands]
                target = _address(builder, operands[0], at, width)
                builder.store(formula(*lanes).value, target, align=4)

    def apply(_: Any, count: Any, operands: Any) -> Any:
        return types.void(types.intp, types.unliteral(operands)), generate

    made: Callable[[int, tuple[Any, ...]], None] = intrinsic(apply)
    return made


@intrinsic  # type: ignore[untyped-decorator]
def dot(_: Any, count: Any, a: Any, b: Any) -> Any:
    """The dot product of `count` floats at two pointers. Its order is the same on every CPU."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        count, *pointers = arguments
        whole = builder.and_(count, count.type(-_WIDTH))

        def add_products(total: Any, start: Any, stop: Any) -> Any:
            width, cell = total.type.count, cgutils.alloca_once_value(builder, total)
            with cgutils.for_range_slice(builder, start, stop, count.type(width)) as (at, _):
                product = builder.fmul(*(_read(builder, each, at, width) for each in pointers))
                builder.store(builder.fadd(builder.load(cell), product), cell)
            return builder.load(cell)

        total = add_products(ir.VectorType(ir.FloatType(), _WIDTH)(None), count.type(0), whole)
        while half := total.type.count // 2:
            lanes = ir.VectorType(ir.IntType(32), half)
            halves = (lanes(list(range(first, first + half))) for first in (0, half))
            total = builder.fadd(*(builder.shuffle_vector(total, total, each) for each in halves))
        return builder.extract_element(add_products(total, whole, count), ir.IntType(32)(0))

    return types.float32(types.intp, a, b), generate


def _address(builder: Any, pointer: Any, at: Any, width: int) -> Any:
    vector = ir.VectorType(ir.FloatType(), width)
    return builder.bitcast(builder.gep(pointer, [at]), vector.as_pointer())


def _read(builder: Any, operand: Any, at: Any, width: int) -> Any:
    if isinstance(operand.type, ir.PointerType):
        return builder.load(_address(builder, operand, at, width), align=4)
    empty, lane = ir.VectorType(operand.type, width)(ir.Undefined), ir.IntType(32)
    first = builder.insert_element(empty, operand, lane(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(lane, width)(None))


copy_floats = floatwise(lambda _, source: source)
copy_or_clear = floatwise(lambda _, source, is_wanted: source.or_zero_unless(is_wanted))
add_floats = floatwise(lambda total, term: total + term)
set_to_product = floatwise(lambda _, a, b: a * b)
add_product = floatwise(lambda total, a, b: total + a * b)
