"""An illustrative model of timing failures. Its constants are plausible but represent no real process."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError, check_integer
from axtwin.common.progress import create_progress_bar
from axtwin.faults.models.random_errors import create_generator
from axtwin.spiking_network.chips import MAX_CHIPS, MAX_LEVELS, Chip, ChipSample
from axtwin.spiking_network.network import SpikingNetwork

SUPPLY_VOLTS = 1.0
THRESHOLD_VOLTS = 0.4
VELOCITY_INDEX = 1.3
MOBILITY_INDEX = 1.5
INTEGRATE_DELAY = 0.75  # typical path delays, in clock periods
LEARN_DELAY = 0.8
MAX_VARIATION = 0.3
_DRAWS_PER_BLOCK = 2**20


def simulate_chips(
    network: SpikingNetwork, seed: int, variation: float | Sequence[float], chips: int = 1000
) -> ChipSample:
    """Draw global variation per chip and local variation per path. All levels scale the same draws."""
    levels = sorted(set(map(float, np.ravel(variation))))
    if not (0 < len(levels) <= MAX_LEVELS and all(0 <= level <= MAX_VARIATION for level in levels)):
        raise AxtwinError(
            f"`variation` must be 1 to {MAX_LEVELS} fractions in [0, {MAX_VARIATION}] (0.05 is 5%), "
            f"got {', '.join(f'{level:g}' for level in levels) or 'none'}"
        )
    chips = check_integer("chips", chips, 1, MAX_CHIPS // len(levels))
    neurons = network.inputs + network.outputs
    outputs = network.outputs
    rng = create_generator(seed, 0, "chips")
    failures = np.empty((len(levels), chips, 2), np.int64)
    block_size = _DRAWS_PER_BLOCK // neurons
    with create_progress_bar("chips", chips, "chip") as progress:
        for first in range(0, chips, block_size):
            draws = rng.standard_normal((min(block_size, chips - first), 3 + neurons + outputs))
            chip_draws, integrate_draws, learn_draws = np.split(draws, [3, 3 + neurons], axis=1)
            for level_failures, level in zip(failures[:, first : first + block_size], levels, strict=True):
                level_failures[:, 0] = _count_late_paths(INTEGRATE_DELAY, level, chip_draws, integrate_draws)
                level_failures[:, 1] = _count_late_paths(LEARN_DELAY, level, chip_draws, learn_draws)
            progress.update(len(draws))
    chip_list = [
        Chip(level, "", str(chip_index), integrate, neurons, learn, outputs)
        for level, level_failures in zip(levels, failures.tolist(), strict=True)
        for chip_index, (integrate, learn) in enumerate(level_failures)
    ]
    return ChipSample.from_chips("the built-in delay model", chip_list, is_illustrative=True)


def _count_late_paths(
    path_delay: float, level: float, chip_draws: NDArray[Any], path_draws: NDArray[Any]
) -> NDArray[np.int64]:
    """Return the number of paths of each chip that miss the clock period.

    Delay is proportional to T^1.5 V / (V − Vth)^1.3, so each chip has a maximum Vth that meets timing.
    """
    process, supply, temperature = (level * chip_draws[:, index : index + 1] for index in range(3))
    supply = (1 + supply / 2).clip(0)
    temperature = (1 + temperature / 3).clip(0)
    delay_factor = path_delay * supply * temperature**MOBILITY_INDEX
    min_overdrive = (SUPPLY_VOLTS - THRESHOLD_VOLTS) * delay_factor ** (1 / VELOCITY_INDEX)
    max_threshold_shift = (SUPPLY_VOLTS * supply - min_overdrive) / THRESHOLD_VOLTS - 1 - process
    return np.asarray((level * path_draws > max_threshold_shift).sum(axis=1))
