"""Access to the accelerator's registers by name."""

from __future__ import annotations

from axtwin.common.errors import AxtwinError
from axtwin.driver.transport import Transport
from axtwin.spec.config import Config
from axtwin.spec.registers import (
    CONFIG_REGISTERS,
    COUNTERS,
    HALT_DESCRIPTIONS,
    IDENTITY,
    REGISTERS,
    VERSION,
    HaltCause,
)


class DeviceRegisters:
    def __init__(self, transport: Transport):
        self._transport = transport

    def read(self, name: str) -> int:
        offset = REGISTERS[name].offset
        if REGISTERS[name].word_count == 1:
            return self._transport.read_register(offset)
        while True:  # a running counter may carry between the two reads
            high, low, high_again = (self._transport.read_register(offset + delta) for delta in (4, 0, 4))
            if high == high_again:
                return high << 32 | low

    def write(self, name: str, value: int) -> None:
        self._transport.write_register(REGISTERS[name].offset, int(value))

    def read_config(self) -> Config:
        """Verify the identity and version registers, and return the hardware's configuration."""
        if (identity := self.read("identity")) != IDENTITY:
            raise AxtwinError(f"the hardware is not an axtwin accelerator: its identity is {identity:#010x}")
        if (version := self.read("version")) != VERSION:
            raise make_version_error("the hardware", version, "axtwin hw bitstream --board NAME")
        return Config.from_registers({name: self.read(name) for name in CONFIG_REGISTERS})

    def read_counters(self) -> dict[str, int]:
        return {name: self.read(name) for name in COUNTERS}

    def check_faults(self) -> None:
        if faults := HaltCause(self.read("faults")):
            causes = "; ".join(text for fault, text in HALT_DESCRIPTIONS.items() if fault in faults)
            raise AxtwinError(f"the accelerator halted: {causes}")


def make_version_error(source: object, version: int, build_command: str) -> AxtwinError:
    return AxtwinError(
        f"{source} has interface version {version}, expected {VERSION}. Build it again: {build_command}"
    )
