"""Loading multipliers from tables, functions and circuits."""

import numpy as np
import pytest

import axtwin
from axtwin import MULTIPLIERS, AxtwinError, Plan, load_multiplier
from axtwin.golden import run_lane
from axtwin.multipliers.layouts import LAYOUTS
from axtwin.network import Rescale
from tests.support.networks import make_dense_network

REFERENCE = MULTIPLIERS["mul8s_1KX5"]  # not commutative
ASCENDING = REFERENCE.table[np.ix_(np.arange(-128, 128), np.arange(-128, 128))]


def format_rows(table, separator):
    return "\n".join(separator.join(map(str, row)) for row in table) + "\n"


def format_labelled_rows(table):
    return "a\\w;" + format_rows([range(-128, 128), *np.column_stack([range(-128, 128), table])], ";")


TEXT_TABLES = {
    "adapt.h": "// lut\nconst int16_t lut [256][256] = {\n{"
    + format_rows(REFERENCE.table, ", ").strip().replace("\n", "},\n{")
    + "}};\n",
    "approxtorch.txt": format_rows(ASCENDING, " "),
    "floats.txt": format_rows([[f"{value:.18e}" for value in row] for row in ASCENDING], " "),
    "words.csv": format_rows(REFERENCE.table & 0xFFFF, ","),
    "sheet.CSV": "\ufeffMy multiplier\r\n\r\n" + format_labelled_rows(ASCENDING).replace("\n", "\r\n"),
    "thousands.csv": format_rows([[f'"{value:,}"' for value in row] for row in ASCENDING], ","),
    "column.txt": format_rows(ASCENDING.reshape(-1, 1), ""),
}


@pytest.mark.parametrize("name", TEXT_TABLES)
def test_text_formats_give_the_same_table_and_mask(tmp_path, name):
    (tmp_path / name).write_text(TEXT_TABLES[name], "utf-8")
    multiplier = load_multiplier(tmp_path / name)
    assert (multiplier, multiplier.rows) == (REFERENCE, REFERENCE.rows)


def multiply_truncated(a, w):
    return (a & ~7) * w


def test_binary_files_arrays_masks_and_functions_load(tmp_path):
    REFERENCE.table.astype("<i2").tofile(tmp_path / "a.bin")
    np.save(tmp_path / "a.npy", ASCENDING)
    for source in (tmp_path / "a.bin", tmp_path / "a.npy", ASCENDING, f"mask:{REFERENCE.rows.hex()}"):
        assert load_multiplier(source) == REFERENCE
    assert load_multiplier(ASCENDING.T, swap=True) == REFERENCE
    assert (
        load_multiplier(multiply_truncated)
        == load_multiplier(f"{__name__}:multiply_truncated")
        == MULTIPLIERS["mul8s_1KXF"]
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_of_a_coarse_table_is_detected(layout):
    table = np.outer(LAYOUTS[layout] & ~31, LAYOUTS[layout] & ~15)
    assert load_multiplier(table) == load_multiplier(table, layout=layout)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (np.zeros((256, 256)), "ambiguous.*`layout`"),
        (np.random.default_rng(0).integers(0, 2**16, (256, 256)), "ambiguous"),
        (ASCENDING[:255], r"shape \(255, 256\)"),
        (ASCENDING * 8, "must fit in 16 bits"),
        (ASCENDING / 3, "must be integers"),
    ],
)
def test_ambiguous_or_invalid_table_is_rejected(table, cause):
    with pytest.raises(AxtwinError, match=cause):
        load_multiplier(table)


def test_unsigned_tfapprox_tables_load_with_each_operand_mapping(shared):
    exact, approximate = (shared / f"multipliers/mul8u_{name}.bin" for name in ("1JFF", "2AC"))
    assert load_multiplier(exact).layout == "unsigned, indexed 0…255"
    assert load_multiplier(exact).is_exact
    assert load_multiplier(exact, sign_magnitude=True).is_exact
    stored = np.fromfile(approximate, "<u2").reshape(256, 256).astype(int)
    operands = np.arange(-128, 128)
    a, w = np.meshgrid(operands, operands, indexing="ij")
    errors = stored - (a + 128) * (w + 128)
    np.testing.assert_array_equal(load_multiplier(approximate, operands="offset").table[a, w], a * w + errors)
    signed = load_multiplier(approximate, sign_magnitude=True).table
    assert (signed[-3, 100], signed[-3, -100], signed[-128, 1]) == (
        -stored[3, 100],
        stored[3, 100],
        -stored[128, 1],
    )


def test_vector_padding_adds_no_products():
    """Five inputs do not fill a vector. The padding must add nothing, even if the product of 0 is not 0."""
    biased = load_multiplier(lambda a, w: a * w + 7)
    plan = Plan.uniform(
        make_dense_network(np.zeros((3, 5)), [0, 0, 0], Rescale.for_single_rounding([1.0] * 3)), biased
    )
    images = np.zeros((2, 1, 1, 5), np.int8)
    assert (run_lane(images, plan)[-1] == 35).all()
    assert (axtwin.run(plan.network, images, biased).logits == 35).all()


CIRCUITS = {
    "behavioural.v": """
        // PDK45_PWR = 0.237 mW
        module top(input signed [7:0] A, B, output signed [15:0] O);
        assign O = $signed(A & 8'hf8) * B; endmodule""",
    "structural.v": """
        module keep(input a, b, output y); HAX1 half(.A(a), .B(b), .YC(y)); endmodule
        module top(B, A, O); input [7:0] A, B; output [15:0] O; wire [7:0] kept; genvar i;
          for (i = 0; i < 8; i = i + 1) keep gate(.a(i > 2), .b(A[i]), .y(kept[i]));
          assign O = {{8{kept[7]}}, kept} * {{8{B[7]}}, B};
        endmodule""",
    "model.c": """
        #include <stdint.h>
        uint16_t multiply(const uint8_t B, const uint8_t A) {
          unsigned long a = (int8_t)A; a &= 0xFFFFFFFFFFFFFFF8U; /* drop three bits */
          return a * (int8_t)B;
        }""",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CIRCUITS)
def test_circuits_are_simulated(tmp_path, name):
    (tmp_path / name).write_text(CIRCUITS[name])
    multiplier = load_multiplier(tmp_path / name)
    assert (multiplier, multiplier.power_mw) == (
        MULTIPLIERS["mul8s_1KXF"],
        0.237 if name == "behavioural.v" else None,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (
            "a.v",
            "module m(input [3:0] A, B, output [7:0] O); assign O = A * B; endmodule",
            "two 8-bit inputs",
        ),
        (
            "a.v",
            "module m(input [7:0] A, B, output reg [15:0] O); always @(posedge A[0]) O <= B; endmodule",
            "combinational",
        ),
        ("a.v", "module m(input [7:0] A", "Yosys failed"),
        (
            "a.c",
            '/* one\n two */ int m(int A, int B) {\n return system("ls"); }',
            "line 3 is not plain integer",
        ),
    ],
)
def test_unsupported_circuits_are_rejected(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(AxtwinError, match=cause):
        load_multiplier(tmp_path / name)
