"""The registers of AMD's AXI DMA in direct register mode, from its product guide, PG021."""

SENDER = 0x00  # the offset of the MM2S channel
RECEIVER = 0x30  # the offset of the S2MM channel

# Register offsets within a channel.
CONTROL = 0x00
STATUS = 0x04
ADDRESS = 0x18
LENGTH = 0x28

# Bits of CONTROL.
RUN = 1 << 0
RESET = 1 << 2

# Bits of STATUS.
HALTED = 1 << 0
IDLE = 1 << 1
INTERNAL_ERROR = 1 << 4
SLAVE_ERROR = 1 << 5
DECODE_ERROR = 1 << 6
COMPLETION_INTERRUPT = 1 << 12

STOP_DESCRIPTIONS = {
    INTERNAL_ERROR: "an internal error, such as a packet longer than its buffer",
    SLAVE_ERROR: "memory returned an error response",
    DECODE_ERROR: "the buffer address is not mapped in the block design",
    HALTED: "it was reset externally, or the bitstream was reloaded",
}
STOP_MASK = sum(STOP_DESCRIPTIONS)
