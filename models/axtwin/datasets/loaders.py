"""Reading a torch `DataLoader` through its sampler and collate function."""

from __future__ import annotations

import tempfile
from typing import Any

import numpy as np

from axtwin.common.errors import AxtwinError
from axtwin.datasets.dataset import ArrayDataset, Dataset, to_array
from axtwin.datasets.numpy_files import MAX_MEMBER_BYTES
from axtwin.datasets.sequences import SequenceDataset, split_item


def read_loader(loader: Any) -> Dataset:
    """Iterate `loader` once into a temporary file, with a fixed seed so that studies are reproducible."""
    import torch

    if _yields_dataset_unchanged(loader):
        return SequenceDataset(loader.dataset)
    name = type(loader.dataset).__name__
    labels = []
    layouts = set()
    with torch.random.fork_rng([]), tempfile.TemporaryFile() as file:
        torch.default_generator.manual_seed(0)
        for batch in loader:
            images, batch_labels = split_item(batch, name)
            is_batched = loader.batch_sampler is not None
            images = images if is_batched else images[None]
            layouts.add((images.dtype, images.shape[1:]))
            file.write(images.tobytes())
            if batch_labels is not None:
                labels.append(to_array(batch_labels) if is_batched else to_array(batch_labels)[None])
            if len(layouts) > 1 or file.tell() > MAX_MEMBER_BYTES:
                raise AxtwinError(
                    f"the loader of {name} must yield at most {MAX_MEMBER_BYTES >> 30} GiB of images, all of "
                    "one shape and type"
                )
        if not file.tell():
            raise AxtwinError(f"the loader of {name} yields no images")
        file.flush()
        dtype, shape = layouts.pop()
        stored = np.memmap(file, dtype, "r").reshape(-1, *shape)
    dataset = ArrayDataset(stored, np.concatenate(labels) if labels else None, name)
    dataset.is_prepared = dtype.kind == "f"
    return dataset


def _yields_dataset_unchanged(loader: Any) -> bool:
    """Return whether `loader` yields each item exactly once, so that items can be read on demand."""
    from torch.utils import data

    return (
        type(loader) is data.DataLoader
        and type(loader.sampler) in (data.SequentialSampler, data.RandomSampler)
        and not getattr(loader.sampler, "replacement", False)
        and len(loader.sampler) == len(loader.dataset)  # type: ignore[arg-type]
        and loader.batch_size is not None
        and loader.collate_fn is data.default_collate
        and loader.worker_init_fn is None
        and not loader.drop_last
    )
