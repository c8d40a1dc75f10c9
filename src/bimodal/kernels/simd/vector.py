"""Explicit vector instructions: LLVM does not vectorise a running arg-min by itself.

A vector holds `SLOTS` float32 or float64 values, and LLVM lowers it to what the processor has.
Offsets count elements from the start of a C-ordered array. Nothing here checks bounds.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from bimodal._compat import cpu_target

SLOTS = 16
ALL_SLOTS = (1 << SLOTS) - 1  # a bit for each
_INT = ir.IntType(32)
_LONG_SUM = 32  # features from which the processor no longer overlaps one score with the next


class Vector(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, width: int = SLOTS) -> None:
        self.dtype, self.width = dtype, width
        super().__init__(name=f"{dtype}x{width}")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.width))


register_model(Vector)(_VectorModel)


class Code:
    """An instruction's view of the function being compiled."""

    def __init__(self, context: Any, builder: Any, signature: Any) -> None:
        self.context, self.builder, self.types = context, builder, signature.args
        self.result = context.get_value_type(signature.return_type)

    def array(self, position: int, value: Any) -> Any:
        return self.context.make_array(self.types[position])(self.context, self.builder, value)

    def read(self, data: Any, offset: Any, width: int = SLOTS) -> Any:
        return self.builder.load(self._address(data, offset, width), align=1)

    def write(self, data: Any, offset: Any, vector: Any) -> None:
        self.builder.store(vector, self._address(data, offset, vector.type.count), align=1)

    def splat(self, scalar: Any, width: int = SLOTS) -> Any:
        empty = ir.Constant(ir.VectorType(scalar.type, width), None)
        first = self.builder.insert_element(empty, scalar, _INT(0))
        return self.shuffle(first, first, [0] * width)

    def shuffle(self, left: Any, right: Any, picks: list[int]) -> Any:
        mask = ir.Constant(ir.VectorType(_INT, len(picks)), picks)
        return self.builder.shuffle_vector(left, right, mask)

    def call(self, name: str, *vectors: Any) -> Any:
        kind = vectors[0].type
        function = cgutils.get_or_insert_function(
            self.builder.module,
            ir.FunctionType(kind, [kind] * len(vectors)),
            f"llvm.{name}.v{kind.count}{kind.element.intrinsic_name}",
        )
        return self.builder.call(function, vectors)

    def convert(self, vector: Any, element: Any) -> Any:
        target = ir.VectorType(element, vector.type.count)
        if target == vector.type:
            return vector
        if isinstance(element, ir.IntType):
            return self.builder.fptosi(vector, target)
        if isinstance(vector.type.element, ir.IntType):
            return self.builder.sitofp(vector, target)
        widen = isinstance(element, ir.DoubleType)
        return (self.builder.fpext if widen else self.builder.fptrunc)(vector, target)

    def _address(self, data: Any, offset: Any, width: int) -> Any:
        pointer = ir.VectorType(data.type.pointee, width).as_pointer()
        return self.builder.bitcast(self.builder.gep(data, [offset]), pointer)


def instruction(returns: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make `emit(code, *values)` callable from kernels; `returns` gives its result's type."""

    def decorate(emit: Callable[..., Any]) -> Callable[..., Any]:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return emit(Code(context, builder, signature), *values)

        # numba reads the parameters from `emit`, whose `code` stands where the typing context does.
        @functools.wraps(emit)
        def resolve(_: Any, *given: Any) -> Any:
            given = tuple(types.unliteral(kind) for kind in given)
            return returns(*given)(*given), lower

        made = intrinsic(resolve)
        made.__wrapped__ = emit
        return cast(Callable[..., Any], made)

    return decorate


def _like_first(first: Any, *_: Any) -> Any:
    return first


def _nothing(*_: Any) -> Any:
    return types.void


@instruction(lambda array, offset: Vector(array.dtype))
def load(code: Code, array: Any, offset: Any) -> Any:
    return code.read(code.array(0, array).data, offset)


@instruction(lambda array, offset: Vector(types.float64, 4))
def load_four(code: Code, array: Any, offset: Any) -> Any:
    """Four values as float64, for sums along a row."""
    return code.convert(code.read(code.array(0, array).data, offset, 4), ir.DoubleType())


@instruction(lambda rows, first, feature: Vector(rows.dtype))
def load_column(code: Code, rows: Any, first: Any, feature: Any) -> Any:
    """One feature of the rows from `first` on."""
    builder, table = code.builder, code.array(0, rows)
    width = builder.extract_value(table.shape, 1)
    address = builder.gep(table.data, [builder.add(builder.mul(first, width), feature)])
    column = ir.Constant(code.result, None)
    for slot in range(SLOTS):
        column = builder.insert_element(column, builder.load(address), _INT(slot))
        address = builder.gep(address, [width])
    return column


@instruction(lambda labels, offset, like: Vector(like.dtype))
def load_labels(code: Code, labels: Any, offset: Any, like: Any) -> Any:
    """Integers, as floats of the type that the array `like` has."""
    return code.convert(code.read(code.array(0, labels).data, offset), code.result.element)


@instruction(_nothing)
def store(code: Code, array: Any, offset: Any, vector: Any) -> None:
    """Store a vector, converted to the array's type."""
    data = code.array(0, array).data
    code.write(data, offset, code.convert(vector, data.type.pointee))


@instruction(_nothing)
def prefetch(code: Code, array: Any, offset: Any) -> None:
    address = code.builder.gep(code.array(0, array).data, [offset])
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
    function = cgutils.get_or_insert_function(code.builder.module, kind, "llvm.prefetch.p0")
    code.builder.call(
        function, [code.builder.bitcast(address, cgutils.voidptr_t), _INT(0), _INT(2), _INT(1)]
    )


@instruction(lambda array, value: Vector(array.dtype))
def splat(code: Code, array: Any, value: Any) -> Any:
    """One value in every slot, in the array's type."""
    return code.splat(code.context.cast(code.builder, value, code.types[1], code.types[0].dtype))


@instruction(lambda value: Vector(types.float64, 4))
def splat_four(code: Code, value: Any) -> Any:
    return code.splat(value, 4)


@instruction(lambda vector: Vector(types.float64, vector.width))
def widen(code: Code, vector: Any) -> Any:
    return code.convert(vector, ir.DoubleType())


@instruction(_like_first)
def add(code: Code, left: Any, right: Any) -> Any:
    return code.builder.fadd(left, right)


@instruction(_like_first)
def subtract(code: Code, left: Any, right: Any) -> Any:
    return code.builder.fsub(left, right)


@instruction(_like_first)
def multiply(code: Code, left: Any, right: Any) -> Any:
    return code.builder.fmul(left, right)


@instruction(_like_first)
def divide(code: Code, left: Any, right: Any) -> Any:
    return code.builder.fdiv(left, right)


@instruction(_like_first)
def add_product(code: Code, total: Any, left: Any, right: Any) -> Any:
    return code.call("fmuladd", left, right, total)


@instruction(_like_first)
def root(code: Code, vector: Any) -> Any:
    return code.call("sqrt", vector)


@instruction(_like_first)
def where_less(code: Code, left: Any, right: Any, if_less: Any, otherwise: Any) -> Any:
    return code.builder.select(code.builder.fcmp_ordered("<", left, right), if_less, otherwise)


@instruction(_like_first)
def smaller(code: Code, left: Any, right: Any) -> Any:
    """`right` where either is NaN, as for `larger`."""
    return code.builder.select(code.builder.fcmp_ordered("<", left, right), left, right)


@instruction(_like_first)
def larger(code: Code, left: Any, right: Any) -> Any:
    return code.builder.select(code.builder.fcmp_ordered(">", left, right), left, right)


@instruction(_like_first)
def consider(code: Code, state: Any, score: Any) -> Any:
    """One step of an arg-min. `state` is (least, second least, place of the least, next place)."""
    builder = code.builder
    best, second, label, place = cgutils.unpack_tuple(builder, state)
    better = builder.fcmp_ordered("<", score, best)
    loser = builder.select(builder.fcmp_ordered(">", best, score), best, score)
    return cgutils.pack_array(
        builder,
        [
            builder.select(better, score, best),
            builder.select(builder.fcmp_ordered("<", loser, second), loser, second),
            builder.select(better, place, label),
            builder.fadd(place, code.splat(place.type.element(1))),
        ],
    )


def _as_bits(code: Code, vector: Any, *scalars: Any) -> list[Any]:
    """A vector of floats as integers of the same size, and vectors of the scalars to match."""
    element = _INT if isinstance(vector.type.element, ir.FloatType) else ir.IntType(64)
    bits = code.builder.bitcast(vector, ir.VectorType(element, SLOTS))
    return [bits, *(code.splat(code.builder.trunc(scalar, element)) for scalar in scalars)]


@instruction(_like_first)
def tagged(code: Code, vector: Any, tag: Any, count: Any) -> Any:
    """The values with `tag` in place of their last bits, so that a minimum carries its place.

    `count` is a power of two above every tag. An infinity may become NaN.
    """
    builder = code.builder
    bits, tag, kept = _as_bits(code, vector, tag, builder.neg(count))
    return builder.bitcast(builder.or_(builder.and_(bits, kept), tag), vector.type)


@instruction(lambda left, right: types.UniTuple(left, 2))
def in_order(code: Code, left: Any, right: Any) -> Any:
    """The smaller and the larger of values that are not negative. NaN is larger than infinity.

    Their bits are compared as integers, for which more of the processor's units serve.
    """
    builder = code.builder
    (one,), (other,) = _as_bits(code, left), _as_bits(code, right)
    less = builder.icmp_unsigned("<", one, other)
    both = builder.select(less, one, other), builder.select(less, other, one)
    return cgutils.pack_array(builder, [builder.bitcast(bits, left.type) for bits in both])


@instruction(_like_first)
def tags_of(code: Code, vector: Any, count: Any) -> Any:
    """The tags that `tagged` put in, as floats."""
    bits, last = _as_bits(code, vector, code.builder.sub(count, count.type(1)))
    return code.builder.sitofp(code.builder.and_(bits, last), vector.type)


@instruction(lambda vector: vector.dtype)
def total(code: Code, vector: Any) -> Any:
    while (half := vector.type.count // 2) > 0:
        low = code.shuffle(vector, vector, list(range(half)))
        high = code.shuffle(vector, vector, list(range(half, 2 * half)))
        vector = code.builder.fadd(low, high)
    return code.builder.extract_element(vector, _INT(0))


def _bits(code: Code, flags: Any) -> Any:
    return code.builder.zext(code.builder.bitcast(flags, ir.IntType(SLOTS)), code.result)


@instruction(lambda *_: types.int64)
def slots_not_less(code: Code, left: Any, right: Any) -> Any:
    """One bit for each slot where `left < right` fails, as it does for NaN."""
    return _bits(code, code.builder.fcmp_unordered(">=", left, right))


@instruction(lambda *_: types.int64)
def slots_changed(code: Code, labels: Any, offset: Any, vector: Any) -> Any:
    """One bit for each slot that differs from the stored integer labels."""
    old = code.read(code.array(0, labels).data, offset)
    new = code.convert(vector, old.type.element)
    return _bits(code, code.builder.icmp_signed("!=", old, new))


@instruction(_like_first)
def first_slot(code: Code, bits: Any) -> Any:
    return code.builder.cttz(bits, ir.IntType(1)(1))


@instruction(lambda vector, slot: vector.dtype)
def slot_of(code: Code, vector: Any, slot: Any) -> Any:
    return code.builder.extract_element(vector, slot)


def _scores(count: int) -> Callable[..., Any]:
    @instruction(lambda panels, *_: types.UniTuple(Vector(panels.dtype), count))
    def scores(code: Code, panels: Any, panel: Any, centers: Any, halves: Any, first: Any) -> Any:
        """Score a panel's rows against `count` centres, which share each load.

        Where `halves` is None the score is ‖x - c‖². Otherwise it holds each ‖c‖² / 2 and the score
        is ‖c‖² / 2 - x·c, which takes half the instructions but cancels.
        """
        builder, table = code.builder, code.array(2, centers)
        width = builder.extract_value(table.shape, 1)
        index, dot = width.type, code.types[3] != types.none
        offset = builder.mul(panel, builder.mul(width, index(SLOTS)))
        rows = builder.gep(code.array(0, panels).data, [offset])
        numbers = [builder.add(first, index(i)) for i in range(count)]
        lines = [builder.gep(table.data, [builder.mul(number, width)]) for number in numbers]

        def add_feature(feature: Any, sums: list[Any]) -> list[Any]:
            values, added = code.read(rows, builder.mul(feature, index(SLOTS))), []
            for line, running in zip(lines, sums, strict=True):
                center = code.splat(builder.load(builder.gep(line, [feature])))
                if dot:
                    added.append(code.call("fmuladd", builder.fneg(values), center, running))
                else:
                    gap = builder.fsub(values, center)
                    square = builder.fmul(gap, gap) if running is None else None
                    added.append(square or code.call("fmuladd", gap, gap, running))
            return added

        start: list[Any] = [None] * count
        if dot:
            data = code.array(3, halves).data
            start = [code.splat(builder.load(builder.gep(data, [number]))) for number in numbers]
        slots = [cgutils.alloca_once_value(builder, v) for v in add_feature(index(0), start)]

        def accumulate(feature: Any, slots: list[Any]) -> None:
            added = add_feature(feature, [builder.load(slot) for slot in slots])
            for running, slot in zip(added, slots, strict=True):
                builder.store(running, slot)

        n_done = index(1)
        if _has_spare_registers(code.types[0].dtype):
            # Each addition waits for the one before, so every other feature goes to a second sum.
            long = builder.icmp_signed(">=", width, index(_LONG_SUM))
            n_pairs = builder.lshr(builder.sub(width, n_done), index(1))
            with builder.if_then(long):
                zero = ir.Constant(code.result.element, None)
                seconds = [cgutils.alloca_once_value(builder, zero) for _ in slots]
                with cgutils.for_range(builder, n_pairs) as loop:
                    even = builder.shl(loop.index, index(1))
                    accumulate(builder.add(even, index(1)), seconds)
                    accumulate(builder.add(even, index(2)), slots)
                forbid_unrolling(builder, loop.index.parent)
                for slot, second in zip(slots, seconds, strict=True):
                    builder.store(builder.fadd(builder.load(slot), builder.load(second)), slot)
            n_done = builder.select(long, builder.or_(builder.sub(width, n_done), n_done), n_done)
        with cgutils.for_range(builder, width, start=n_done) as loop:
            accumulate(loop.index, slots)
        forbid_unrolling(builder, loop.index.parent)
        return cgutils.pack_array(builder, [builder.load(slot) for slot in slots])

    return scores


def _has_spare_registers(dtype: Any) -> bool:
    """Whether a vector takes one register of 32, and not two or more of 16."""
    return bool(dtype == types.float32 and "+avx512f" in cpu_target()[2].split(","))


def forbid_unrolling(builder: Any, header: Any) -> None:
    """An unrolled loop's prologue costs more than the loop itself on rows of a few features."""
    latch = header.instructions[0].incomings[-1][1].terminator
    module = builder.module
    option = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
    loop = ir.MDValue(module, [option], name=str(len(module.metadata)))
    loop.operands = (loop, option)
    latch.set_metadata("llvm.loop", loop)


score_one, score_two, score_three, score_four = map(_scores, (1, 2, 3, 4))


@instruction(_nothing)
def transpose(
    code: Code, rows: Any, picks: Any, start: Any, origin: Any, scale: Any, out: Any, at: Any
) -> None:
    """Write (rows - origin) * scale for 8 rows x 8 features into half a panel.

    `start` is the (row, feature) of the corner, and `at` its offset in `out`. Unless `picks` is
    None, rows count by their place in it.
    """
    builder, table, target = code.builder, code.array(0, rows), code.array(5, out).data
    row, feature = cgutils.unpack_tuple(builder, start)
    width = builder.extract_value(table.shape, 1)
    shift = code.read(code.array(3, origin).data, feature, 8)
    lines = []
    for i in range(8):
        number = builder.add(row, row.type(i))
        if code.types[1] != types.none:
            pick = builder.load(builder.gep(code.array(1, picks).data, [number]))
            number = builder.zext(pick, row.type)
        offset = builder.add(builder.mul(number, width), feature)
        line = builder.fsub(code.read(table.data, offset, 8), shift)
        lines.append(code.convert(builder.fmul(line, code.splat(scale, 8)), target.type.pointee))
    for masks, pairs in (
        (([0, 8, 1, 9, 4, 12, 5, 13], [2, 10, 3, 11, 6, 14, 7, 15]), (0, 1, 2, 3, 4, 5, 6, 7)),
        (([0, 1, 8, 9, 4, 5, 12, 13], [2, 3, 10, 11, 6, 7, 14, 15]), (0, 2, 1, 3, 4, 6, 5, 7)),
        (([0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7, 12, 13, 14, 15]), (0, 4, 1, 5, 2, 6, 3, 7)),
    ):
        couples = zip(pairs[::2], pairs[1::2], strict=True)
        lines = [code.shuffle(lines[a], lines[b], mask) for a, b in couples for mask in masks]
    for place, line in zip((0, 4, 1, 5, 2, 6, 3, 7), lines, strict=True):
        code.write(target, builder.add(at, at.type(place * SLOTS)), line)
