"""The LLVM IR helpers of every numba intrinsic, for the processor that numba targets."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

binding.initialize_native_asmparser()

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32 = ir.FloatType()

# numba's feature list, so that NUMBA_CPU_FEATURES also limits these kernels and is part of their cache key.
_FEATURES = set(cpu_target.target_context.codegen().magic_tuple()[2].split(","))
_HAS_AVX512 = "+avx512bw" in _FEATURES

LANES = 16 if _HAS_AVX512 else 8  # 32-bit values per vector
ACCUMULATORS = 24 if _HAS_AVX512 else 12  # three quarters of the vector registers
# Older int8 instructions saturate a 16-bit intermediate, so without VNNI the operands are widened instead.
HAS_BYTE_DOT = ("+avx512vnni" if _HAS_AVX512 else "+avxvnni") in _FEATURES
HAS_PERMUTE = _HAS_AVX512 and "+avx512vbmi" in _FEATURES


def unpack_arguments(context: Any, builder: Any, tuple_type: Any, value: Any) -> list[Any]:
    """Unpack an intrinsic's tuple argument. Arrays become structures with `data`, `shape` and `nitems`."""
    return [
        context.make_array(item_type)(context, builder, item) if isinstance(item_type, types.Array) else item
        for item_type, item in zip(tuple_type, cgutils.unpack_tuple(builder, value), strict=True)
    ]


class VectorBuilder:
    """Emits vector operations through an llvmlite `IRBuilder`. Loads and stores assume no alignment."""

    def __init__(self, builder: Any):
        self.builder = builder

    def get_address(self, pointer: Any, index: Any, stride: int = 1) -> Any:
        """Return `pointer` + `index` × `stride`, in elements. `index` is an int or an IR value."""
        if isinstance(index, int):
            return self.builder.gep(pointer, [I64(index * stride)])
        return self.builder.gep(pointer, [index if stride == 1 else self.builder.mul(index, I64(stride))])

    def load_element(self, pointer: Any, index: Any) -> Any:
        return self.builder.load(self.get_address(pointer, index))

    def add_to(self, total: Any, values: Any) -> None:
        self.builder.store(self.builder.add(self.builder.load(total), values), total)

    def widen_words(self, words: Any) -> Any:
        return self.builder.zext(words, ir.VectorType(I32, LANES))

    def split_halves(self, values: Any) -> list[Any]:
        return [self._shuffle(values, list(range(first, first + LANES))) for first in (0, LANES)]

    def look_up_bytes(self, table: Any, indices: Any) -> Any:
        """Return the entries of a 256-byte `table` at 64 `indices`.

        `vpermi2b` covers half of the table. Its write mask preserves the indices into the other half.
        """
        values = indices
        for half, comparison in enumerate((">=", "<")):
            first, second = (self.load_vector(table, 128 * half + start, I8, 64) for start in (0, 64))
            mask = self.builder.icmp_signed(comparison, indices, indices.type(None))
            # Inline assembly, because LLVM compiles the masked intrinsic to two extra instructions.
            signature = ir.FunctionType(indices.type, [indices.type] * 3 + [mask.type])
            values = self.builder.asm(
                signature, "vpermi2b $3, $2, $0 {$4}", "=v,0,v,v,^Yk", [values, first, second, mask], False
            )
        return values

    def make_constant(self, element: Any, value: int) -> Any:
        return ir.Constant(ir.VectorType(element, LANES), [value] * LANES)

    def splat(self, scalar: Any, count: int = LANES) -> Any:
        first = self.builder.insert_element(ir.Constant(ir.VectorType(scalar.type, 1), None), scalar, I32(0))
        return self._shuffle(first, [0] * count)

    def load(self, address: Any, value_type: Any) -> Any:
        return self.builder.load(
            self.builder.bitcast(address, value_type.as_pointer()), align=1, typ=value_type
        )

    def load_vector(self, pointer: Any, index: Any, element: Any, count: int = LANES) -> Any:
        """Load `count` values of type `element`, starting at `pointer[index]`."""
        return self.load(self.get_address(pointer, index), ir.VectorType(element, count))

    def store_vector(self, values: Any, pointer: Any, index: Any) -> None:
        address = self.builder.bitcast(self.get_address(pointer, index), values.type.as_pointer())
        self.builder.store(values, address, align=1)

    def store_prefix(self, values: Any, address: Any, count: Any) -> None:
        """Store the first `count` bytes of the vector `values`, or nothing if `count` is not positive."""
        builder = self.builder
        pointer = builder.bitcast(address, values.type.as_pointer())
        with builder.if_else(builder.icmp_signed(">=", count, I64(LANES))) as (if_full, if_partial):
            with if_full:
                builder.store(values, pointer, align=1)
            with if_partial:
                lane_indices = ir.Constant(ir.VectorType(I64, LANES), list(range(LANES)))
                mask = builder.icmp_signed("<", lane_indices, self.splat(count))
                self.call(f"llvm.masked.store.v{LANES}i8.p0", ir.VoidType(), values, pointer, I32(1), mask)

    def cast_to_words(self, values: Any) -> Any:
        return self.builder.bitcast(values, ir.VectorType(I16, 2 * LANES))

    def add_byte_dot(self, sums: Any, unsigned: Any, signed: Any) -> Any:
        """Add four products of an unsigned byte and a signed byte to each element of `sums`."""
        byte_vector = ir.VectorType(I8, 4 * LANES)
        operands = (self.builder.bitcast(values, byte_vector) for values in (unsigned, signed))
        return self.call(f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", sums.type, sums, *operands)

    def add_word_dot(self, sums: Any, left: Any, right: Any) -> Any:
        """Add two products of signed 16-bit words to each element of `sums`."""
        builder = self.builder
        if "+avx2" in _FEATURES:
            name = "llvm.x86.avx512.pmaddw.d.512" if _HAS_AVX512 else "llvm.x86.avx2.pmadd.wd"
            return builder.add(sums, self.call(name, sums.type, left, right))
        product_type = ir.VectorType(I32, 2 * LANES)
        products = builder.mul(builder.sext(left, product_type), builder.sext(right, product_type))
        even, odd = (self._shuffle(products, list(range(first, 2 * LANES, 2))) for first in (0, 1))
        return builder.add(sums, builder.add(even, odd))

    def gather(self, table: Any, indices: Any) -> Any:
        """Return the 32-bit entries of `table` at `indices`."""
        builder = self.builder
        offsets = builder.shl(builder.zext(indices, ir.VectorType(I64, LANES)), self.make_constant(I64, 2))
        addresses = builder.add(self.splat(builder.ptrtoint(table, I64)), offsets)
        pointers = builder.inttoptr(addresses, ir.VectorType(I32.as_pointer(), LANES))
        operands = (pointers, I32(4), self.make_constant(I1, 1), self.make_constant(I32, 0))
        return self.call(f"llvm.masked.gather.v{LANES}i32.v{LANES}p0", indices.type, *operands)

    @contextmanager
    def for_each_set_bit(self, word: Any) -> Iterator[Any]:
        """Emit a loop over the indices of the set bits of the 64-bit `word`, lowest first."""
        builder = self.builder
        variable = cgutils.alloca_once_value(builder, word)
        with builder.if_then(builder.icmp_unsigned("!=", word, I64(0))):
            loop, end = (builder.append_basic_block() for _ in range(2))
            builder.branch(loop)
            builder.position_at_end(loop)
            bits = builder.load(variable)
            yield builder.cttz(bits, I1(1))
            builder.store(remaining := builder.and_(bits, builder.sub(bits, I64(1))), variable)
            builder.cbranch(builder.icmp_unsigned("!=", remaining, I64(0)), loop, end)
            builder.position_at_end(end)

    def clamp(self, values: Any, low: Any, high: Any) -> Any:
        for comparison, limit in (("<", low), (">", high)):
            values = self.builder.select(self.builder.icmp_signed(comparison, values, limit), limit, values)
        return values

    def _shuffle(self, values: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(values, values, ir.Constant(ir.VectorType(I32, len(order)), order))

    def call(self, name: str, return_type: Any, *arguments: Any) -> Any:
        """Emit a call to the LLVM intrinsic `name`."""
        function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
        return self.builder.call(
            cgutils.get_or_insert_function(self.builder.module, function_type, name), arguments
        )
