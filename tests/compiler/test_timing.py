"""Predicted cycles, compared with the counters of the compiled RTL."""

import pytest

import axtwin
from axtwin import Batch, Config, Plan, open_backend
from axtwin.compiler import Program
from tests.support.measured_cycles import assert_cycles_predicted
from tests.support.rtl_marks import SIZES, USES_3X3

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("errors", [False, True])
@pytest.mark.parametrize("image_count", [1, 4, 33])
@pytest.mark.parametrize("array", SIZES)
def test_layer_cycles_are_predicted_within_5_percent(lenet5, array, image_count, errors):
    assert_cycles_predicted(Plan(lenet5), Config.for_array(array), image_count, errors)


@pytest.mark.xdist_group("tables")
def test_table_pes_add_predicted_cycles_only_to_approximate_layers(lenet5):
    plan = Plan.uniform(lenet5, "mul8s_1L2N", layers=["conv1", "fc3"])
    config = axtwin.configure(2, pe="table")
    assert_cycles_predicted(plan, config, 4, errors=True)
    with_tables, baseline = (
        axtwin.predict(lenet5, config, plan=candidate).layers for candidate in (plan, None)
    )
    assert [name for name in baseline if with_tables[name] > baseline[name]] == ["conv1", "fc3"]


@USES_3X3
def test_input_and_output_transfers_overlap_other_groups(lenet5, images):
    with open_backend(lenet5, "rtl", 3) as rtl:
        group_size = Program(lenet5, rtl.config).group_size
        list(rtl.run([Batch(images[: 2 * group_size], Plan(lenet5))]))
        counters = rtl.measurements()
    group_transfer_cycles = group_size * (lenet5.input.size + 2 * lenet5.classes) / rtl.config.bus_bytes
    assert counters["transfer_stall"] == pytest.approx(group_transfer_cycles, rel=0.01)
    stall_cycles = sum(
        counters[f"{cause}_stall"] for cause in ("weights", "results", "pipeline", "transfer", "input")
    )
    assert 0 < counters["cycles"] - counters["array_busy"] - stall_cycles < 20 * counters["instructions"]
