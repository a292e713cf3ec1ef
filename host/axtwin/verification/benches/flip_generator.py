from __future__ import annotations

import cocotb
import numpy as np

from axtwin.gateware.flip_generator import FlipGenerator
from axtwin.golden.flips import compute_threefry, select_masks
from axtwin.network import Faults
from axtwin.verification.ports import (
    Dut,
    create_rng,
    pack_array,
    read_resolved,
    run_cycles,
    start_and_reset,
    timed_test,
)


@timed_test
@cocotb.parametrize(rate=[0.02, 0.5])
async def equals_golden_at_any_image_and_element(dut: Dut, rate: float) -> None:
    rng = create_rng()
    width = len(dut.flips) // 8
    faults = Faults(rate, bits=range(8) if rate == 0.5 else [0, 2, 7], seed=int(rng.integers(99)))
    key = faults.derive_key("layer")
    (images, first_elements) = rng.integers(0, 2**32 - width, (2, 600), dtype=np.uint32)
    words = {"key": key, "thresholds": faults.thresholds}
    await start_and_reset(
        dut, bits=faults.mask, **{name: pack_array(np.array(word, np.uint32)) for name, word in words.items()}
    )

    actual = []
    for case in [*range(len(images)), *[0] * FlipGenerator.delay]:
        await run_cycles(dut, image=images[case], element=first_elements[case])
        actual.append(read_resolved(dut.flips))
    elements = first_elements[:, None] + np.arange(width, dtype=np.uint32)
    draws = np.choose(elements % 2, compute_threefry(key, elements // 2, images[:, None]))
    assert actual[FlipGenerator.delay :] == list(
        map(pack_array, select_masks(draws, faults.thresholds) & faults.mask)
    )
