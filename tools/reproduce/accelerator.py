"""Tables III, IV and V of the main paper, and its claim about critical neurons."""

from __future__ import annotations

import itertools
from pathlib import Path
from typing import Any

import numpy as np

import axtwin
from axtwin.spec.config import ceil_div
from axtwin.studies.assess.result import Assessment

FAULT_RATE = 0.1
# The paper's Table III, for injection, AxMult, the suppressor and AxMult+.
PAPER_FLIP_RATES = {
    "conv1": (10, 10.30, 10.20, 10),
    "pool1": (9.07, 9.20, 9.15, 9.06),
    "conv2": (16.76, 16.80, 16.83, 16.77),
    "pool2": (16.51, 16.66, 16.62, 16.53),
}
PAPER_LOSSES = (16.73, 9.33, 24.73, 18.33)
# Table IV: percent of a Versal xcvc1902's LUT, FF and BRAM.
PAPER_SIZES = {3: (0.03, 0.00, 0.83), 5: (0.09, 0.00, 0.83), 32: (15.30, 0.91, 0.85)}
PAPER_FAULT_COUNT = 1000
PAPER_TEST_IMAGE_COUNT = 450
DOG_LABEL = 5
TRUCK_LABEL = 9
HOST_ACCESS_CYCLES = 30  # assumed, for one AXI4-Lite access from the processor


def train_case_study(data_directory: Path) -> tuple[axtwin.Network, axtwin.Dataset]:
    """Train the case-study CNN on CIFAR-10's dogs and trucks, cropped so that conv2 has 1,024 neurons."""
    splits = [axtwin.load_data(data_directory / "cifar10", training=training) for training in (False, True)]
    pixels = np.concatenate([split.arranged((32, 32, 3)) for split in splits])[:, 2:30, 2:30]
    labels = np.concatenate([np.asarray(split.labels) for split in splits])
    selected_indices = np.flatnonzero(np.isin(labels, (DOG_LABEL, TRUCK_LABEL)))
    test, train = (
        (pixels[indices], labels[indices] == TRUCK_LABEL)
        for indices in np.split(selected_indices, [PAPER_TEST_IMAGE_COUNT])
    )
    data = axtwin.load_data(test)
    data.name = "CIFAR-10's dogs and trucks"
    return axtwin.train("case_study", train, epochs=20, augment=True).quantised(), data


def tabulate_flip_rates(result: Assessment) -> list[list[str]]:
    rates = {name: [run.errors[name].bit_flip_rate for run in result.runs] for name in PAPER_FLIP_RATES}
    rates["accuracy loss"] = [run.loss.value for run in result.runs]
    rows = [["bits flipped in", *(run.title for run in result.runs)]]
    for name, paper_values in (PAPER_FLIP_RATES | {"accuracy loss": PAPER_LOSSES}).items():
        pairs = zip(rates[name], paper_values, strict=True)
        rows.append([name, *(f"{100 * rate:.2f} ({paper_value:.2f})" for rate, paper_value in pairs)])
    return rows


def summarise_fidelity(result: Assessment, target: str) -> dict[str, Any]:
    summary = result.summary()
    summary_keys = ("network", "images", "golden_accuracy", "accuracy_loss")
    run_keys = ("recall", "precision", "accuracy_loss", "bit_flip_rate", "matches_rate")
    runs = {name: summary[name] for name in ("second_seed", "proxy", "any_rate_proxy")}
    runs["axmult_plus"] = summary["proxies"][-1]
    flip_rates = [run.errors[result.counted_layer].bit_flip_rate for run in result.runs]
    return (
        {key: summary[key] for key in summary_keys}
        | {"target": target, "critical": len(result.critical_neurons()), "counted_flip_rates": flip_rates}
        | {name: {key: run[key] for key in run_keys} for name, run in runs.items()}
    )


def tabulate_injection_cycles(result: Assessment, data: axtwin.Dataset) -> list[list[Any]]:
    """Count cycles on a simulated PYNQ-Z2, and model three host-driven injection methods from them."""
    assert result.comparison
    network = result.outcome.plan.network
    config = axtwin.configure(board="pynq-z2")
    first_layer = network.weighted_layers[0]

    def read_counters(plan: axtwin.Plan, image_count: int, with_errors: bool = True) -> dict[str, int]:
        errors = axtwin.NetworkErrors(plan) if with_errors else None
        inputs = data.first(image_count).inputs(network, backend.batch_size)
        list(backend.run(axtwin.Batch(batch, plan, errors) for batch in inputs))
        return backend.measurements()

    with axtwin.open_backend(network, "rtl", config) as backend:
        exact_plan = axtwin.Plan(network)
        base_cycles = read_counters(exact_plan, len(data), with_errors=False)["cycles"]
        single_image = read_counters(exact_plan, 1, with_errors=False)
        plans = {
            "AxMult+": result.comparison.proxies[-1].outcome.plan,
            "injection in the fabric, outputs": result.outcome.plan,
            "injection in the fabric, weights": axtwin.Plan(
                network, {0: axtwin.Faults(FAULT_RATE, "weights")}
            ),
        }
        rows = [["base CNN", "counted", base_cycles]]
        rows += [
            [title, "counted, with every neuron's errors", read_counters(plan, len(data))["cycles"]]
            for title, plan in plans.items()
        ]

    flip_count = int(result.errors[first_layer.name].flipped.sum()) // result.trials
    refill_cycles = single_image["pipeline_stall"] // len(network.layers)
    transfer_cycles = 2 * ceil_div(first_layer.output.size, config.bus_bytes)
    rows += [
        [
            "stop for each image",
            f"an image alone ({single_image['cycles']:,}), and {first_layer.name}'s output out and back "
            f"({transfer_cycles:,})",
            len(data) * (single_image["cycles"] + transfer_cycles),
        ],
        [
            "stop for each fault",
            f"{flip_count:,} flips, each a drain and refill ({refill_cycles}) and two accesses of "
            f"{HOST_ACCESS_CYCLES}",
            base_cycles + flip_count * (refill_cycles + 2 * HOST_ACCESS_CYCLES),
        ],
        [
            "a run for each fault",
            f"the paper's {PAPER_FAULT_COUNT:,} faults an image, each an image alone",
            len(data) * PAPER_FAULT_COUNT * single_image["cycles"],
        ],
    ]
    return rows


def measure_accelerator(data_directory: Path, output_directory: Path) -> dict[str, Any]:
    workloads = [
        train_case_study(data_directory),
        (axtwin.load_network("lenet5"), axtwin.load_data("sample")),
        (
            axtwin.load_network(data_directory / "networks/resnet8_int8.tflite"),
            axtwin.load_data(data_directory / "cifar10").first(2500),
        ),
    ]
    results = []
    for (network, data), target in itertools.product(workloads, ("outputs", "weights")):
        result = axtwin.assess(network, data, 0, fault_rate=FAULT_RATE, target=target)
        results.append((result, target))
        result.save(output_directory / f"{network.name}-{target}")
    return {
        "table_three": tabulate_flip_rates(results[0][0]),
        "fidelity": [summarise_fidelity(result, target) for result, target in results],
        "table_five": tabulate_injection_cycles(results[0][0], workloads[0][1]),
    }


def measure_size(*_: Path) -> list[dict[str, Any]]:
    """Synthesise the arrays of Table IV."""
    configs = (axtwin.configure(array, injector=False) for array in PAPER_SIZES)
    return [
        axtwin.synthesise(config, array_only=True).total
        | {"array": config.array, "paper": PAPER_SIZES[config.array]}
        for config in configs
    ]
