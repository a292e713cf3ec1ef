"""The accelerator's cocotb benches, and the components from which users build their own."""

import lazy_loader

# Lazy, because the self-test imports `mismatches` on a board, which has no cocotb.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
