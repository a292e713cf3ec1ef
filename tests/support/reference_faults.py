"""The reference for fault campaigns: one full forward pass for each fault."""

import copy
import errno
import os
import struct
from contextlib import contextmanager

import numpy as np
import torch
from pyarrow import parquet

import axtwin
from axtwin.faults.engine.model_under_test import ModelUnderTest
from axtwin.faults.models.list_files import parse_faults
from axtwin.faults.models.parameters import ParameterResolver
from axtwin.frontend import load_as_stored
from axtwin.studies.common.workload import open_workload
from axtwin.studies.inject.chunks import ChunkRunner

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MODELS = ["bit-flip", *(f"{width}stuck-at-{level}" for width in ("", "double-", "triple-") for level in "01")]


def apply_bit_fault(value, bit, model="bit-flip"):
    """Apply the fault to a string of the bits of `value`."""
    format_code = {"float32": ">f", "int8": ">b", "int32": ">i"}[value.dtype.name]
    bits = list("".join(f"{byte:08b}" for byte in struct.pack(format_code, value)))[::-1]
    for position in range(bit - {"d": 1, "t": 2}.get(model[0], 0), bit + 1):
        bits[position] = "10"[int(bits[position])] if model == "bit-flip" else model[-1]
    return np.frombuffer(int("".join(bits[::-1]), 2).to_bytes(value.itemsize, "little"), value.dtype)[0]


def copy_with_fault(values, element, bit, model):
    faulty = np.array(values, order="C")
    faulty.reshape(-1)[element] = apply_bit_fault(faulty.reshape(-1)[element], bit, model)
    return faulty


def sample_faults(rng, tensors, count_per_tensor, bits=range(2, 32)):
    """Return (name, element, bit, model) tuples for `tensors`, a mapping from names to arrays."""
    return [
        (
            name,
            int(rng.integers(values.size)),
            int(rng.choice([bit for bit in bits if bit < 8 * values.itemsize])),
            str(rng.choice([*MODELS, *["bit-flip"] * 6])),
        )
        for name, values in tensors.items()
        for _ in range(count_per_tensor)
    ]


def get_float_tensors(model):
    return {name: tensor.numpy() for name, tensor in model.state_dict().items() if tensor.is_floating_point()}


@contextmanager
def use_one_thread():
    """Limit torch to one thread. Small layers are far slower when its threads compete for busy cores."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def compute_reference_outputs(model, inputs, faults):
    """Return the golden outputs and the outputs under each fault."""
    model = copy.deepcopy(model).eval()
    outputs = []
    with torch.no_grad(), use_one_thread():
        for name, *fault in faults:
            tensor = model.state_dict()[name]
            original = tensor.clone()
            tensor.copy_(torch.from_numpy(copy_with_fault(original.numpy(), *fault)))
            outputs.append(model(torch.tensor(inputs)).numpy())
            tensor.copy_(original)
        return model(torch.tensor(inputs)).numpy(), np.array(outputs)


def count_outcomes(golden, outputs):
    """Return image counts as [fault, (masked, non-critical, critical)]."""
    masked = (outputs == golden).all(axis=2)
    critical = outputs.argmax(axis=2) != golden.argmax(axis=1)
    critical |= np.isnan(outputs).any(axis=2)
    return np.stack([masked, ~masked & ~critical, critical], axis=1).sum(axis=2)


def get_outcome_counts(campaign):
    return np.stack([campaign[name] for name in ("masked", "non_critical", "critical")], axis=1)


def simulate_full_disk(monkeypatch, successful_writes):
    """Fail the Parquet write after `successful_writes` partway. Return a list of each write's row count."""
    write_table = parquet.write_table
    row_counts = []

    def write_or_fail(table, file, **options):
        row_counts.append(len(table))
        if len(row_counts) == successful_writes + 1:
            file.write(b"PAR1")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write_table(table, file, **options)

    monkeypatch.setattr(parquet, "write_table", write_or_fail)
    return row_counts


def create_model_under_test(network, inputs, device=DEVICE):
    data = axtwin.load_data(inputs)
    return ModelUnderTest.from_dataset(load_as_stored(network, data, divide=1), data, device)


def compute_engine_outputs(model, inputs, faults):
    """Return the engine's golden and faulty outputs, after checking its outcome counts against them."""
    fault_list = parse_faults(faults, ParameterResolver(model.graph.parameters, []))
    with open_workload(model, axtwin.load_data(inputs), None) as workload:
        runner = ChunkRunner(workload)
        ((_, indices, _, totals),) = runner.run_chunks(
            fault_list, [np.arange(len(fault_list))], float, keeps_outputs=True
        )
    outputs = np.concatenate([totals.outputs, totals.golden[None]])[indices]
    np.testing.assert_array_equal(totals.counts, count_outcomes(totals.golden, totals.outputs))
    return totals.golden, outputs


def assert_outputs_close(actual, expected):
    """Compare two pairs of golden outputs and faulty outputs, on every fault, image and class.

    NaNs and infinities must coincide. Rounding errors scale with the magnitude of the sums, so the tolerance
    of each (fault, image) pair is relative to its maximum finite output, or to the golden maximum if greater.
    """
    golden_scale = np.abs(expected[0]).max()
    np.testing.assert_allclose(actual[0], expected[0], atol=1e-5 * golden_scale)
    scales = np.abs(expected[1]).max(
        axis=2, keepdims=True, where=np.isfinite(expected[1]), initial=golden_scale
    )
    actual_scaled, expected_scaled = (outputs[1] / scales.astype(float) for outputs in (actual, expected))
    np.testing.assert_allclose(actual_scaled, expected_scaled, rtol=0, atol=2e-5, equal_nan=True)
