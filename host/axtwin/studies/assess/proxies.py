"""Comparison of fault injection with approximate arithmetic as a proxy for it."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from axtwin.multipliers import Multiplier
from axtwin.network import Plan
from axtwin.studies.assess.fidelity import Fidelity, InjectionReference, find_reachable_layers
from axtwin.studies.assess.proxy_search import ANY_RATE, RATE_TOLERANCE, ProxyScore, ProxyScorer, find_proxies
from axtwin.studies.assess.trials import TrialExecutor, TrialResults

SECOND_SEED = "second seed"


@dataclass(frozen=True, eq=False)
class ProxyRun:
    """A run that is compared with the fault injection.

    Attributes
    ----------
    outcome : TrialResults
        Its predictions and neuron errors.
    score : ProxyScore
        The metrics by which proxies are selected.
    accuracy_gap : float
        Its accuracy minus the injection's.
    layers : dict of str to Fidelity
        Its fidelity in each layer that the errors can reach.
    counted_layer : str
        The layer in which critical neurons are compared.
    accuracy_gap_interval : list of float
        The 95% interval of ``accuracy_gap``, treating the images as a random sample.
    """

    outcome: TrialResults
    score: ProxyScore
    accuracy_gap: float
    layers: dict[str, Fidelity]
    counted_layer: str
    accuracy_gap_interval: list[float]

    @property
    def title(self) -> str:
        """The kind of run, such as ``"AxMult"`` or ``"second seed"``."""
        return self.outcome.title

    @property
    def multiplier(self) -> Multiplier:
        """The multiplier of the compromised layers."""
        return next(iter(self.outcome.plan.layers.values())).multiplier

    @property
    def fidelity(self) -> Fidelity:
        """The fidelity in ``counted_layer``."""
        return self.layers[self.counted_layer]

    @property
    def matches_rate(self) -> bool:
        """Whether the bit-flip rate is within 18% of the injection's."""
        return abs(self.score.rate_gap) <= RATE_TOLERANCE

    def summary(self) -> dict[str, Any]:
        """Return the metrics as JSON values."""
        errors = self.outcome.errors
        arithmetic = {}
        if not self.outcome.is_random:
            arithmetic = {"multiplier": self.multiplier.name, "suppress": self.multiplier.suppress}
            arithmetic |= {key: getattr(self.multiplier, key) for key in ("operands", "activation_port")}
        return {
            "kind": self.title,
            **arithmetic,
            "bit_flip_rate": errors.compromised_flip_rate,
            "matches_rate": self.matches_rate,
            **self.outcome.summary(),
            "accuracy_gap": self.accuracy_gap,
            "accuracy_gap_interval": self.accuracy_gap_interval,
            **self.fidelity._asdict(),
            "layers": [
                {"name": name, "bit_flip_rate": errors[name].bit_flip_rate, **fidelity._asdict()}
                for name, fidelity in self.layers.items()
            ],
        }


@dataclass(frozen=True, eq=False)
class ProxyComparison:
    """The runs that are compared with the fault injection.

    Attributes
    ----------
    second_seed : ProxyRun
        The injection with the next seed, which shows the agreement that sampling noise allows.
    proxies : tuple of ProxyRun
        The best AxMult, suppressor and AxMult+.
    any_rate : ProxyRun or None
        The best error pattern, regardless of its bit-flip rate.
    """

    second_seed: ProxyRun
    proxies: tuple[ProxyRun, ...]
    any_rate: ProxyRun | None

    @property
    def proxy(self) -> ProxyRun | None:
        """The element of ``proxies`` that best matches the injection."""
        return min(self.proxies, key=lambda run: run.score.get_cost(RATE_TOLERANCE), default=None)

    @property
    def runs(self) -> list[ProxyRun]:
        """Every run that was compared with the injection."""
        return [self.second_seed, *self.proxies, *filter(None, [self.any_rate])]

    def summary(self) -> dict[str, Any]:
        """Return the metrics as JSON values."""
        return {
            "second_seed": self.second_seed.summary(),
            "proxy": self.proxy and self.proxy.summary(),
            "proxies": [proxy.summary() for proxy in self.proxies],
            "any_rate_proxy": self.any_rate and self.any_rate.summary(),
        }


def compare_proxies(
    injection: TrialResults,
    executor: TrialExecutor,
    multipliers: Sequence[Multiplier] | None,
    threshold: float,
) -> ProxyComparison:
    """Repeat the injection with the next seed and, unless `multipliers` is None, select and run proxies."""
    plan = injection.plan
    scorer = ProxyScorer(injection.errors, threshold)
    backend_config = executor.backend_config
    plans = {SECOND_SEED: plan.map_faults(lambda faults: replace(faults, seed=faults.seed + 1))}
    if multipliers is not None:
        # A board has no numba, and its hardware evaluates candidates far faster than the golden model.
        search_config = (
            backend_config.software_config if importlib.util.find_spec("numba") else backend_config
        )
        proxies = find_proxies(plan, scorer, multipliers, executor.data, search_config)
        plans |= {
            kind: Plan(plan.network, dict.fromkeys(plan.layers, proxy)) for kind, proxy in proxies.items()
        }

    references = {
        layer.name: InjectionReference(injection.errors[layer.name], threshold)
        for layer in find_reachable_layers(plan)
    }
    runs = {
        outcome.title: ProxyRun(
            outcome,
            scorer.score_errors(outcome.errors),
            injection.loss.value - outcome.loss.value,
            {
                name: reference.compute_fidelity(outcome.errors[name])
                for name, reference in references.items()
            },
            scorer.layer.name,
            outcome.estimate_gain_over(injection).interval,
        )
        for outcome in executor.run_plans(plans)
    }
    second_seed = runs.pop(SECOND_SEED)
    any_rate = runs.pop(ANY_RATE, None)
    return ProxyComparison(second_seed, tuple(runs.values()), any_rate)
