"""Compile a network's kernels for an H100. This needs no GPU, and is stricter than the interpreter."""

import re
import sys
from contextlib import contextmanager
from unittest import mock

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

import axtwin
from axtwin.emulator import gpu_convolution
from axtwin.emulator.gpu import GpuEmulator


@contextmanager
def open_compile_only_backend(network, report):
    """Yield a backend that compiles each launch and passes the kernel to `report`, without running it."""
    driver = mock.Mock()
    run = JITFunction.run
    driver.get_current_target.return_value = GPUTarget("cuda", 90, 32)
    triton.runtime.driver.set_active(driver)
    with mock.patch("torch.cuda.is_available"):
        backend = GpuEmulator(network)
    backend._device = "cpu"
    with mock.patch.object(
        JITFunction, "run", lambda *args, **options: report(run(*args, **options | {"warmup": True}))
    ):
        yield backend


def print_kernel(kernel):
    print(kernel.name + " with int8 tensor cores" * bool(re.search(r"mma\S*\.s8\.s8", kernel.asm["ptx"])))


if __name__ == "__main__":
    network = axtwin.load_network(sys.argv[1])
    gpu_convolution.MIN_ROW_POSITIONS = 8
    table = axtwin.load_multiplier("exact").with_suppression(3)
    plan = axtwin.Plan(network, {0: table, 1: axtwin.Faults(0.1, "weights"), 3: table})
    with open_compile_only_backend(network, print_kernel) as backend:
        images = np.zeros((2, *network.input.shape), np.int8)
        list(backend.run([axtwin.Batch(images, plan, axtwin.NetworkErrors(plan))]))
