"""Plans: the approximate arithmetic and faults of each layer in the shadow lane."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

from axtwin.common.errors import AxtwinError
from axtwin.multipliers import EXACT, Multiplier, MultiplierSource, load_multiplier
from axtwin.network.faults import Faults
from axtwin.network.layers import Layer
from axtwin.network.network import Network

LayerKey = str | int


@dataclass(frozen=True)
class Arithmetic:
    """The arithmetic of one convolution or dense layer in the shadow lane.

    Attributes
    ----------
    multiplier : Multiplier
        The multiplier. The default is exact.
    bits : int
        The number of most significant output bits to keep, from 1 to 8. The others are cleared.
    faults : Faults, optional
        Random bit flips in the layer's outputs or weights.

    Raises
    ------
    AxtwinError
        If ``bits`` is out of range.
    """

    multiplier: Multiplier = EXACT
    bits: int = 8
    faults: Faults | None = None

    def __post_init__(self) -> None:
        if self.bits not in range(1, 9):
            raise AxtwinError(f"`bits` must keep 1 to 8 bits of each output, got {self.bits}")

    def __str__(self) -> str:
        text = str(self.multiplier) if self.bits == 8 else f"{self.multiplier}, cut to {self.bits} bits"
        return text if self.faults is None else f"{text} and {self.faults}".removeprefix(f"{EXACT} and ")

    @property
    def flips_weights(self) -> bool:
        """Whether ``faults`` targets the weights."""
        return self.faults is not None and self.faults.targets_weights

    def summary(self) -> dict[str, object]:
        """Return the multiplier, ``bits`` and faults as a JSON-compatible dictionary."""
        multiplier = self.multiplier
        return (
            {"multiplier": multiplier.name, "suppress": multiplier.suppress, "bits": self.bits}
            | {"operands": multiplier.operands, "activation_port": multiplier.activation_port}
            | ({"layout": multiplier.layout} if multiplier.layout else {})
            | (self.faults.summary() if self.faults else {})
        )


EXACT_ARITHMETIC = Arithmetic()


class Plan:
    """The arithmetic of each compromised layer of a network. Other layers are exact.

    Parameters
    ----------
    network : Network
        The network to which the plan applies.
    layers : mapping, optional
        From layer name or index to an ``Arithmetic``, a ``Faults``, or a source for ``load_multiplier``.

    Attributes
    ----------
    network : Network
        The network to which the plan applies.
    layers : dict of str to Arithmetic
        The compromised layers by name.

    Raises
    ------
    AxtwinError
        If a layer is unknown or has no multiplier, or two keys give one layer different values.
    """

    def __init__(
        self,
        network: Network,
        layers: Mapping[LayerKey, Arithmetic | Faults | MultiplierSource] | None = None,
    ):
        self.network = network
        self.layers: dict[str, Arithmetic] = {}
        for key, value in (layers or {}).items():
            value = Arithmetic(faults=value) if isinstance(value, Faults) else value
            arithmetic = value if isinstance(value, Arithmetic) else Arithmetic(load_multiplier(value))
            name = network.get_weighted_layer(key).name
            if self.layers.setdefault(name, arithmetic) != arithmetic:
                raise AxtwinError(f"the plan gives layer {name!r} both {self.layers[name]} and {arithmetic}")

    @classmethod
    def uniform(
        cls,
        network: Network,
        multiplier: MultiplierSource = EXACT,
        suppress: int = 0,
        layers: LayerKey | Iterable[LayerKey] | None = None,
        bits: int = 8,
        faults: Faults | None = None,
    ) -> Plan:
        """Create a plan with the same arithmetic in several layers.

        Parameters
        ----------
        network : Network
            The network to which the plan applies.
        multiplier : Multiplier, str, path, array or callable
            A source for ``load_multiplier``. The default is exact.
        suppress : int
            A 16-bit mask of the product bits to clear.
        layers : str, int or iterable, optional
            Layer names, indices or wildcard patterns. The default is all convolution and dense layers.
        bits : int
            The number of most significant output bits to keep, from 1 to 8.
        faults : Faults, optional
            Random bit flips in each of the layers.

        Returns
        -------
        Plan
            The new plan.

        Raises
        ------
        AxtwinError
            If a layer or the multiplier is unknown, or a value is out of range.
        """
        if layers is None:
            layers = range(len(network.weighted_layers))
        keys = [layers] if isinstance(layers, str) or not isinstance(layers, Iterable) else layers
        arithmetic = Arithmetic(load_multiplier(multiplier).with_suppression(suppress), bits, faults)
        return cls(network, {layer.name: arithmetic for key in keys for layer in network.match_layers(key)})

    def for_network(self, network: Network) -> Plan:
        """Apply the plan to another network, matching layers by name.

        Parameters
        ----------
        network : Network
            A modified copy or a section of the plan's network.

        Returns
        -------
        Plan
            The new plan, without the layers that ``network`` lacks.
        """
        layers = [layer for layer in network.weighted_layers if layer.name in self.layers]
        return Plan(network, {layer.name: self[layer] for layer in layers})

    def map_faults(self, transform: Callable[[Faults], Faults | None]) -> Plan:
        """Transform the faults of every layer that has any.

        Parameters
        ----------
        transform : callable
            Maps a layer's ``Faults`` to its replacement, or to None.

        Returns
        -------
        Plan
            The new plan.
        """
        return self._map_layers(lambda layer: replace(layer, faults=layer.faults and transform(layer.faults)))

    def map_multipliers(self, transform: Callable[[Multiplier], Multiplier]) -> Plan:
        """Transform the multiplier of every compromised layer.

        Parameters
        ----------
        transform : callable
            Maps a layer's ``Multiplier`` to its replacement.

        Returns
        -------
        Plan
            The new plan.
        """
        return self._map_layers(lambda layer: replace(layer, multiplier=transform(layer.multiplier)))

    def _map_layers(self, transform: Callable[[Arithmetic], Arithmetic]) -> Plan:
        return Plan(self.network, {name: transform(arithmetic) for name, arithmetic in self.layers.items()})

    def after_trials(self, count: int) -> Plan:
        """Advance the trial index of every layer's faults, which selects other random flips.

        Parameters
        ----------
        count : int
            The number to add to ``Faults.trial``.

        Returns
        -------
        Plan
            The new plan.
        """
        return self.map_faults(lambda faults: replace(faults, trial=faults.trial + count))

    @property
    def multipliers(self) -> list[Multiplier]:
        """The multiplier of each compromised layer."""
        return [arithmetic.multiplier for arithmetic in self.layers.values()]

    @property
    def has_faults(self) -> bool:
        """Whether any layer has random bit flips."""
        return any(arithmetic.faults for arithmetic in self.layers.values())

    def __getitem__(self, layer: Layer) -> Arithmetic:
        return self.layers.get(layer.name, EXACT_ARITHMETIC)

    @property
    def energy_saving(self) -> float | None:
        """The MAC-weighted mean of the multipliers' savings (0 for ``exact``); None if a power is unknown."""
        weighted_saving = 0.0
        for layer in self.network.weighted_layers:
            multiplier = self[layer].multiplier
            if multiplier.energy_saving is None:
                return None
            if multiplier.name != EXACT.name:
                weighted_saving += layer.macs * multiplier.energy_saving
        return weighted_saving / max(self.network.macs, 1)

    def _get_identity(self) -> tuple[object, ...]:
        return (self.network, *(self[layer] for layer in self.network.weighted_layers))

    def __eq__(self, other: object) -> bool:
        return other is self or (isinstance(other, Plan) and self._get_identity() == other._get_identity())

    def __hash__(self) -> int:
        return hash(self._get_identity())

    def summary(self) -> dict[str, dict[str, object]]:
        """Return each compromised layer's ``Arithmetic.summary()``, by layer name."""
        return {name: arithmetic.summary() for name, arithmetic in self.layers.items()}

    def __str__(self) -> str:
        layer_names: dict[str, list[str]] = {}
        for name, arithmetic in self.layers.items():
            if str(arithmetic) != EXACT.name or arithmetic != EXACT_ARITHMETIC:
                layer_names.setdefault(str(arithmetic), []).append(name)
        layer_count = len(self.network.weighted_layers)
        parts = [
            f"{arithmetic} {'of' if self.layers[names[0]].faults else 'in'} "
            + ("every layer" if len(names) == layer_count else ", ".join(names))
            for arithmetic, names in layer_names.items()
        ]
        return "; ".join(parts) or "exact arithmetic"

    def __repr__(self) -> str:
        return f"<Plan for {self.network.name}: {self}>"
