"""The cache of product tables in DRAM, for table PEs."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from axtwin.compiler.arithmetic import encode_product_table, needs_table
from axtwin.driver.transport import Transport
from axtwin.multipliers import Multiplier
from axtwin.network import Plan
from axtwin.spec.config import Config


class TableCache:
    """Uploads each table once. If a plan's tables exceed the free capacity, all tables are evicted."""

    def __init__(self, offsets: range, config: Config, transport: Transport):
        self._offsets = offsets
        self._config = config
        self._transport = transport
        self._uploaded: dict[Multiplier, int] = {}

    def _get_circuits(self, plan: Plan) -> dict[Multiplier, Multiplier]:
        if not self._offsets:
            return {}
        multipliers = (arithmetic.multiplier for arithmetic in plan.layers.values())
        return {
            multiplier: replace(multiplier, suppress=0)
            for multiplier in multipliers
            if needs_table(multiplier, self._config)
        }

    def has_capacity(self, plan: Plan) -> bool:
        return len({*self._uploaded, *self._get_circuits(plan).values()}) <= len(self._offsets)

    def upload_tables(self, plan: Plan) -> dict[Multiplier, int]:
        """Upload `plan`'s tables and return their offsets. Eviction requires that no packet is in flight."""
        if not self.has_capacity(plan):
            self._uploaded.clear()
        circuits = self._get_circuits(plan)
        for circuit in circuits.values():
            if circuit not in self._uploaded:
                offset = self._offsets[len(self._uploaded)]
                self._transport.write_dram(offset, np.frombuffer(encode_product_table(circuit), np.uint8))
                self._uploaded[circuit] = offset
        return {multiplier: self._uploaded[circuit] for multiplier, circuit in circuits.items()}
