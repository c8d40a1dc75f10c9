"""Vector instructions on 8-bit integers. A word holds four features of one row, a byte each."""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from bimodal.kernels.simd.vector import SLOTS, Code, Vector, instruction

_BYTE, _SHORT, _WORD = ir.IntType(8), ir.IntType(16), ir.IntType(32)
_PAIRS = Vector(types.int16, 2 * SLOTS)  # two running sums for each slot


def has_byte_products() -> bool:
    """Whether numba compiles for AVX2, which `add_byte_products` and `add_pairs` need."""
    return "+avx2" in cpu_target.target_context.codegen().magic_tuple()[2].split(",")


def _avx2(code: Code, name: str, left: Any, right: Any, given: Any, result: Any) -> Any:
    """Apply a 256-bit instruction to both halves of two 512-bit vectors."""
    builder, count = code.builder, 256 // given.width
    whole, half = ir.VectorType(given, 2 * count), ir.VectorType(given, count)
    kind = ir.FunctionType(ir.VectorType(result, count // 2), [half, half])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.x86.avx2.{name}")
    operands = [builder.bitcast(vector, whole) for vector in (left, right)]
    low, high = (
        builder.call(function, [code.shuffle(v, v, list(range(at, at + count))) for v in operands])
        for at in (0, count)
    )
    return code.shuffle(low, high, list(range(count)))


@instruction(lambda word: _PAIRS)
def splat_pairs(code: Code, word: Any) -> Any:
    return code.builder.bitcast(code.splat(word), code.result)


@instruction(lambda *_: _PAIRS)
def add_byte_products(code: Code, pairs: Any, unsigned: Any, word: Any) -> Any:
    """Multiply each slot's four unsigned bytes by a word's signed ones. The sums wrap around."""
    products = _avx2(code, "pmadd.ub.sw", unsigned, code.splat(word), _BYTE, _SHORT)
    return code.builder.add(pairs, products)


@instruction(lambda total, pairs: total)
def add_pairs(code: Code, total: Any, pairs: Any) -> Any:
    sums = _avx2(code, "pmadd.wd", pairs, code.splat(_SHORT(1), 2 * SLOTS), _SHORT, _WORD)
    return code.builder.add(total, sums)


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
