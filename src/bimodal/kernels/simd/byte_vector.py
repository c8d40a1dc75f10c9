"""Dot products of 8-bit integers. A word holds four features of one row, a byte each."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from bimodal._compat import cpu_target
from bimodal.kernels.simd.vector import SLOTS, Code, Vector, forbid_unrolling, instruction

_BYTE, _SHORT, _WORD = ir.IntType(8), ir.IntType(16), ir.IntType(32)

PANELS = 2  # of rows, that `byte_dots` takes at once
MOST_FEATURES = 2**17  # 127 * 127 times as many fits in 32 bits


class ByteProduct(NamedTuple):
    """An instruction that multiplies bytes and adds the products up, and how to keep it busy."""

    name: str  # LLVM's
    n_words: int  # in a register
    operand: Any  # the type of its factors' elements
    tile: tuple[int, int]  # panels of rows by centres, whose running sums fit in the registers
    row_shift: int  # added to a row's bytes, where the instruction takes them unsigned
    span: int = 0  # words whose products add up in 16 bits; 0 if the sums have 32 from the start


_X86 = {  # by the feature that has them, the fastest first
    "avx512vnni": ByteProduct("x86.avx512.vpdpbusd.512", 16, _WORD, (2, 8), 128),
    "avxvnni": ByteProduct("x86.avx512.vpdpbusd.256", 8, _WORD, (1, 4), 128),
    "avx2": ByteProduct("x86.avx2.pmadd.ub.sw", 8, _BYTE, (1, 4), 128, span=32),
}
_SDOT = ByteProduct("aarch64.neon.sdot.v4i32.v16i8", 4, _BYTE, (1, 4), 0)
_BYTE_SUM = """
declare i32 @llvm.vector.reduce.add.v16i32(<16 x i32>)
define i32 @add_up(<16 x i8> %bytes) {
  %words = sext <16 x i8> %bytes to <16 x i32>
  %sum = call i32 @llvm.vector.reduce.add.v16i32(<16 x i32> %words)
  ret i32 %sum
}
"""


@functools.cache
def byte_product() -> ByteProduct | None:
    """The best that the processor has, as numba sees it."""
    triple, processor, features = cpu_target()
    if triple.startswith(("aarch64", "arm64")):
        # LLVM does not list this feature on ARM, but knows from a processor's name if it has it.
        machine = binding.Target.from_triple(triple).create_target_machine(processor, features)
        return _SDOT if "sdot" in machine.emit_assembly(binding.parse_assembly(_BYTE_SUM)) else None
    return next((_X86[name] for name in _X86 if f"+{name}" in features.split(",")), None)


def _call(code: Code, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(code.builder.module, kind, f"llvm.{name}")
    return code.builder.call(function, operands)


def _cast(code: Code, register: Any, element: Any) -> Any:
    count = register.type.count * register.type.element.width // element.width
    return code.builder.bitcast(register, ir.VectorType(element, count))


def _add_products(code: Code, product: ByteProduct, sums: Any, rows: Any, center: Any) -> Any:
    factors = [_cast(code, register, product.operand) for register in (rows, center)]
    if not product.span:
        return _call(code, product.name, sums.type, sums, *factors)
    pairs = _cast(code, sums, _SHORT)  # they may wrap around on the way
    pairs = code.builder.add(pairs, _call(code, product.name, pairs.type, *factors))
    return _cast(code, pairs, _WORD)


def _add_pairs(code: Code, pairs: Any) -> Any:
    ones = code.splat(_SHORT(1), 2 * pairs.type.count)
    return _call(code, "x86.avx2.pmadd.wd", pairs.type, _cast(code, pairs, _SHORT), ones)


@instruction(lambda *_: types.void)
def byte_dots(code: Code, rows: Any, centers: Any, offsets: Any, number: Any, dots: Any) -> None:
    """Write the dot products of `PANELS` panels of rows with panel `number` of the centres.

    Shapes: rows (PANELS, n_words, SLOTS), centers (n_panels, n_words, SLOTS), offsets (n_panels,
    n_spans, SLOTS), dots (PANELS, SLOTS centres, SLOTS rows). Each span's sum starts at its offset.
    """
    builder, product = code.builder, byte_product()
    assert product is not None
    rows, centers, offsets = (code.array(*given) for given in enumerate((rows, centers, offsets)))
    n_words, n_spans = (builder.extract_value(table.shape, 1) for table in (rows, offsets))
    index, size, (n_panels, n_centers) = n_words.type, product.n_words, product.tile
    out, span = code.array(4, dots).data, index(product.span) if product.span else n_words
    parts = [(panel, slot) for panel in range(n_panels) for slot in range(0, SLOTS, size)]
    sums = {
        (part, center): cgutils.alloca_once(builder, ir.VectorType(_WORD, size))
        for center in range(n_centers)
        for part in parts
    }

    def place(panel: Any, n_lines: Any, line: Any, slot: Any) -> Any:
        start = builder.mul(builder.add(builder.mul(panel, n_lines), line), index(SLOTS))
        return builder.add(start, slot)

    def spread(table: Any, n_lines: Any, line: Any, center: Any) -> Any:
        word = builder.load(builder.gep(table.data, [place(number, n_lines, line, center)]))
        return code.splat(word, size)

    def add_span(first_panel: Any, first_center: Any, at: Any) -> None:
        panels = [builder.add(first_panel, index(panel)) for panel in range(n_panels)]
        slots = [builder.add(first_center, index(center)) for center in range(n_centers)]
        for (_, center), running in sums.items():
            builder.store(spread(offsets, n_spans, at, slots[center]), running)
        start = builder.mul(at, span)
        end = builder.add(start, span)
        end = builder.select(builder.icmp_signed("<", end, n_words), end, n_words)
        with cgutils.for_range(builder, end, start=start) as loop:
            values = {
                (panel, slot): code.read(
                    rows.data, place(panels[panel], n_words, loop.index, index(slot)), size
                )
                for panel, slot in parts
            }
            for (part, center), running in sums.items():
                word = spread(centers, n_words, loop.index, slots[center])
                added = _add_products(code, product, builder.load(running), values[part], word)
                builder.store(added, running)
        forbid_unrolling(builder, loop.index.parent)
        for ((panel, slot), center), running in sums.items():
            target = place(panels[panel], index(SLOTS), slots[center], index(slot))
            total = builder.load(running)
            if product.span:
                earlier, first = (
                    code.read(out, target, size),
                    builder.icmp_signed("==", at, index(0)),
                )
                earlier = builder.select(first, ir.Constant(total.type, None), earlier)
                total = builder.add(earlier, _add_pairs(code, total))
            code.write(out, target, total)

    with cgutils.for_range(builder, index(PANELS * SLOTS // (n_panels * n_centers))) as tiles:
        across = index(SLOTS // n_centers)
        first_panel = builder.mul(builder.udiv(tiles.index, across), index(n_panels))
        first_center = builder.mul(builder.urem(tiles.index, across), index(n_centers))
        with cgutils.for_range(builder, n_spans if product.span else index(1)) as spans:
            add_span(first_panel, first_center, spans.index)
    forbid_unrolling(builder, tiles.index.parent)


@instruction(lambda vector: Vector(types.float32))
def to_floats(code: Code, vector: Any) -> Any:
    return code.convert(vector, ir.FloatType())


@instruction(lambda vector: vector)
def rounded(code: Code, vector: Any) -> Any:
    return code.call("rint", vector)


@instruction(lambda words, *_: words)
def push_byte(code: Code, words: Any, values: Any) -> Any:
    """Shift each word down by a byte, and put a whole number in its top byte."""
    builder = code.builder
    # NaN has no integer, and an unfrozen one would let the compiler assume anything.
    magic = code.splat(values.type.element(1.5 * 2**23))
    low = builder.bitcast(builder.fadd(values, magic), words.type)
    top = builder.shl(low, code.splat(_WORD(24)))
    return builder.or_(builder.lshr(words, code.splat(_WORD(8))), top)
