"""Product tables from C models. The C function is interpreted, never compiled or executed."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError, require_extra
from axtwin.multipliers.circuit_files import PORT_BYTES, order_ports
from axtwin.multipliers.table_files import read_text, strip_comments

_MAX_VARIABLES = 1500  # a variable's values take up to 512 KiB
_MAX_SOURCE_BYTES = 2**18
# EvoApproxLib's naming: mul8s_1L2N, mul8x7u_3C6, mul12s_2KL.
_LIBRARY_NAME = re.compile(r"mul(?P<first>\d+)(?:x(?P<second>\d+))?(?P<sign>[us])(?![a-z])", re.IGNORECASE)
_PROBED_BITS = 32
_INTEGER_TYPES = {f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)}
_BINARY_OPERATORS: dict[str, Callable[..., Any]] = {
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
}
_UNARY_OPERATORS: dict[str, Callable[..., Any]] = {
    "~": operator.invert,
    "-": operator.neg,
    "!": np.logical_not,
}


def evaluate_c_model(path: Path, layout: str | None) -> NDArray[np.uint16]:
    """Return the 16-bit products of all 65,536 operand pairs. Raise if the model is not 8×8."""
    function = _parse_function(path)
    types = {parameter.name: _get_dtype(parameter) for parameter in function.decl.type.args.params}
    ports = order_ports(list(types))
    library_name = _LIBRARY_NAME.search(function.decl.name) or _LIBRARY_NAME.search(path.stem)
    is_unsigned = layout == "unsigned"
    if library_name:
        widths = f"{library_name['first']}×{library_name['second'] or library_name['first']}"
        if widths != "8×8":
            raise AxtwinError(f"name {library_name[0]} says {widths} bits; only 8×8 is supported")
        is_unsigned = is_unsigned if layout else library_name["sign"].lower() == "u"
    operands = [
        values.astype(np.int8 if types[port].kind == "i" and not is_unsigned else np.uint8).astype(np.int64)
        for port, values in zip(ports, PORT_BYTES, strict=True)
    ]
    products = _call_function(function, ports, operands)
    for index, port in enumerate(ports):
        width = _measure_width(function, ports, index)
        # Unmasked int parameters imply no operand width, nor do wide parameters with a 16-bit result.
        is_generic = width > (8 if products.itemsize == 2 else _PROBED_BITS - 8)
        if width != 8 and not is_generic:
            raise AxtwinError(f"operand {port} is {width} bits wide; only 8×8 is supported")
    values = products.astype(f"i{products.itemsize}")
    if products.itemsize < 2 or not -(2**15) <= values.min() <= values.max() < 2**16:
        raise AxtwinError(
            f"an 8×8 product has 16 bits, got {products.dtype} from {values.min()} to {values.max()}"
        )
    return products.astype(np.uint16)


def _measure_width(function: Any, ports: Sequence[str], index: int) -> int:
    """Return one more than the highest bit of `ports[index]` that changes a result."""
    samples = np.random.RandomState(0).randint(0, 2**_PROBED_BITS, (2, 256), np.int64)
    samples[:, :128] &= 0xFF
    toggle_masks = np.append(0, 1 << np.arange(_PROBED_BITS, dtype=np.int64))[:, None]
    operands = [samples[port] ^ toggle_masks * (port == index) for port in range(2)]
    results = _call_function(function, ports, operands)
    return int(np.flatnonzero((results != results[0]).any(axis=1)).max(initial=0))


def _parse_function(path: Path) -> Any:
    require_extra("importers", "Reading a C model", "pycparser")
    from pycparser import CParser, c_ast

    source = re.sub(r"(?m)^[ \t]*#\s*include.*", "", strip_comments(read_text(path)))
    if len(source) > _MAX_SOURCE_BYTES:
        raise AxtwinError(f"file has more than {_MAX_SOURCE_BYTES >> 10} KiB of code; use .h for a table")
    tree = CParser().parse("".join(f"typedef int {name};" for name in _INTEGER_TYPES) + source)
    functions = [node for node in tree.ext if isinstance(node, c_ast.FuncDef)]
    if len(functions) != 1 or len(functions[0].decl.type.args.params) != 2:
        raise AxtwinError("file must define exactly one function, with two parameters")
    return functions[0]


def _call_function(function: Any, ports: Sequence[str], operands: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Interpret straight-line integer statements on whole arrays. The result has the C return type."""
    from pycparser import c_ast

    types = {parameter.name: _get_dtype(parameter) for parameter in function.decl.type.args.params}
    values = {port: operand.astype(types[port]) for port, operand in zip(ports, operands, strict=True)}

    def evaluate(node: Any) -> Any:
        match node:
            case c_ast.ID() if node.name in values:
                return _promote_integer(values[node.name])
            case c_ast.Constant() if node.type.endswith("int"):
                return _parse_constant(node.value)
            case c_ast.Cast():
                return _promote_integer(evaluate(node.expr).astype(_get_dtype(node.to_type)))
            case c_ast.UnaryOp() if node.op in _UNARY_OPERATORS:
                return _promote_integer(_UNARY_OPERATORS[node.op](evaluate(node.expr)))
            case c_ast.BinaryOp() if node.op in _BINARY_OPERATORS:
                return _apply_operator(node.op, evaluate(node.left), evaluate(node.right))
        raise AxtwinError(f"line {node.coord.line} is not plain integer arithmetic; use Verilog or a table")

    for statement in function.body.block_items or []:
        match statement:
            case c_ast.Decl():
                types[statement.name] = _get_dtype(statement)
                if len(types) > _MAX_VARIABLES:
                    raise AxtwinError(f"function has more than {_MAX_VARIABLES:,} variables")
                if statement.init is not None:
                    values[statement.name] = evaluate(statement.init).astype(types[statement.name])
            case c_ast.Assignment(lvalue=c_ast.ID(name=name)) if statement.op[:-1] in (
                "",
                *_BINARY_OPERATORS,
            ):
                value = evaluate(statement.rvalue)
                if statement.op != "=":
                    value = _apply_operator(statement.op[:-1], evaluate(statement.lvalue), value)
                values[name] = value.astype(types[name])
            case c_ast.Return():
                result = evaluate(statement.expr).astype(_get_dtype(function.decl.type))
                return np.broadcast_to(result, operands[0].shape)
            case _:
                evaluate(statement)
    raise AxtwinError("function has no return statement")


def _get_dtype(declaration: Any) -> np.dtype[Any]:
    name = " ".join(getattr(declaration.type.type, "names", ["an array or pointer"]))
    if name in _INTEGER_TYPES:
        return np.dtype(name.removesuffix("_t"))
    words = set(name.split())
    if not words <= {"signed", "unsigned", "char", "short", "int", "long"}:
        raise AxtwinError(f"only integer types are supported, got {name}")
    size = 1 if "char" in words else 2 if "short" in words else 8 if "long" in words else 4
    return np.dtype(f"{'u' if 'unsigned' in words else 'i'}{size}")


def _parse_constant(text: str) -> NDArray[Any]:
    """Parse an integer literal into the first type that can represent it, as C does."""
    digits = text.lower().rstrip("ul")
    suffix = text.lower().removeprefix(digits)
    is_decimal = not digits.startswith("0")
    value = int(digits, 8 if digits.isdigit() and not is_decimal else 0)
    signs = "u" if "u" in suffix else "i" if is_decimal else "iu"
    dtypes = (f"{sign}{size}" for size in ((8,) if "l" in suffix else (4, 8)) for sign in signs)
    return np.array([value], next((dtype for dtype in dtypes if value <= np.iinfo(dtype).max), "u8"))


def _promote_integer(values: Any) -> Any:
    return values.astype(np.int32) if values.itemsize < 4 else values


def _apply_operator(symbol: str, left: Any, right: Any) -> Any:
    """Apply `symbol` in C's result type: the left type for a shift, else the wider or the unsigned type."""
    common_dtype = max(left.dtype, right.dtype, key=lambda dtype: (dtype.itemsize, dtype.kind))
    dtype = left.dtype if symbol in ("<<", ">>") else common_dtype
    return _BINARY_OPERATORS[symbol](left.astype(dtype), right.astype(dtype))
