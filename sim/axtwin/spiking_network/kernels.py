"""The neuron equations of docs/spiking.md, in time steps of 1 ms."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from numpy.typing import NDArray

from axtwin.emulator.kernel_cache import cached_njit
from axtwin.emulator.vectors import I64, VectorBuilder, unpack_arguments

Float64Array = NDArray[np.float64]

STEPS_PER_PATTERN = 50
SPIKE_PROBABILITY = 0.4  # per step, for a pixel of full intensity
LEAK = math.exp(-1 / 20)
PIXEL_WEIGHT = 0.4  # in the input layer, whose thresholds are 1
POOL_WEIGHT = 20.0
INHIBITION = 0.2
THRESHOLD = 0.1
ADAPTATION = 0.05
LEARNING_RATE = 0.2
LEARNING_WINDOW = 20
# Part of a study's identity: runs stored with other constants cannot be reused.
CONSTANTS = (
    STEPS_PER_PATTERN,
    SPIKE_PROBABILITY,
    LEAK,
    PIXEL_WEIGHT,
    POOL_WEIGHT,
    INHIBITION,
    THRESHOLD,
    ADAPTATION,
    LEARNING_RATE,
    LEARNING_WINDOW,
)
_MAX_GAIN = 1e6  # above this, the gain is folded into the weights, long before any overflow
_BLOCK_SIZE = 12  # outputs whose potentials stay in registers


@cached_njit(nogil=True)
def fire_inputs(
    stimulus: NDArray[np.bool_], neurons: NDArray[np.uint16], pool_count: int, input_count: int
) -> tuple[NDArray[np.uint16], NDArray[np.int64], NDArray[np.uint64]]:
    """Simulate the input `neurons` for one presentation of a pattern.

    Return the neurons that fired, the spike count of each step, and for each step a bit set of the neurons
    that fired within its learning window.
    """
    potentials = np.zeros(len(neurons))
    pool_potentials = np.zeros(pool_count)
    pool_indices = (neurons % pool_count).astype(np.uint16)
    fired = np.empty(stimulus.size + 1, np.uint16)
    counts = np.zeros(STEPS_PER_PATTERN, np.int64)
    spike_count = 0
    firing = np.empty(len(neurons), np.uint16)
    spike_bits = np.zeros((STEPS_PER_PATTERN, (input_count + 63) // 64), np.uint64)
    for step in range(STEPS_PER_PATTERN):
        for index in range(len(neurons)):
            potentials[index] = potentials[index] * LEAK + PIXEL_WEIGHT * stimulus[step, index]
        count = np.uint64(0)
        for index in range(len(neurons)):
            firing[count] = index  # unconditional, because a branch would be mispredicted
            count += np.uint64(potentials[index] >= 1)
        pool_potentials *= LEAK
        for firing_index in firing[:count]:
            fired[spike_count] = neurons[firing_index]
            potentials[firing_index] = 0
            spike_bits[step, neurons[firing_index] >> 6] |= np.uint64(1) << np.uint64(
                neurons[firing_index] & 63
            )
            pool_potentials[pool_indices[firing_index]] += POOL_WEIGHT * pool_count / input_count
            spike_count += 1
        counts[step] = count
        for pool in range(pool_count):
            if pool_potentials[pool] >= 1:
                pool_potentials[pool] = 0
                for index in range(len(neurons)):
                    potentials[index] -= INHIBITION * (pool_indices[index] == pool)
    recent = np.zeros_like(spike_bits)
    for step in range(STEPS_PER_PATTERN):
        for earlier_step in range(max(0, step - LEARNING_WINDOW + 1), step + 1):
            for word in range(recent.shape[1]):
                recent[step, word] |= spike_bits[earlier_step, word]
    return fired[:spike_count].copy(), counts, recent


@intrinsic
def _integrate_block(typing_context: Any, *arguments: Any) -> Any:
    """Leak one block of outputs and add the spikes `fired[start:end]`. Return whether any output fires.

    The arguments are (potentials, thresholds, weights, fired, block, start, end).
    """

    def generate(context: Any, builder: Any, signature: Any, operands: Any) -> Any:
        *arrays, block, start, end = unpack_arguments(context, builder, signature.args[0], operands[0])
        potentials, thresholds, weights, fired = (array.data for array in arrays)
        ops = VectorBuilder(builder)
        load_block = partial(ops.load_vector, element=ir.DoubleType(), count=_BLOCK_SIZE)
        first_output = builder.mul(block, I64(_BLOCK_SIZE))
        rows = ops.get_address(weights, first_output)
        pitch = builder.extract_value(arrays[2].shape, 1)
        initial = load_block(potentials, first_output)
        sums = cgutils.alloca_once_value(builder, builder.fmul(initial, initial.type(LEAK)))
        with cgutils.for_range_slice(builder, start, end, I64(1)) as (spike, _):
            row = load_block(rows, builder.mul(builder.zext(ops.load_element(fired, spike), I64), pitch))
            builder.store(builder.fadd(builder.load(sums), row), sums)
        ops.store_vector(builder.load(sums), potentials, first_output)
        exceeds = builder.fcmp_ordered(">", builder.load(sums), load_block(thresholds, first_output))
        bit_mask = builder.bitcast(exceeds, ir.IntType(_BLOCK_SIZE))
        return builder.icmp_unsigned("!=", bit_mask, bit_mask.type(0))

    return types.boolean(types.StarArgTuple(arguments)), generate


@cached_njit(nogil=True, error_model="numpy")
def train_outputs(
    fired: NDArray[np.uint16],
    ends: NDArray[np.int64],
    recent: NDArray[np.uint64],
    fields: Float64Array,
    working: NDArray[np.intp],
    frozen: NDArray[np.bool_],
    mean_intensity: float,
) -> NDArray[np.int16]:
    """Train the `working` rows of `fields`, [output, input], in place. Return each step's winner, or −1.

    Each neuron's weights are stored multiplied by its gain, so a higher gain depresses them all at once.
    """
    input_count = fields.shape[1]
    output_count = len(working)
    block_count = -(-len(working) // _BLOCK_SIZE)
    pitch = block_count * _BLOCK_SIZE
    memory = np.zeros(input_count * pitch + 8)
    aligned = memory[-np.int64(memory.ctypes.data) % 64 // 8 :]
    weights = aligned[: input_count * pitch].reshape(input_count, pitch)
    gains = np.ones(output_count)
    square_sums = np.zeros(output_count)
    wins = np.zeros(output_count)
    thresholds = np.full(pitch, np.inf)
    potentials = np.zeros(pitch)
    for output in range(output_count):
        output_weights = weights[:, output]
        field = fields[working[output]]
        square_sum = 0.0
        for neuron in range(input_count):
            output_weights[neuron] = field[neuron]
            square_sum += field[neuron] ** 2
        square_sums[output] = square_sum
        thresholds[output] = THRESHOLD * math.sqrt(mean_intensity * square_sum)

    winners = np.full(len(ends) - 1, -1, np.int16)
    for step in range(len(winners)):
        if step % STEPS_PER_PATTERN == 0:
            potentials[:] = 0
        fires = False
        for block in range(block_count):
            fires |= _integrate_block(
                potentials, thresholds, weights, fired, block, ends[step], ends[step + 1]
            )
        if not fires:
            continue
        winner = _select_winner(potentials, thresholds)
        winners[step] = working[winner]
        potentials[:] = 0
        wins[winner] += 1
        if not frozen[working[winner]]:
            output_weights = weights[:, winner]
            gains[winner] /= 1 - LEARNING_RATE
            square_sums[winner] += _potentiate(output_weights, recent[step], LEARNING_RATE * gains[winner])
            if gains[winner] > _MAX_GAIN:
                for neuron in range(input_count):
                    output_weights[neuron] /= gains[winner]
                square_sums[winner] = square_sums[winner] / gains[winner] ** 2
                gains[winner] = 1
        adaptation = 1 + ADAPTATION * wins[winner]
        thresholds[winner] = THRESHOLD * math.sqrt(mean_intensity * square_sums[winner]) * adaptation

    for output in range(output_count):
        output_weights = weights[:, output]
        field = fields[working[output]]
        for neuron in range(input_count):
            field[neuron] = output_weights[neuron] / gains[output]
    return winners


@njit(error_model="numpy")
def _select_winner(potentials: Float64Array, thresholds: Float64Array) -> int:
    """Return the output with the highest ratio of potential to threshold."""
    winner = 0
    max_ratio = 0.0
    for output in range(len(potentials)):
        ratio = potentials[output] / thresholds[output]
        winner, max_ratio = (output, ratio) if ratio > max_ratio else (winner, max_ratio)
    return winner


@njit
def _potentiate(weights: Float64Array, input_bits: NDArray[np.uint64], increment: float) -> float:
    """Add `increment` to the weights in the bit set `input_bits`. Return the increase in Σ weight²."""
    total = 0.0
    count = 0
    for word in range(len(input_bits)):
        bits = input_bits[word]
        while bits:
            neuron = np.uint64(64 * word) + trailing_zeros(bits)
            bits &= bits - np.uint64(1)
            total += weights[neuron]
            weights[neuron] += increment
            count += 1
    return increment * (2 * total + count * increment)
