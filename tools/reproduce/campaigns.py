"""ReConFI's single faults and nine observations, and the main paper's masking rates."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import axtwin
from axtwin.report.text import format_percent, format_points
from axtwin.studies.common.stored_result import WorkloadResult
from axtwin.studies.inject.masking import REACHES
from axtwin.studies.inject.result import Campaign
from axtwin.zoo.torch_source import build_module
from axtwin.zoo.weights import read_weights
from tools.bench.campaigns import (
    FAULT_LIST_PREPROCESSING,
    PublishedOutcome,
    count_published_critical,
    read_published_outcomes,
)
from tools.bench.workloads import CIFAR_NORMALISATION, MNIST_PREPROCESSING, load_resnet20, to_torch_images

# The paper's network, its baseline accuracy, its mean accuracy with a fault, and the faults that lower, raise
# and keep the accuracy, all in percent.
RECONFI_SINGLE_FAULTS = {
    "LeNet-5": ("LeNet-5", 99.26, 97.25, 72.6, 8.9, 18.5),
    "SimpleNet": ("SimpleNet", 99.42, 97.41, 65.1, 7.0, 27.9),
    "ResNet-20": ("ResNet-18", 89.41, 56.87, 80.8, 7.3, 11.9),
}
EPOCH_COUNTS = {"LeNet-5": 5, "SimpleNet": 2}
PAPER_CONTAINED_FRACTIONS = {"LeNet-5": 1.0, "ResNet-20": 0.8799}
SWEEP_RATES = (0.002, 0.02, 0.2)
SWEEP_FACTORS = (0.05, 0.8, 10)
SINGLE_ELEMENT_RATE = 1e-12  # a rate so low that it selects one element

Losses = dict[str, NDArray[np.float64]]  # by tensor: the accuracy loss of each independent sample


class CampaignCase(NamedTuple):
    name: str
    inject: Callable[..., Campaign]
    tensor_sizes: dict[str, int]
    element_count: int  # sampled from each tensor
    image_count: int
    sweep_image_count: int


@cache
def train_on_mnist(name: str, data_directory: Path) -> Any:
    architecture = name.lower().replace("-", "")
    return axtwin.train(architecture, data_directory / "mnist", epochs=EPOCH_COUNTS[name]).model


def save_study(study: WorkloadResult, output_directory: Path, name: str) -> None:
    """Save `study` under its network's hash: a directory holds one network, and training varies."""
    study.save(output_directory / f"{name}-{study.record.identity['network'][:8]}")


def iter_models(data_directory: Path) -> Iterator[CampaignCase]:
    def wrap_model(name: str, model: Any, data: str, options: dict[str, Any], *counts: int) -> CampaignCase:
        sizes = {tensor: values.numel() for tensor, values in model.named_parameters()}
        return CampaignCase(
            name, partial(axtwin.inject, model, data_directory / data, **options), sizes, *counts
        )

    for name, counts in (("LeNet-5", (8, 10_000, 1000)), ("SimpleNet", (6, 5000, 500))):
        yield wrap_model(name, train_on_mnist(name, data_directory), "mnist", {}, *counts)
    yield wrap_model("ResNet-20", load_resnet20(data_directory), "cifar10", CIFAR_NORMALISATION, 3, 200, 50)


def inject_single_faults(model: CampaignCase) -> dict[str, Campaign]:
    """Run a campaign for each of two interpretations of the paper's undefined single fault."""
    rng = np.random.default_rng(0)
    flips = [
        (tensor, element, bit)
        for tensor, size in model.tensor_sizes.items()
        for element in rng.integers(size, size=model.element_count).tolist()
        for bit in range(32)
    ]
    stuck_options = {
        "rates": [SINGLE_ELEMENT_RATE],
        "models": "stuck-at-both",
        "trials": 8 * model.element_count,
    }
    return {
        "a bit flip": model.inject(flips, limit=model.image_count),
        "an extreme": model.inject(**stuck_options, limit=model.image_count),
    }


def compute_losses(campaign: Campaign) -> NDArray[np.float64]:
    """Return each fault's accuracy loss, with the first NaN as the prediction, as the papers count it."""
    correct_counts = campaign["correct"] + campaign["nan_correct"]
    return np.asarray((campaign.golden_accuracy or 0) - correct_counts / campaign.images)


def group_losses_by_tensor(campaign: Campaign) -> Losses:
    """Group the losses by tensor. The 32 bit flips of one element are averaged into one sample."""
    losses = compute_losses(campaign)
    tensors = campaign["tensor"]
    return {
        name: losses[tensors == name].reshape(-1, 1 if campaign.is_sweep else 32).mean(axis=1)
        for name in dict.fromkeys(tensors)
    }


def compare_losses(
    image_count: int, first: list[NDArray[np.float64]], second: list[NDArray[np.float64]]
) -> str:
    """Test the claim that the groups in `first` lose more accuracy than those in `second`.

    Each side's loss is the mean of its groups' means. A verdict needs a difference of more than two standard
    errors and more than one image.
    """
    if not first or not second:
        return ""
    sides = (first, second)
    first_loss, second_loss = (float(np.mean([group.mean() for group in side])) for side in sides)
    variance = sum(group.var(ddof=1) / len(group) / len(side) ** 2 for side in sides for group in side)
    threshold = max(2 * variance**0.5, 1 / image_count)
    difference = first_loss - second_loss
    verdict = "holds" if difference > threshold else "reversed" if -difference > threshold else "unclear"
    return f"{verdict}: {format_points(first_loss)}, {format_points(second_loss)}"


def check_tensor_claims(losses: Losses, image_count: int) -> dict[str, str]:
    compare = partial(compare_losses, image_count)

    def select_tensors(*substrings: str, suffix: str = "weight") -> list[NDArray[np.float64]]:
        return [
            tensor_losses
            for name, tensor_losses in losses.items()
            if name.endswith(suffix) and any(substring in name for substring in substrings)
        ]

    convolutions = select_tensors("conv")
    dense = select_tensors("fc", "linear")
    half = len(convolutions) // 2
    last_in_block = select_tensors(".conv2")
    first_in_block = select_tensors(".conv1")
    return {
        "2. weights, over convolutions' biases": compare(
            convolutions + dense, select_tensors("conv", suffix="bias")
        ),
        "4. convolutions, over dense layers": compare(convolutions, dense),
        "4. early convolutions, over late": compare(convolutions[:half], convolutions[half:]),
        "5. batch norms, over convolutions": compare(select_tensors("bn", suffix=""), convolutions),
        "6. a convolution that joins a shortcut, over the one before": compare(last_in_block, first_in_block),
        "8. the first convolution, over the others": compare(convolutions[:1], convolutions[1:]),
    }


def check_sweep_claims(campaign: Campaign) -> dict[str, str]:
    losses = compute_losses(campaign)
    compare = partial(compare_losses, campaign.images)

    def select_cases(**column_values: Any) -> list[NDArray[np.float64]]:
        """Return the trials' losses for each case that has `column_values`."""
        is_selected = np.all([campaign[column] == value for column, value in column_values.items()], axis=0)
        return list(losses[is_selected].reshape(-1, campaign["trial"].max() + 1))

    # Tensors are ranked on one fault model and compared on another, to avoid selection bias.
    tensors = sorted(
        dict.fromkeys(campaign["tensor"]),
        key=lambda name: np.mean(select_cases(tensor=name, model="stuck-at-largest")),
    )
    select_factor = partial(select_cases, model="stuck-at-value")
    return {
        "1. the weakest tensor, over the sturdiest": compare(
            *(select_cases(tensor=tensors[index], model="stuck-at-smallest") for index in (-1, 0))
        ),
        "3. 10× added, over 0.8×": compare(select_factor(factor=10), select_factor(factor=0.8)),
        "3. 0.8× added, over 0.05×": compare(select_factor(factor=0.8), select_factor(factor=0.05)),
        "3. 20% of elements, over 2%": compare(select_cases(rate=0.2), select_cases(rate=0.02)),
        "9. stuck at the smallest (SaL), over the largest (SaH)": compare(
            select_cases(model="stuck-at-smallest"), select_cases(model="stuck-at-largest")
        ),
    }


def measure_masking(model: CampaignCase, output_directory: Path) -> list[str]:
    fault_count, image_count = (2212, 10_000) if model.name == "LeNet-5" else (2000, 500)
    campaign = model.inject(
        sample=fault_count,
        layers=["*conv*.weight", "fc*" if model.name == "LeNet-5" else "linear"],
        limit=image_count,
    )
    save_study(campaign, output_directory, f"{model.name}-masking")
    _, early_count, late_count = (
        sum(point.pairs for point in campaign.masking_points if point.reach == reach) for reach in REACHES
    )
    areas = (
        [separation.masked_from_others for separation in campaign.separations],
        [separation.critical_from_non_critical for separation in campaign.separations],
    )
    fractions = (
        campaign.rates()[0].masked.value,
        PAPER_CONTAINED_FRACTIONS[model.name],
        campaign.contained,
        early_count / (early_count + late_count),
    )
    return [
        model.name,
        f"{fault_count:,} × {image_count:,}",
        *(format_percent(value, 2) for value in fractions),
        *(" / ".join(f"{area:.3f}" for area in metric_areas) for metric_areas in areas),
    ]


def measure_campaigns(data_directory: Path, output_directory: Path) -> dict[str, Any]:
    single_fault_rows = []
    masking_rows = []
    verdicts_by_claim = dict[tuple[str, str], dict[str, str]]()
    previous_losses = dict[str, list[Any]]()
    for model in iter_models(data_directory):
        paper_network, *paper_values = RECONFI_SINGLE_FAULTS[model.name]
        single_fault_rows.append(
            [paper_network, "ReConFI", "10,000", *(f"{value:.2f}%" for value in paper_values)]
        )
        for fault_name, campaign in inject_single_faults(model).items():
            losses = group_losses_by_tensor(campaign)
            golden_accuracy = campaign.golden_accuracy or 0
            fault_losses = compute_losses(campaign)
            effects = (fault_losses > 0, fault_losses < 0, fault_losses == 0)
            fractions = (
                golden_accuracy,
                golden_accuracy - float(fault_losses.mean()),
                *(float(mask.mean()) for mask in effects),
            )
            percentages = [format_percent(fraction, 2) for fraction in fractions]
            single_fault_rows.append([model.name, fault_name, f"{campaign.images:,}", *percentages])
            verdicts = check_tensor_claims(losses, campaign.images)
            convolution_losses = [
                group for name, group in losses.items() if "conv" in name and "weight" in name
            ]
            verdicts["7. convolutions, over those of the network before, which has one more dense layer"] = (
                compare_losses(campaign.images, convolution_losses, previous_losses.get(fault_name, []))
            )
            previous_losses[fault_name] = convolution_losses
            for claim, verdict in verdicts.items():
                verdicts_by_claim.setdefault((claim, fault_name), {})[model.name] = verdict
        sweep = model.inject(
            rates=SWEEP_RATES,
            factors=SWEEP_FACTORS,
            models=["SaV", "SaH", "SaL"],
            trials=3,
            limit=model.sweep_image_count,
        )
        save_study(sweep, output_directory, f"{model.name}-sweep")
        verdicts = check_sweep_claims(sweep) | check_tensor_claims(
            group_losses_by_tensor(sweep), sweep.images
        )
        for claim, verdict in verdicts.items():
            verdicts_by_claim.setdefault((claim, "many at once"), {})[model.name] = verdict
        if model.name in PAPER_CONTAINED_FRACTIONS:
            masking_rows.append(measure_masking(model, output_directory))
    observations = [[*key, *verdicts.values()] for key, verdicts in sorted(verdicts_by_claim.items())]
    return {"singles": single_fault_rows, "observations": observations, "masking": masking_rows}


def sample_by_layer(outcomes: list[PublishedOutcome], count: int) -> list[PublishedOutcome]:
    """Return `count` random outcomes of each layer."""
    shuffled = [outcomes[index] for index in np.random.default_rng(0).permutation(len(outcomes))]
    layers = dict.fromkeys(outcome.fault[0] for outcome in outcomes)
    groups = ([outcome for outcome in shuffled if outcome.fault[0] == layer] for layer in layers)
    return [outcome for group in groups for outcome in group[:count]]


def measure_published_results(data_directory: Path, _: Path) -> dict[str, Any]:
    """Compare with published outputs and fault outcomes for the same weights."""
    weights = data_directory / "networks/lenet_upv.safetensors"
    options: dict[str, Any] = {
        "weights": weights,
        "images": range(200, 250),
        **MNIST_PREPROCESSING.to_keywords(),
    }
    exhaustive_campaign = axtwin.inject(
        "lenet_upv",
        data_directory / "mnist",
        exhaustive=True,
        fault_bits=range(16, 32),
        models="all",
        **options,
    )
    model = build_module("lenet_upv", (28, 28, 1), read_weights(weights)).eval()
    images = to_torch_images(axtwin.load_data(data_directory / "mnist").first(100), MNIST_PREPROCESSING)
    logits = model(images).detach().numpy()
    expected_logits = np.load(data_directory / "expected/lenet_upv_logits_first_100.npy")
    rows = sample_by_layer(read_published_outcomes(data_directory), 5)
    campaign = axtwin.inject(
        load_resnet20(data_directory),
        data_directory / "cifar10",
        [row.fault for row in rows],
        **FAULT_LIST_PREPROCESSING.to_keywords(),
    )
    differences = np.abs(count_published_critical(campaign) - [row.critical for row in rows])
    return {
        "faults": exhaustive_campaign.faults,
        "critical": float(count_published_critical(exhaustive_campaign).mean()) / exhaustive_campaign.images,
        "logit_gap": float(np.abs(logits - expected_logits).max()),
        "rows": len(rows),
        "equal": int(np.sum(differences == 0)),
        "largest_gap": int(differences.max()),
        "masked": campaign.rates()[0].masked.value,
        "published_masked": float(np.mean([row.masked for row in rows])) / campaign.images,
    }
