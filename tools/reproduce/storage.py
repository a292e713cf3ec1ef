"""The MATE paper's results and ReConFI's hardware-level results."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

import axtwin
from axtwin.faults.storage.mate import Mate
from axtwin.studies.crossbar.result import CrossbarStudy
from axtwin.studies.memory.options import SWEEP
from axtwin.studies.memory.report import format_rate
from tools.bench.workloads import CIFAR_NORMALISATION, concatenate_parameters, load_resnet20
from tools.reproduce.campaigns import EPOCH_COUNTS, save_study, train_on_mnist

CURVE_IMAGE_COUNT = 2000


class TrustingMate(Mate):
    """An alternative reading of MATE: one error anywhere in a clear flag's code confirms that flag."""

    name = "mate, trusting"

    def _is_hamming(self, flags: Any, corrected: Any, errors: list[Any]) -> Any:
        return np.choose(flags, [False, errors[1] == 1, errors[0] == 1, True])


def _tabulate_single_errors(weights: np.ndarray) -> list[list[str]]:
    storable_values = (np.arange(2**14, dtype=np.uint32) << 18).view(np.float32)
    rows: list[list[str]] = [["single errors missed", "in every word that it can store", "in ResNet-20"]]
    for codec in (axtwin.PROTECTIONS["mate"], TrustingMate(), axtwin.PROTECTIONS["mate-plus"]):
        _, unique_indices = np.unique(codec.encode(storable_values), return_index=True)
        exposures = (codec.count_exposure(values) for values in (storable_values[unique_indices], weights))
        rows.append(
            [codec.name, *(f"{sum(counts.elements()):,} of {32 * counts.total():,}" for counts in exposures)]
        )
    return rows


def measure_memory(data_directory: Path, output_directory: Path) -> dict[str, Any]:
    model = load_resnet20(data_directory)
    data = axtwin.load_data(data_directory / "cifar10")
    summaries = []
    for name, rates in (("mate", [1e-5, 1e-3]), (TrustingMate.name, [1e-3]), ("mate-plus", [1e-3])):
        with mock.patch.dict(axtwin.PROTECTIONS, {TrustingMate.name: TrustingMate()}):
            summaries += [
                result.summary()
                for result in axtwin.memory(
                    model, data, rates, name, trials=10, **CIFAR_NORMALISATION
                ).requested_results
            ]
    sweep = axtwin.memory(model, data, SWEEP, limit=CURVE_IMAGE_COUNT, trials=20, **CIFAR_NORMALISATION)
    save_study(sweep, output_directory, "ResNet-20-memory")
    exponents = np.sum(list(sweep.exponents.values()), axis=0)
    truncation_study = axtwin.memory(model, data, removed_bits=range(18, 22), **CIFAR_NORMALISATION)
    overwritten_model = copy.deepcopy(model)
    for parameter in overwritten_model.parameters():
        parameter.detach().view(torch.int32).bitwise_and_(~0x70000000).bitwise_or_(0x30000000)
    return {
        "single_errors": _tabulate_single_errors(concatenate_parameters(model)),
        "whole": summaries,
        "rates": [format_rate(ber) for ber in (0, *SWEEP)],
        "curves": {
            name: [result.normalized_accuracy for result in curve] for name, curve in sweep.curves.items()
        },
        "values": int(exponents.sum()),
        "start_011": int(exponents[0b011 << 5 : 0b100 << 5].sum()),
        "removed": {
            result.setting.removed_bits: result.normalized_accuracy for result in truncation_study.mantissa
        },
        "overwriting_loss": truncation_study.baseline
        - axtwin.memory(overwritten_model, data, 0, "none", **CIFAR_NORMALISATION).accuracy,
    }


def measure_crossbar(data_directory: Path, output_directory: Path) -> dict[str, Any]:
    """Return each network's mean accuracy, by the percentages of cells stuck at low and high resistance."""
    jobs: dict[str, Callable[..., CrossbarStudy]] = {
        name: partial(
            axtwin.crossbar,
            train_on_mnist(name, data_directory),
            data_directory / "mnist",
            limit=CURVE_IMAGE_COUNT,
        )
        for name in EPOCH_COUNTS
    }
    jobs["ResNet-20"] = partial(
        axtwin.crossbar,
        load_resnet20(data_directory),
        data_directory / "cifar10",
        limit=1000,
        **CIFAR_NORMALISATION,
    )
    accuracies = {}
    for name, job in jobs.items():
        sweep = job(sweep=True, trials=10)
        save_study(sweep, output_directory, f"{name}-crossbar")
        measured_rate_study = job(
            stuck_low_resistance=[0.0175, 0], stuck_high_resistance=[0, 0.0904], trials=10
        )
        accuracies[name] = {
            f"{100 * result.setting[0]:g}, {100 * result.setting[1]:g}": result.accuracy.value
            for result in (*sweep.results, *measured_rate_study.requested_results)
        }
    return accuracies
