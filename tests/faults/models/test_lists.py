"""Fault models, and the generation and parsing of fault lists."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from axtwin import AxtwinError
from axtwin.faults.models.definitions import BitFaults, view_as_values
from axtwin.faults.models.list_files import parse_faults, read_faults
from axtwin.faults.models.lists import FaultPopulation, build_rate_sweep, compute_sample_size
from axtwin.faults.models.parameters import ParameterResolver, StoredParameter
from tests.support.reference_faults import MODELS, apply_bit_fault

SHAPES = {
    "conv1.weight": (6, 1, 5, 5),
    "conv1.bias": (6,),
    "bn.weight": (6,),
    "bn.running_var": (6,),
    "fc.weight": (10, 300),
}
PARAMETERS = [
    StoredParameter(name, *name.split("."), np.random.default_rng(0).standard_normal(shape, np.float32))
    for name, shape in SHAPES.items()
]
TRAINED = [0, 1, 2, 4]
RESOLVER = ParameterResolver(PARAMETERS, [parameter.layer for parameter in PARAMETERS if parameter.is_matrix])


def get_rows(faults):
    return list(zip(*(column.tolist() for column in faults.get_columns().values()), strict=True))


def apply_mass_fault(faults, index, parameter):
    values = parameter.values.copy()
    values.put(*faults.sample_elements(index, parameter))
    return values


@given(st.integers(0, 2**32 - 1), st.integers(2, 31), st.sampled_from(MODELS), st.sampled_from(["i4", "i1"]))
def test_bit_models_match_reference(word, bit, model, dtype):
    parameter = StoredParameter("a", "a", "weight", np.array([word], "u4").view(dtype)[:1])
    bit = min(bit, parameter.bits - 1)
    stored, faulty = (
        view_as_values(words, parameter)
        for words in parse_faults([("a", 0, bit, model)], ParameterResolver([parameter], [])).compute_words(
            [parameter]
        )
    )
    assert (stored[0], faulty[0]) == (parameter.values[0], apply_bit_fault(parameter.values[0], bit, model))


def test_sample_sizes_match_published_values():
    assert compute_sample_size(2550, 0.01, 0.99) == 2212  # Table VI's LeNet-5
    assert compute_sample_size(269_722, 0.01, 0.99) == 15_675  # Table VI's ResNet-20
    assert compute_sample_size(10**12, 0.05, 0.95) == 385


def test_exhaustive_list_has_distinct_faults_within_the_word():
    population = FaultPopulation(PARAMETERS, [1, 2], models="all")
    faults = population.sample_faults([([1, 2], population.size)], 0)
    assert len(set(get_rows(faults))) == len(faults) == 12 * (3 * 32 + 2 * 31 + 2 * 30)
    assert {mask.bit_count() for mask in faults.masks.tolist()} == {1, 2, 3}
    assert FaultPopulation(PARAMETERS, TRAINED, range(16, 32), "all").size == 3162 * 16 * 7


def test_sample_is_uniform_seeded_and_without_replacement():
    population = FaultPopulation(PARAMETERS, TRAINED)
    faults = population.sample_faults([(TRAINED, 60_000)], 3)
    assert len(set(get_rows(faults))) == 60_000
    np.testing.assert_allclose(
        np.bincount(faults.tensor)[TRAINED] / 60_000, np.array([150, 6, 6, 3000]) / 3162, atol=0.002
    )
    np.testing.assert_allclose(np.bincount(faults.bit), 60_000 / 32, rtol=0.06)
    assert (
        get_rows(population.sample_faults([(TRAINED, 9)], 3))
        == get_rows(population.sample_faults([(TRAINED, 9)], 3))
        != get_rows(population.sample_faults([(TRAINED, 9)], 4))
    )


def test_fault_limit_is_checked_before_allocation():
    population = FaultPopulation(
        [StoredParameter("a", "a", "weight", np.broadcast_to(np.float32(0), 10**9))], [0]
    )
    with pytest.raises(AxtwinError, match="32,000,000,000 faults"):
        population.sample_faults([([0], population.size)], 0)
    assert len(population.sample_faults([([0], 10)], 0)) == 10


@pytest.mark.parametrize(
    ("patterns", "expected"),
    [
        (None, TRAINED),
        ("conv1", [0, 1]),
        ("BN", [2]),
        (["*.weight"], [0, 2, 4]),
        ("*running*", [3]),
        ([1, "conv1.bias"], [1, 4]),
    ],
)
def test_tensors_are_selected_by_name_layer_index_or_wildcard(patterns, expected):
    assert RESOLVER.select_tensors(patterns) == expected


def test_mass_faults_match_reconfi_definitions():
    faults = build_rate_sweep(PARAMETERS, [4], [0.1], None, [0.05, 10], 0.25, 2, 0)
    values = PARAMETERS[4].values
    results = {
        (faults.models[faults.model[index]], faults.factor[index], faults.trial[index]): apply_mass_fault(
            faults, index, PARAMETERS[4]
        )
        for index in range(len(faults))
    }
    is_faulty = results["stuck-at-value", 10, 0] != values
    assert is_faulty.sum() == 300 > (is_faulty & (results["stuck-at-value", 10, 1] != values)).sum()
    for (model, factor, _), faulty_values in (
        (key, result) for key, result in results.items() if key[2] == 0
    ):
        np.testing.assert_array_equal(faulty_values[~is_faulty], values[~is_faulty])
        if model == "stuck-at-value":
            np.testing.assert_allclose(
                faulty_values[is_faulty], values[is_faulty] + factor * values[is_faulty], rtol=1e-6
            )
        else:
            max_count = {"stuck-at-largest": 300, "stuck-at-smallest": 0, "stuck-at-both": 75}[model]
            assert [
                np.sum(faulty_values[is_faulty] == extreme) for extreme in (values.max(), values.min())
            ] == [
                max_count,
                300 - max_count,
            ]


def test_int8_values_saturate_and_a_low_rate_affects_one_element():
    parameter = StoredParameter("a", "a", "weight", np.array([100, -100, 3], np.int8))
    faults = build_rate_sweep([parameter], [0], [1, 1e-4], "sav", [1], 0.5, 1, 0)
    assert apply_mass_fault(faults, 0, parameter).tolist() == [127, -128, 6]
    assert np.sum(apply_mass_fault(faults, 1, parameter) != parameter.values) == 1


@pytest.mark.parametrize(
    "text",
    [
        'Injection,Layer,TensorIndex,Bit\n0,conv1,"(3, 0, 2, 1)",15\n'
        '1,fc,"(9, 8)",0\n2,conv1.bias,"(5,)",31\n',
        "\ufeffMy faults\n\nBIT;tensor index;LAYER;\n15;(3, 0, 2, 1);CONV1;\n"
        ";;;\n0.0;[9 8];fc;\n31;5;conv1.bias;\r\n",
        "tensor\telement\tbit\tmodel\nconv1.weight\t86\t15\tBF\nfc\t2708\t0\t\nconv1.bias\t5\t31\tBit flip\n",
    ],
)
def test_csv_dialects_parse_to_the_same_faults(text, tmp_path):
    (tmp_path / "a.csv").write_text(text, "utf-8")
    assert get_rows(read_faults(tmp_path / "a.csv", RESOLVER)) == [
        (0, 0, 86, 15),
        (4, 0, 2708, 0),
        (1, 0, 5, 31),
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("conv9,0,1", "line 2: unknown tensor or layer 'conv9'"),
        ('conv1,"(6, 0, 0, 0)",1', "has no element"),
        ('conv1,"(-1, 0, 0, 0)",1', "has no element"),
        ('fc,"(3,)",1', "has no element"),
        ("fc,(3),1", "has no element"),
        ("conv1,(1, 0, 0, 0),1", "in quotes"),
        ("conv1,,1", "has no element"),
        ("conv1,0,32", "from 0 to 31, got '32'"),
        ("conv1,0,1,triple-stuck-at-1", "from 2 to 31"),
        ("conv1,0,1,stuck", "unknown fault model"),
        ("", "lists no faults"),
    ],
)
def test_invalid_row_is_reported(row, message, tmp_path):
    (tmp_path / "a.csv").write_text(f"Layer,TensorIndex,Bit,Model\n{row}\n")
    with pytest.raises(AxtwinError, match=message):
        read_faults(tmp_path / "a.csv", RESOLVER)


def test_bit_models_are_those_of_the_published_dataset():
    assert list(BitFaults.models) == MODELS
