"""The operand widths and signedness of C multiplier models."""

import pytest

from axtwin import AxtwinError, load_multiplier


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("uint64_t mul8x7u_T(uint64_t A, uint64_t B) { return A * B; }", "says 8×7 bits"),
        ("int32_t mul12s_T(int16_t A, int16_t B) { return A * B; }", "says 12×12 bits"),
        ("uint64_t f(uint64_t A, uint64_t B) { return (A & 255) * (B & 127); }", "B is 7 bits wide"),
        ("uint64_t f(uint64_t A, uint64_t B) { return (A & 4095) * (B & 4095); }", "A is 12 bits wide"),
        ("int32_t f(int16_t A, int16_t B) { return (A & ~1) * B; }", "A is 16 bits wide"),
        ("uint8_t f(uint8_t A, uint8_t B) { return A * B >> 8; }", "has 16 bits"),
        ("int f(uint8_t A, uint8_t B) { return A * B << 8; }", "has 16 bits"),
    ],
)
@pytest.mark.slow
def test_c_model_of_another_width_is_rejected(source, cause, tmp_path):
    (tmp_path / "model.c").write_text(source)
    with pytest.raises(AxtwinError, match=cause):
        load_multiplier(tmp_path / "model.c")


@pytest.mark.parametrize(
    ("source", "is_signed"),
    [
        ("int f(int A, int B) { return (A & ~1) * B; }", True),
        ("int16_t f(int8_t A, int8_t B) { return (A & ~1) * B; }", True),
        ("int mul8u_T(int A, int B) { return (A & ~1) * B; }", False),
        ("uint16_t f(uint16_t A, uint16_t B) { return (A & ~1) * B; }", False),
        ("uint64_t f(uint64_t A, uint64_t B) { return (A & 254) * (B & 255); }", False),
    ],
)
@pytest.mark.slow
def test_c_model_takes_its_signedness_from_its_types(source, is_signed, tmp_path):
    (tmp_path / "model.c").write_text(source)
    expected = load_multiplier(lambda a, w: (a & ~1) * w, layout="signed" if is_signed else "unsigned")
    assert load_multiplier(tmp_path / "model.c") == expected
