"""Search for the approximate arithmetic that best imitates a fault injection."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from axtwin.common.progress import create_progress_bar
from axtwin.datasets import Dataset
from axtwin.multipliers import EXACT, Multiplier
from axtwin.network import Backend, Batch, NetworkErrors, Plan
from axtwin.runtime.backends import BackendConfig
from axtwin.runtime.evaluation import PlanEvaluator
from axtwin.studies.assess.fidelity import InjectionReference, find_counted_layer

AXMULT = "AxMult"
SUPPRESSOR = "suppressor"
AXMULT_PLUS = "AxMult+"
ANY_RATE = "best at any flip rate"
RATE_TOLERANCE = 0.18  # as a fraction of the injection's flip rate

_SEARCH_TOLERANCE = 0.15  # tighter, because the search uses a subset of the images
_CANDIDATE_MACS = 2**27  # the budget for one candidate, which sets the image count
_IMAGE_COUNT_RANGE = (32, 128)
_HILL_CLIMB_COUNT = 2  # the number of multipliers from which an AxMult+ is refined

_Candidate = tuple[Multiplier, int]  # a circuit and a suppression mask


class ProxyScore(NamedTuple):
    rate_gap: float  # as a fraction of the injection's flip rate
    similarity: float

    def get_cost(self, tolerance: float) -> tuple[float, float]:
        """Return a sort key: the rate gap in excess of `tolerance`, then the negated similarity."""
        return max(abs(self.rate_gap) - tolerance, 0), -self.similarity


class ProxyScorer:
    """Compares a run with an injection, by its flip rate and by its errors in the counted layer."""

    def __init__(self, injection: NetworkErrors, threshold: float):
        self.layer = find_counted_layer(injection.plan)
        self._rate = injection.compromised_flip_rate
        self._reference = InjectionReference(injection[self.layer.name], threshold)
        # If the injection flipped no bit, the configured fault rate sets the scale.
        self._rate_scale = self._rate or max(
            arithmetic.faults.rate for arithmetic in injection.plan.layers.values() if arithmetic.faults
        )

    def score_errors(self, errors: NetworkErrors) -> ProxyScore:
        similarity = self._reference.compute_fidelity(errors[self.layer.name]).similarity
        return ProxyScore((errors.compromised_flip_rate - self._rate) / self._rate_scale, similarity)


def find_proxies(
    plan: Plan,
    scorer: ProxyScorer,
    multipliers: Sequence[Multiplier],
    data: Dataset,
    backend_config: BackendConfig,
) -> dict[str, Multiplier]:
    """Return the best proxy of each kind, and the best at any flip rate, for the layers of `plan`.

    Candidates run on a sample of `data`, from the last cut point before those layers to the counted layer.
    """
    network = plan.network
    first_compromised = min(index for index, layer in enumerate(network.layers) if layer.name in plan.layers)
    start = max(cut for cut in (0, *network.cut_points) if cut <= first_compromised)
    section = network.extract_section(start, network.layers.index(scorer.layer) + 1)
    sample = data.draw_sample(int(np.clip(_CANDIDATE_MACS // section.macs, *_IMAGE_COUNT_RANGE)))
    (images,) = PlanEvaluator(network, sample, backend_config).iter_golden_tensors([start])
    with (
        backend_config.open(section) as backend,
        create_progress_bar("choosing proxies", None, "candidate") as progress,
    ):
        return _ProxySearch(backend, list(plan.layers), images, scorer, progress).find_best(multipliers)


@dataclass
class _ProxySearch:
    _backend: Backend
    _layers: list[str]
    _images: NDArray[np.int8]
    _scorer: ProxyScorer
    _progress: Any
    _scores: dict[_Candidate, ProxyScore] = field(default_factory=dict)
    _live_bits: dict[Multiplier, int] = field(default_factory=dict)

    def find_best(self, multipliers: Sequence[Multiplier]) -> dict[str, Multiplier]:
        circuits = [multiplier for multiplier in multipliers if multiplier.rows != EXACT.rows]
        for circuit in (EXACT, *circuits):
            self._live_bits[circuit] = int(np.bitwise_or.reduce(circuit.outputs, axis=None)) & 0xFFFF
            for mask in [0, 0x8000, 0x4000, 0xC000] + [1 << bit for bit in range(14)] * (circuit is EXACT):
                self._score_candidate(circuit, mask)
            self._bisect_mask(circuit)

        def get_matched_cost(key: _Candidate) -> tuple[float, float]:
            return self._score_candidate(*key).get_cost(_SEARCH_TOLERANCE)

        def get_any_rate_cost(key: _Candidate) -> tuple[float, float]:
            return 0, -self._score_candidate(*key).similarity

        starts = {
            multiplier: min(self._get_masked_candidates([multiplier]), key=get_matched_cost)
            for multiplier in (EXACT, *circuits)
            if self._get_masked_candidates([multiplier])
        }
        for start in [starts.pop(EXACT), *sorted(starts.values(), key=get_matched_cost)[:_HILL_CLIMB_COUNT]]:
            self._hill_climb(start, get_matched_cost)
        self._hill_climb(
            min(self._get_masked_candidates([EXACT, *circuits]), key=get_any_rate_cost), get_any_rate_cost
        )

        choices = {
            AXMULT: min(((circuit, 0) for circuit in circuits), key=get_matched_cost, default=None),
            SUPPRESSOR: min(self._get_masked_candidates([EXACT]), key=get_matched_cost),
            AXMULT_PLUS: min(self._get_masked_candidates(circuits), key=get_matched_cost, default=None),
            ANY_RATE: min((key for key in self._scores if key != (EXACT, 0)), key=get_any_rate_cost),
        }
        return {kind: choice[0].with_suppression(choice[1]) for kind, choice in choices.items() if choice}

    def _get_masked_candidates(self, circuits: Sequence[Multiplier]) -> list[_Candidate]:
        return [key for key in self._scores if key[1] and key[0] in circuits]

    def _score_candidate(self, circuit: Multiplier, mask: int) -> ProxyScore:
        key = circuit, mask & self._live_bits[circuit]
        if key not in self._scores:
            plan = Plan(self._backend.network, dict.fromkeys(self._layers, circuit.with_suppression(key[1])))
            list(self._backend.run([Batch(self._images, plan, errors := NetworkErrors(plan))]))
            self._scores[key] = self._scorer.score_errors(errors)
            self._progress.update()
        return self._scores[key]

    def _bisect_mask(self, circuit: Multiplier) -> None:
        """Bisect log2(mask) towards the target flip rate, which is nearly monotonic in the mask's value."""
        low = 0.0
        high = 14.0
        if self._score_candidate(circuit, 0).rate_gap > _SEARCH_TOLERANCE:
            # The rate is already too high, but clearing one bit can cancel part of the circuit's bias.
            for bit in range(2, 12, 2):
                self._score_candidate(circuit, 1 << bit)
            return
        for _ in range(7):
            middle = (low + high) / 2
            if self._score_candidate(circuit, round(2**middle)).rate_gap < 0:
                low = middle
            else:
                high = middle

    def _hill_climb(self, key: _Candidate, get_cost: Callable[[_Candidate], Any]) -> None:
        """Toggle one mask bit at a time, highest first, until no toggle lowers the cost."""
        start = None
        while key != start:
            start = key
            for bit in reversed(range(16)):
                neighbour = key[0], (key[1] ^ 1 << bit) & self._live_bits[key[0]]
                key = neighbour if neighbour[1] and get_cost(neighbour) < get_cost(key) else key
