"""MATE's blocks against the Python codec."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from axtwin.faults.storage.protections import PROTECTIONS
from axtwin.gateware.mate import CheckerResult
from axtwin.spec.mate import DecodeStatus
from axtwin.synthesis.blocks import MATE_BLOCKS
from axtwin.verification.ports import (
    Dut,
    collect_payloads,
    create_rng,
    pack_fields,
    run_cycles,
    send_payloads,
    start_and_reset,
    timed_test,
    wait_until,
)
from axtwin.verification.random_words import sample_corrupted_words, sample_edge_case_floats
from axtwin.verification.settings import load_bench_settings

PROTECT, _, ROLE = load_bench_settings().bench.rpartition("_")
WORD_COUNT = load_bench_settings().mate_word_count
CODEC = PROTECTIONS[PROTECT.replace("_", "-")]


async def run_pipeline(dut: Dut, payloads: Any, rng: Generator) -> list[int]:
    """Return the outputs for `payloads`. The first three quarters are sent without gaps or stalls."""
    delay = MATE_BLOCKS[load_bench_settings().bench]().delay
    await start_and_reset(dut, input_valid=0, input_payload=0, output_ready=1)
    steady_count = len(payloads) * 3 // 4
    outputs = []
    for cycle, payload in enumerate([*payloads[:steady_count], *[0] * delay]):
        await run_cycles(dut, input_valid=cycle < steady_count, input_payload=payload)
        assert (dut.input_ready.value, dut.output_valid.value) == (1, cycle >= delay)
        outputs += [int(dut.output_payload.value)] if cycle >= delay else []
    stalled_outputs = collect_payloads(dut, "output", rng)
    await send_payloads(dut, "input", payloads[steady_count:], rng)
    await wait_until(dut, lambda: steady_count + len(stalled_outputs) == len(payloads))
    await run_cycles(dut, 30)
    return outputs + stalled_outputs


def decode_results(top_bits: NDArray[Any], is_hamming: NDArray[Any]) -> Any:
    words = np.where(is_hamming, top_bits << 18, top_bits >> 9 << 31 | 0x30000000 | (top_bits & 511) << 19)
    is_over_512 = (words & 0x7FFFFFFF > 0x44000000) & (PROTECT == "mate")
    return words & ~(is_over_512 << 30)


async def check_encoder(dut: Dut) -> None:
    floats = sample_edge_case_floats(rng := create_rng(), WORD_COUNT)
    outputs = await run_pipeline(dut, floats.view(np.uint32), rng)
    np.testing.assert_array_equal(outputs, CODEC.encode(floats)[:, 0])


async def check_checker(dut: Dut) -> None:
    words = sample_corrupted_words(CODEC, rng := create_rng(), WORD_COUNT)
    dut.clear.value = 0
    outputs = [CheckerResult.from_bits(item) for item in await run_pipeline(dut, words[:, 0], rng)]
    values, verdicts = CODEC.decode(words, np.uint32)
    top_bits, is_hamming = np.array([(item.top_bits, item.is_hamming) for item in outputs]).T
    np.testing.assert_array_equal(decode_results(top_bits, is_hamming), values)
    np.testing.assert_array_equal([item.verdict for item in outputs], verdicts)
    counters = (dut.corrected, dut.uncorrectable)
    assert [int(item.value) for item in counters] == np.bincount(verdicts)[1:].tolist()

    await run_cycles(dut, clear=1)
    await run_cycles(dut, clear=0)
    assert [int(item.value) for item in counters] == [0, 0]
    for counter in counters:
        counter.value = 2**32 - 3
    await send_payloads(
        dut, "input", [*words[verdicts == DecodeStatus.CORRECTED][:5, 0], *words[verdicts > 1][:5, 0]], rng
    )
    await run_cycles(dut, 200)
    assert [int(item.value) for item in counters] == [2**32 - 1] * 2


async def check_decoder(dut: Dut) -> None:
    floats = sample_edge_case_floats(rng := create_rng(), WORD_COUNT)
    words = CODEC.encode(floats)
    is_hamming = words[:, 0] & 1
    top_bits = np.where(is_hamming, words[:, 0] >> 18, words[:, 0] >> 22)
    fields = zip(
        top_bits.tolist(), is_hamming.tolist(), rng.integers(3, size=len(top_bits)).tolist(), strict=True
    )
    payloads = [
        pack_fields(CheckerResult, dict(zip(CheckerResult.members, item, strict=True))) for item in fields
    ]
    np.testing.assert_array_equal(
        await run_pipeline(dut, payloads, rng), CODEC.decode(words, np.uint32).values
    )


@timed_test
async def equals_the_codec(dut: Dut) -> None:
    await {"encoder": check_encoder, "checker": check_checker, "decoder": check_decoder}[ROLE](dut)
