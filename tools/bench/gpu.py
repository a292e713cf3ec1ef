"""The emulator and a campaign on a GPU, checked against the CPU and against published outcomes."""

from __future__ import annotations

import sys
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

import axtwin
from axtwin.zoo.torch_source import build_module
from tools.bench.campaigns import compare_published_outcomes, read_published_outcomes
from tools.bench.table import Table
from tools.bench.workloads import CIFAR_NORMALISATION, load_cifar_pixels, load_resnet20, upscale_images

ROUND_COUNT = 4  # the first round compiles the kernels


def measure_gpu(data_directory: Path) -> Iterator[Table]:
    """Yield no table if there is no GPU."""
    if not torch.cuda.is_available():
        print("skipped: torch finds no CUDA device", file=sys.stderr)
        return
    yield Table("gpu_device", {"GPU": "", "CUDA": ""}, [(torch.cuda.get_device_name(), torch.version.cuda)])
    multipliers = [axtwin.MULTIPLIERS[name] for name in ("mul8s_1L2N", "mul8s_1KVA")]
    table_multipliers = [
        axtwin.load_multiplier(data_directory / "multipliers/mul8u_12N4.bin"),
        multipliers[1].with_suppression(0x0003),
    ]
    multipliers += table_multipliers
    pixels = load_cifar_pixels(data_directory, 10_000)
    network = axtwin.load_network(data_directory / "networks/resnet8_int8.tflite")
    all_multipliers = [*axtwin.MULTIPLIERS.values(), *table_multipliers]
    yield _measure_network("gpu_resnet8", "ResNet-8", network, pixels, all_multipliers)

    model = load_resnet20(data_directory)
    network = axtwin.load_network(model, calibrate=data_directory / "cifar10", **CIFAR_NORMALISATION)
    yield _measure_network("gpu_resnet20", "ResNet-20", network, pixels, multipliers, model)

    torch.manual_seed(0)
    model = build_module("resnet18", (224, 224, 3), None, 1000)
    large_pixels = upscale_images(pixels[:512], 7)
    network = axtwin.load_network(model, calibrate=large_pixels[:8], min_agreement=0, **CIFAR_NORMALISATION)
    title = "untrained ResNet-18 at 224×224"
    yield _measure_network("gpu_resnet18", title, network, large_pixels, multipliers, model)

    network = axtwin.load_network(data_directory / "networks/mobilenet_vww_int8.tflite")
    large_pixels = upscale_images(pixels[:4096], 3)
    yield _measure_network("gpu_mobilenet", "MobileNet", network, large_pixels, multipliers)
    yield from compare_published_outcomes(data_directory, read_published_outcomes(data_directory), "cuda")


def _measure_network(
    name: str,
    title: str,
    network: axtwin.Network,
    pixels: np.ndarray,
    multipliers: list[axtwin.Multiplier],
    model: Any = None,
) -> Table:
    """Time `run` from pixels, and an open backend from int8 images in host memory."""
    # Without labels, `run` would add an exact pass as its reference.
    data = (pixels, axtwin.run(network, pixels).predictions)
    gigamacs = len(pixels) * network.macs / 1e9
    images = np.ascontiguousarray(network.quantise_input(pixels))
    rows = list[tuple[object, ...]]()
    for multiplier in multipliers:
        run = partial(axtwin.run, network, data, multiplier)
        np.testing.assert_array_equal(run(device="cuda").logits, run().logits)
        with axtwin.open_backend(network, device="cuda") as backend:
            batches = [axtwin.Batch(images, axtwin.Plan.uniform(network, multiplier))]
            seconds = _time_job(lambda: list(backend.run(batches)))  # noqa: B023 (called immediately)
        rows.append((f"`{multiplier}`", _time_job(partial(run, device="cuda")), gigamacs / seconds))
    assess = partial(axtwin.assess, network, data, 0, multipliers[0])
    if list(assess(device="cuda").errors) != list(assess().errors):
        raise AssertionError(f"the error statistics of {title} differ between the GPU and the CPU")
    rows.append(("`assess`, first layer approximate", _time_job(partial(assess, device="cuda")), None))
    if model is not None:
        inputs = torch.from_numpy(network.preprocessing(pixels).transpose(0, 3, 1, 2))
        model = model.eval().to("cuda", memory_format=torch.channels_last)
        seconds = min(_time_job(partial(_classify_on_gpu, model, inputs, size)) for size in (128, 512, 2048))
        rows.append(("torch fp32, from floats", None, gigamacs / seconds))
    columns = {f"{title}, {len(pixels):,} images": "", "`run`: seconds": ".3f", "backend: GMAC/s": ",.0f"}
    return Table(name, columns, rows)


def _time_job(job: Callable[[], object]) -> float:
    return min(timeit.repeat(job, number=1, repeat=ROUND_COUNT))


@torch.inference_mode()
def _classify_on_gpu(model: torch.nn.Module, inputs: torch.Tensor, batch_size: int) -> None:
    torch.cat([model(batch.cuda()).argmax(1) for batch in torch.split(inputs, batch_size)]).cpu()
