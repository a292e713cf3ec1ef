"""The backend interface: a stream of batches in, a stream of outputs out, bit-identical on every backend."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError
from axtwin.network.faults import MAX_IMAGE_COUNT
from axtwin.network.network import Network, format_shape
from axtwin.network.plan import Plan
from axtwin.network.statistics import NetworkErrors

_Self = TypeVar("_Self", bound="Backend")


@dataclass(frozen=True, eq=False)
class Batch:
    """A batch of images and the plan to run them with.

    Attributes
    ----------
    images : numpy.ndarray
        Int8 images with axes (image, row, column, channel).
    plan : Plan
        The arithmetic of the shadow lane.
    errors : NetworkErrors, optional
        If given, both lanes run and each neuron's error is accumulated here. A hardware backend updates it
        only when the stream ends or a batch with ``refresh`` completes.
    refresh : bool
        Whether a hardware backend reads its statistics back after this batch.
    first_image : int, optional
        The index of the first image, on which random faults depend. By default each plan's images are indexed
        consecutively through a run, starting at ``errors.images``.
    protected : mapping of str to numpy.ndarray, optional
        By layer name, the flat indices of neurons that keep their golden values in the shadow lane.

    Raises
    ------
    AxtwinError
        If ``images`` has the wrong dtype or shape, ``errors`` belongs to another plan or is combined with
        ``protected``, or an image index is outside [0, 2**32).
    """

    images: NDArray[np.int8]
    plan: Plan
    errors: NetworkErrors | None = None
    refresh: bool = False
    first_image: int | None = None
    protected: Mapping[str, NDArray[np.intp]] | None = None

    def __post_init__(self) -> None:
        shape = self.plan.network.input.shape
        if self.images.dtype != np.int8 or self.images.shape[1:] != shape or not len(self.images):
            raise AxtwinError(
                f"images must be one or more int8 images of {format_shape(shape)}, got {self.images.dtype} "
                f"{format_shape(self.images.shape)}. Convert pixels with Network.quantise_input"
            )
        if self.errors is not None and self.errors.plan != self.plan:
            raise AxtwinError(f"errors accumulated with {self.errors.plan} cannot mix with plan {self.plan}")
        if self.errors is not None and self.protected:
            raise AxtwinError("errors cannot be combined with protected: statistics describe the plan alone")
        if not 0 <= self.start_index <= MAX_IMAGE_COUNT - len(self.images):
            raise AxtwinError(
                f"images are numbered from 0 to 2**32 - 1, got `first_image={self.start_index}`"
            )

    @property
    def start_index(self) -> int:
        """The index of the first image: ``first_image``, or 0."""
        return int(self.first_image or 0)

    @property
    def needs_golden(self) -> bool:
        """Whether the golden lane must run too."""
        return self.errors is not None or bool(self.protected)


@dataclass(frozen=True, eq=False)
class BatchOutputs:
    """The int8 outputs of a batch before softmax, with axes (image, class).

    Attributes
    ----------
    logits : numpy.ndarray
        The outputs of the shadow lane.
    golden_logits : numpy.ndarray or None
        The outputs of the golden lane, or None unless the batch has ``errors``.
    """

    logits: NDArray[np.int8]
    golden_logits: NDArray[np.int8] | None


class LaneOutputs(NamedTuple):
    """The int8 outputs of one layer in both lanes.

    Attributes
    ----------
    golden : numpy.ndarray
        The outputs with exact, fault-free arithmetic.
    shadow : numpy.ndarray
        The outputs under the plan.
    """

    golden: NDArray[np.int8]
    shadow: NDArray[np.int8]

    @property
    def error(self) -> NDArray[np.int16]:
        """``shadow - golden``, as int16."""
        return self.shadow.astype(np.int16) - self.golden


class Backend(ABC):
    """An executor for one network. Call ``close``, or use it as a context manager.

    Attributes
    ----------
    network : Network
        The network that it runs.
    batch_size : int
        The most efficient number of images per batch. Results do not depend on it.
    """

    batch_size = 256

    def __init__(self, network: Network):
        self.network = network

    def run(self, batches: Iterable[Batch]) -> Iterator[BatchOutputs]:
        """Run a stream of batches.

        Parameters
        ----------
        batches : iterable of Batch
            A hardware backend consumes further batches before it yields the outputs of the current one.

        Returns
        -------
        iterator of BatchOutputs
            The outputs of each batch, in order.

        Raises
        ------
        AxtwinError
            If a batch's plan belongs to another network.
        """
        return self._run_batches(_assign_image_indices(map(self._validate_batch, batches)))

    @abstractmethod
    def _run_batches(self, batches: Iterator[Batch]) -> Iterator[BatchOutputs]: ...

    def tensors(self, images: NDArray[np.int8], plan: Plan, first_image: int = 0) -> dict[str, LaneOutputs]:
        """Compute every measured layer's outputs in both lanes.

        Parameters
        ----------
        images : numpy.ndarray
            One int8 image with axes (row, column, channel), or a small batch of them.
        plan : Plan
            The arithmetic of the shadow lane.
        first_image : int
            The index of the first image, on which random faults depend.

        Returns
        -------
        dict of str to LaneOutputs
            The outputs by layer name. They have a batch axis only if ``images`` has one.

        Raises
        ------
        AxtwinError
            If ``images`` has the wrong dtype or shape, or ``plan`` belongs to another network.
        """
        batch = Batch(images[None] if images.ndim == 3 else images, plan, first_image=first_image)
        outputs = self._compute_tensors(self._validate_batch(batch))
        return {
            layer.name: LaneOutputs(*outputs[layer.name].reshape(2, *images.shape[:-3], *layer.output.shape))
            for layer in self.network.measured_layers
        }

    @abstractmethod
    def _compute_tensors(self, batch: Batch) -> dict[str, NDArray[np.int8]]:
        """Return the outputs by layer name, with axes (lane, image, ...) and the golden lane first."""

    def _validate_batch(self, batch: Batch) -> Batch:
        if batch.plan.network is not self.network:
            raise AxtwinError(f"batch.plan is for another network than the backend's {self.network.name}")
        return batch

    def measurements(self) -> dict[str, Any]:
        """Return the hardware counters of the latest ``run``.

        Returns
        -------
        dict
            Values by counter name. It is empty for a software backend.
        """
        return {}

    def close(self) -> None:  # noqa: B027 (most backends have no resources)
        """Release the backend's resources."""

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _assign_image_indices(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Set the default `first_image` of each batch whose plan has faults."""
    next_index_by_plan: dict[Plan, int] = {}
    # Weak keys, because each batch of a long stream may have its own large `NetworkErrors`.
    next_index_by_errors = WeakKeyDictionary[NetworkErrors, int]()
    for batch in batches:
        if batch.plan.has_faults:
            next_indices: Any = next_index_by_errors if batch.errors else next_index_by_plan
            owner = batch.errors or batch.plan
            next_index = next_indices.get(owner, batch.errors.images if batch.errors else 0)
            batch = replace(batch, first_image=next_index) if batch.first_image is None else batch
            next_indices[owner] = batch.start_index + len(batch.images)
        yield batch


class SoftwareBackend(Backend):
    """A synchronous backend, which completes each batch before it consumes the next."""

    def _run_batches(self, batches: Iterator[Batch]) -> Iterator[BatchOutputs]:
        return map(self._run_batch, batches)

    @abstractmethod
    def _run_batch(self, batch: Batch) -> BatchOutputs: ...

    def _compute_tensors(self, batch: Batch) -> dict[str, NDArray[np.int8]]:
        plans = (Plan(self.network), batch.plan)
        images = list(enumerate(batch.images, batch.start_index))
        runs = [self._run_lane(image[None], plan, index)[1:] for plan in plans for index, image in images]
        return {
            layer.name: np.stack(values) for layer, *values in zip(self.network.layers, *runs, strict=True)
        }

    @abstractmethod
    def _run_lane(self, image: NDArray[np.int8], plan: Plan, index: int) -> list[NDArray[np.int8]]:
        """Return the input tensor, followed by each layer's output."""
