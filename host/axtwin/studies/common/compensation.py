"""Compensation: recovering the accuracy lost to approximate multipliers, without retraining."""

from __future__ import annotations

import hashlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from axtwin.common.errors import AxtwinError
from axtwin.common.progress import create_progress_bar
from axtwin.datasets import Dataset, DataSource, load_data
from axtwin.datasets.classes import ClassesSource
from axtwin.multipliers import Multiplier
from axtwin.network import Convolution, Network, Plan
from axtwin.runtime.backends import BackendConfig, BackendSource
from axtwin.runtime.evaluation import PlanEvaluator
from axtwin.runtime.inputs import fit_to_network
from axtwin.stats.confusion import get_reference_classes
from axtwin.stats.intervals import compute_paired_loss
from axtwin.studies.common.corrections import LayerCorrector

_MAX_IMAGES = 2000
_MIN_IMAGES = 20
_MAX_TENSOR_BYTES = 2**27
_MIN_GAIN = 2  # standard errors
_log = logging.getLogger(__name__)


def load_fitting_images(
    network: Network, data: DataSource, classes: ClassesSource | None, scored: Dataset | None = None
) -> Dataset:
    """Return a seeded sample of `data` to fit corrections on, excluding the images in `scored`."""
    dataset = load_data(data, training=True)
    dataset, _ = fit_to_network(network, dataset, classes if dataset.is_resizable else None)
    count = max(2, min(_MAX_IMAGES, _MAX_TENSOR_BYTES // max(tensor.size for tensor in network.tensors)))
    if scored is None:
        return dataset.draw_sample(count)
    scored_digests = set(_hash_images(network, scored))
    order = np.random.default_rng(0).permutation(len(dataset))
    indices: list[int] = []
    for start in range(0, len(order), count):
        block = np.sort(order[start : start + count])
        digests = _hash_images(network, dataset.select(block))
        indices += [
            index for index, digest in zip(block, digests, strict=True) if digest not in scored_digests
        ]
        if len(indices) >= count:
            break
    if len(indices) < min(_MIN_IMAGES, count, len(dataset)):
        raise AxtwinError(
            f"`compensate` needs images that are not scored, but {len(dataset) - len(indices):,} of the "
            f"{len(dataset):,} in {dataset.name} are also in `data`. Pass other images, or score a subset "
            "with `limit` or `images`, which leaves the remainder for compensation"
        )
    return dataset.select(np.sort(indices[:count]))


def _hash_images(network: Network, data: Dataset) -> Iterator[bytes]:
    return (
        hashlib.sha256(image.tobytes()).digest() for batch in data.inputs(network, 256) for image in batch
    )


class Compensator:
    """Fits one correction for each layer and multiplier in `plans`, from the layer's golden inputs."""

    def __init__(self, network: Network, data: Dataset, backend_config: BackendConfig, plans: Sequence[Plan]):
        self._network = network
        self._data = data
        software_config = backend_config.software_config
        self._evaluator = PlanEvaluator(network, data, software_config)
        multipliers = {
            layer: {plan[layer].multiplier for plan in plans if not plan[layer].multiplier.is_exact}
            for layer in network.weighted_layers
        }
        layers = list(filter(multipliers.get, multipliers))
        golden_inputs = self._evaluator.iter_golden_tensors(layer.inputs[0] for layer in layers)
        self._corrected_layers: dict[tuple[object, Multiplier], Convolution] = {}
        with create_progress_bar("compensating", sum(map(len, multipliers.values())), "layer") as progress:
            for layer, inputs in zip(layers, golden_inputs, strict=True):
                input_tensor = network.get_input_tensors(layer)[0]
                corrector = LayerCorrector(layer, input_tensor, inputs, software_config)
                for multiplier in multipliers[layer]:
                    self._corrected_layers[layer, multiplier] = corrector.fit_correction(multiplier)
                    progress.update()

    def apply_corrections(self, plan: Plan) -> Plan:
        """Return `plan` on a copy of the network with each layer's best correction."""
        layers = tuple(
            self._corrected_layers.get((layer, plan[layer].multiplier), layer)
            for layer in self._network.layers
        )
        return plan.for_network(replace(self._network, layers=layers))

    def apply_significant_corrections(self, plans: Sequence[Plan]) -> list[Plan]:
        """Return each plan, corrected only if that gains over `_MIN_GAIN` standard errors of accuracy."""
        pairs = [(plan, self.apply_corrections(plan)) for plan in plans]
        results = self._evaluator.iter_logits(
            [Plan(self._network), *(plan for pair in pairs for plan in pair)]
        )
        predictions = map(self._network.predict, results)
        labels = get_reference_classes(self._data.labels, next(predictions))
        selected = []
        with create_progress_bar("checking corrections", len(plans), "plan") as progress:
            for uncorrected, corrected in pairs:
                loss, error = compute_paired_loss(*(next(predictions) == labels for _ in range(2)))
                selected.append(corrected if -loss > _MIN_GAIN * error else uncorrected)
                progress.update()
        return selected


def compensate(
    plan: Plan,
    data: DataSource,
    *,
    classes: ClassesSource | None = None,
    backend: BackendSource = "emulator",
    device: str = "cpu",
) -> Plan:
    """Fit a network's weights and biases to the multipliers of a plan.

    Parameters
    ----------
    plan : Plan
        The multiplier of each layer, and the network to correct.
    data : DataSource
        Images to fit on: up to 2,000, from the training split if there is one. Score the result on others.
    classes : ClassesSource, optional
        The mapping from class directories to outputs.
    backend : str or PynqBoard, default "emulator"
        The software backend to fit on. A hardware backend selects the fastest software one.
    device : {"cpu", "cuda"}, default "cpu"
        Where the emulator runs.

    Returns
    -------
    Plan
        ``plan`` on a corrected copy of its network, which runs on every backend. If the correction gains
        no more than two standard errors of accuracy on ``data``, the result is ``plan`` itself.

    Raises
    ------
    AxtwinError
        If ``data`` cannot be loaded or does not fit the network, or the backend is unavailable.
    """
    backend_config = BackendConfig(backend, device=device)
    return compensate_plan(plan, load_fitting_images(plan.network, data, classes), backend_config)


def compensate_plan(plan: Plan, data: Dataset, backend_config: BackendConfig) -> Plan:
    (result,) = Compensator(plan.network, data, backend_config, [plan]).apply_significant_corrections([plan])
    if result is plan:
        _log.info("compensation gives no significant accuracy gain on its data, so the network is unchanged")
    return result
