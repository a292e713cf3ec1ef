"""A network in its stored arithmetic and its images, ready for fault injection on threads or a cluster."""

from __future__ import annotations

import importlib.metadata
import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError, make_choice_error, require_gpu
from axtwin.common.processes import count_usable_cores
from axtwin.common.progress import create_progress_bar
from axtwin.datasets import Dataset
from axtwin.datasets.classes import assign_labels
from axtwin.faults.engine.injection import disable_tf32
from axtwin.faults.engine.model_under_test import ModelUnderTest, iter_network_inputs
from axtwin.frontend import load_as_stored
from axtwin.frontend.pixel_scale import check_pixel_scale
from axtwin.network import Network
from axtwin.network.decision import predict_classes
from axtwin.network.file import hash_network
from axtwin.runtime import input_checks
from axtwin.runtime.backends import DEVICES
from axtwin.runtime.executor import Mapper, open_executor
from axtwin.runtime.inputs import check_labels, fit_to_network
from axtwin.runtime.study_directory import hash_arrays
from axtwin.stats.confusion import get_reference_classes
from axtwin.stats.intervals import check_sampling
from axtwin.studies.common.inputs import load_dataset
from axtwin.studies.common.options import CampaignOptions
from axtwin.studies.common.provenance import CommandBuilder
from axtwin.studies.common.records import PreprocessingRecord

MAX_CLASSES = 2**15
_MAX_CACHED_BYTES = 2**28
_Task = TypeVar("_Task")
_Result = TypeVar("_Result")


class CampaignInputs(NamedTuple):
    model: ModelUnderTest
    data: Dataset
    warnings: list[str]


def load_campaign_inputs(options: CampaignOptions, command: CommandBuilder) -> CampaignInputs:
    """Load the network and the images. An int8 network that no file holds is stored in `command`."""
    check_sampling(options.seed, options.confidence)
    if options.device not in DEVICES:
        raise make_choice_error("device", options.device, DEVICES)
    if options.device == "cuda":
        require_gpu()
    dataset = load_dataset(options)
    model = ModelUnderTest.from_dataset(
        load_as_stored(options.network, dataset, **options.load_options), dataset, options.device
    )
    network = model.network
    if not model.graph.parameters:
        raise AxtwinError(
            f"{network.name} has no float32 or int8 weights to inject faults into. Pass `calibrate` to "
            "quantise it to int8"
        )
    if isinstance(network, Network):
        if isinstance(options.network, Network) or options.calibrate is not None:
            command.store_network(network)
        return CampaignInputs(model, *fit_to_network(network, dataset, options.classes))

    def compute_outputs(inputs: NDArray[Any]) -> NDArray[Any]:
        with disable_tf32(options.device), torch.no_grad():
            return model.compute_outputs(inputs)

    def predict_batch(inputs: NDArray[Any]) -> NDArray[np.intp]:
        return predict_classes(compute_outputs(inputs), model.graph.threshold)

    def predict_dataset(sample: Dataset) -> NDArray[np.intp]:
        blocks = iter_network_inputs(network, sample, model.block_size)
        return np.concatenate(list(map(predict_batch, blocks)))

    class_count = max(compute_outputs(model.probe_images[:1]).shape[1], 2)
    dataset = assign_labels(dataset, class_count, options.classes)
    if options.classes is None:
        input_checks.check_class_order(dataset, class_count, predict_dataset)
    check_pixel_scale(dataset, network.shape, network.preprocessing, predict_batch)
    return CampaignInputs(model, dataset, [])


class Workload:
    def __init__(self, model: ModelUnderTest, data: Dataset, mapper: Mapper):
        self.model = model
        self.data = data
        self._mapper = mapper
        self._cached_blocks: list[NDArray[Any]] = []
        if model.probe_images[0].nbytes * len(data) <= _MAX_CACHED_BYTES:
            self._cached_blocks = list(self.iter_blocks())

    def iter_blocks(self) -> Iterator[NDArray[Any]]:
        model = self.model
        return iter(self._cached_blocks or iter_network_inputs(model.network, self.data, model.block_size))

    def map_tasks(
        self, function: Callable[[ModelUnderTest, _Task], _Result], tasks: Iterable[_Task]
    ) -> Iterator[_Result]:
        """Yield the results in the order of `tasks`."""
        return self._mapper(partial(_run_task, function), tasks)

    @cached_property
    def golden_outputs(self) -> NDArray[Any]:
        name = self.model.network.name
        blocks = []
        with create_progress_bar("golden run", len(self.data)) as progress:
            for block in self.map_tasks(ModelUnderTest.compute_outputs, self.iter_blocks()):
                if block.shape[1] > MAX_CLASSES:
                    raise AxtwinError(
                        f"{name} has {block.shape[1]:,} outputs, and the limit is {MAX_CLASSES:,} classes"
                    )
                if np.isnan(block).any():
                    raise AxtwinError(f"{name} gives NaN without any fault")
                blocks.append(block)
                progress.update(len(block))
        check_labels(self.data, name, max(blocks[0].shape[1], 2))
        return np.concatenate(blocks)

    @cached_property
    def golden_predictions(self) -> NDArray[np.intp]:
        return predict_classes(self.golden_outputs, self.model.graph.threshold)

    @property
    def reference_classes(self) -> NDArray[np.int64]:
        return get_reference_classes(self.data.labels, self.golden_predictions)

    def load_inputs(self, indices: NDArray[np.intp]) -> NDArray[Any]:
        """Return the network's inputs for the images at `indices`."""
        if not self._cached_blocks:
            return next(iter_network_inputs(self.model.network, self.data.select(indices), len(indices)))
        size = self.model.block_size
        return np.array([self._cached_blocks[index // size][index % size] for index in indices.tolist()])

    def collect_record_fields(
        self, options: CampaignOptions, command: str, warnings: list[str], identity: dict[str, Any]
    ) -> dict[str, Any]:
        """Log the warnings and return the fields of `WorkloadRecord`. `identity` has the study's entries."""
        network = self.model.network
        labels = self.data.labels
        predictions = self.golden_predictions
        first_image = options.images.start if options.images else 0
        class_count = max(self.golden_outputs.shape[1], 2)
        preprocessing = self.data.resolve_preprocessing(network.preprocessing)
        accuracy = None if labels is None else float(np.mean(predictions == labels))
        if accuracy is not None and input_checks.is_near_chance(accuracy, len(self.data), class_count):
            warnings = [
                *warnings,
                input_checks.format_near_chance_warning(preprocessing, class_count, accuracy),
            ]
        image_arrays = itertools.chain(self.iter_blocks(), [labels, np.array([first_image], np.int64)])
        int8_network = network if isinstance(network, Network) else None
        return {
            "identity": {
                "network": self.model.digest,
                "images": hash_arrays(image_arrays),
                **identity,
                "device": self.model.device,
                "golden predictions": hash_arrays([predictions.astype(np.int64)]),
            },
            "axtwin_version": importlib.metadata.version("axtwin"),
            "network_name": network.name,
            "arithmetic": "int8" if int8_network else "float32",
            "preprocessing": PreprocessingRecord(
                preprocessing.divide,
                [*preprocessing.mean],
                [*preprocessing.std],
                preprocessing.always_divides,
            ),
            "command": command,
            "network_sha256": hash_network(int8_network) if int8_network else self.model.digest,
            "float_agreement": int8_network and int8_network.float_agreement,
            "agreement_image_count": int8_network and int8_network.agreement_image_count,
            "data_name": self.data.name,
            "first_image": first_image,
            "warnings": input_checks.log_warnings(warnings),
            "class_count": class_count,
            "golden_predictions": predictions.tolist(),
            "labels": None if labels is None else labels.tolist(),
        }


def _is_threaded(model: ModelUnderTest) -> bool:
    """Return whether tasks run concurrently, each with one torch thread."""
    return model.device == "cpu" and not model.graph.is_opaque


def _run_task(function: Callable[[ModelUnderTest, Any], Any], model: ModelUnderTest, task: Any) -> Any:
    if _is_threaded(model):
        torch.set_num_threads(1)
    with disable_tf32(model.device), torch.no_grad():
        return function(model, task)


@contextmanager
def open_workload(model: ModelUnderTest, data: Dataset, scheduler: str | None) -> Iterator[Workload]:
    module = getattr(model.network, "model", None)
    module_types = map(type, module.modules()) if isinstance(module, torch.nn.Module) else ()
    thread_count = count_usable_cores() if _is_threaded(model) else 1
    torch_thread_count = torch.get_num_threads()
    try:
        with open_executor(model, scheduler, thread_count, module_types) as mapper:
            yield Workload(model, data, mapper)
    finally:
        torch.set_num_threads(torch_thread_count)
