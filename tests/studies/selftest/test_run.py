"""Which multipliers the self-test runs on fixed PEs, of which a board reports only a digest."""

from dataclasses import replace

import numpy as np
import pytest

import axtwin
from axtwin.golden import GoldenBackend
from axtwin.runtime.backends import BackendConfig
from axtwin.spec.circuit import Circuit, PeKind, compute_digest
from axtwin.verification.random_networks import make_noisy_multiplier

CIRCUIT = make_noisy_multiplier(np.random.default_rng(0), "magnitude")
CONFIG = axtwin.Config(
    2, 8, 256, 1, pe=PeKind.FIXED, circuit=Circuit(compute_digest(CIRCUIT), CIRCUIT.operands)
)


class BrokenCircuitBackend(GoldenBackend):
    """Hardware whose circuit gives exact products."""

    def _run_batch(self, batch):
        plan = batch.plan.map_multipliers(
            lambda item: axtwin.load_multiplier("exact") if item == CIRCUIT else item
        )
        return replace(
            super()._run_batch(batch),
            logits=super()._run_batch(replace(batch, plan=plan, errors=None)).logits,
        )


@pytest.fixture(autouse=True)
def use_broken_circuit(monkeypatch):
    monkeypatch.setattr(BackendConfig, "open", lambda _, network: BrokenCircuitBackend(network))


@pytest.mark.slow
def test_broken_circuit_is_found_only_with_its_multiplier_and_otherwise_reported_as_untested():
    with pytest.raises(axtwin.SelfTestError, match="noisy"):
        axtwin.selftest("rtl", CONFIG, CIRCUIT)
    (warning,) = axtwin.selftest("rtl", CONFIG).warnings
    assert "circuit is not tested" in warning


def test_another_multiplier_or_operand_mapping_is_rejected():
    with pytest.raises(axtwin.AxtwinError, match="fixed as another circuit"):
        axtwin.selftest("rtl", CONFIG, "1L2N")
    with pytest.raises(axtwin.AxtwinError, match="operands='magnitude'"):
        axtwin.selftest("rtl", CONFIG, CIRCUIT, "offset")
