"""Execution of the golden and shadow lanes, shared by the CPU and GPU emulators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from axtwin.network import Arithmetic, Batch, Layer, Network, Plan
from axtwin.network.plan import EXACT_ARITHMETIC

# Maps a layer's inputs to its output. A layer without inputs receives the images, for their count.
LayerStep = Callable[..., Any]
LaneMerger = Callable[[Layer, Any, Any], None]


class ShadowStep(NamedTuple):
    """A layer of the shadow lane."""

    step: LayerStep
    takes_image_index: bool  # whether `step` takes the index of the first image before its inputs
    flip: LayerStep | None  # maps the index of the first image and the output to a copy with flipped bits

    def compute_output(self, first_image: int, inputs: list[Any], unflipped: Any = None) -> Any:
        """Return the layer's output. `unflipped` is the result of `step`, if the golden lane computed it."""
        if unflipped is None:
            unflipped = self.step(first_image, *inputs) if self.takes_image_index else self.step(*inputs)
        return self.flip(first_image, unflipped) if self.flip else unflipped


class StepCache:
    """Creates each layer's step once for all the plans and trials that share it.

    `make_step(layer, arithmetic, has_weight_faults)` receives arithmetic without faults. With weight faults,
    its step is called as `step(faults, first_image, input)`. Output faults are applied by
    `flip(layer_name, faults, first_image, output)`.
    """

    def __init__(
        self, network: Network, make_step: Callable[[Layer, Arithmetic, bool], LayerStep], flip: LayerStep
    ):
        self._network = network
        self._flip = flip
        self._get_step = lru_cache(3 * len(network.layers))(make_step)
        self.clear = self._get_step.cache_clear

    def get_golden_steps(self) -> list[LayerStep]:
        return [self._get_step(layer, EXACT_ARITHMETIC, False) for layer in self._network.layers]

    def compute_tensors(self, images: Any, first_image: int, plan: Plan) -> list[Any]:
        """Return `images` and the output of every layer under `plan`."""
        tensors = [images]
        for layer in self._network.layers:
            inputs = [tensors[source] for source in layer.inputs] or [images]
            tensors.append(self._make_shadow_step(layer, plan[layer]).compute_output(first_image, inputs))
        return tensors

    def bind_lanes(self, batch: Batch) -> Callable[[Any, int, LaneMerger], tuple[Any, Any]]:
        """Return `_run_lanes` with the network and the steps that `batch` needs already bound."""
        golden_steps = self.get_golden_steps() if batch.needs_golden else None
        shadow_steps = [self._make_shadow_step(layer, batch.plan[layer]) for layer in self._network.layers]
        return partial(_run_lanes, self._network, golden_steps, shadow_steps)

    def _make_shadow_step(self, layer: Layer, arithmetic: Arithmetic) -> ShadowStep:
        if (faults := arithmetic.faults) is None:
            return ShadowStep(self._get_step(layer, arithmetic, False), False, None)
        step = self._get_step(layer, replace(arithmetic, faults=None), faults.targets_weights)
        if faults.targets_weights:
            return ShadowStep(partial(step, faults), True, None)
        return ShadowStep(step, False, partial(self._flip, layer.name, faults))


def _run_lanes(
    network: Network,
    golden_steps: list[LayerStep] | None,
    shadow_steps: list[ShadowStep],
    images: Any,
    first_image: int,
    merge_lanes: LaneMerger,
) -> tuple[Any, Any]:
    """Return the golden logits (None without `golden_steps`) and the shadow logits.

    The lanes share each tensor until they can differ. From then on, `merge_lanes(layer, golden, shadow)`
    receives both outputs of each layer that has neurons, as [image, neuron].
    """
    golden = {0: images}
    shadow = {0: images}
    shape = (len(images), -1)
    golden_output: Any = None
    for index, (layer, step) in enumerate(zip(network.layers, shadow_steps, strict=True)):
        is_shared = False
        if golden_steps:
            golden_output = golden_steps[index](*([golden[source] for source in layer.inputs] or [images]))
            has_same_inputs = all(shadow[source] is golden[source] for source in layer.inputs)
            is_shared = has_same_inputs and step.step is golden_steps[index]
        inputs = [shadow[source] for source in layer.inputs] or [images]
        shadow_output = step.compute_output(first_image, inputs, golden_output if is_shared else None)
        if golden_output is not None and shadow_output is not golden_output and layer.has_neurons:
            merge_lanes(layer, golden_output.reshape(shape), shadow_output.reshape(shape))
        golden[index + 1] = golden_output
        shadow[index + 1] = shadow_output
        for source in set(layer.inputs):
            if network.last_consumers[source] == index:
                del golden[source], shadow[source]
    return None if golden_output is None else golden_output.reshape(shape), shadow_output.reshape(shape)
