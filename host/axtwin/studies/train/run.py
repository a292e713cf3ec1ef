"""Training a classifier."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from axtwin.common.errors import AxtwinError, check_integer, make_choice_error, require_extra
from axtwin.common.factories import is_object_reference
from axtwin.common.progress import create_progress_bar
from axtwin.datasets import load_data
from axtwin.datasets.classes import assign_labels
from axtwin.frontend.loader import check_min_agreement
from axtwin.network import Preprocessing
from axtwin.studies.common.schema import takes_options
from axtwin.studies.train.options import TrainOptions
from axtwin.studies.train.result import Training, check_output_path
from axtwin.zoo.catalogue import ZOO
from axtwin.zoo.loader import parse_shape

if TYPE_CHECKING:
    import torch

    from axtwin.studies.train.logits import TrainingLogits

_BATCH_SIZE = 128
_MIN_STEPS = 30  # in an epoch; a small data set gets smaller batches
_SHIFT_DIVISOR = 8  # an augmented image shifts by up to its size divided by this


@takes_options(TrainOptions)
def train(options: TrainOptions) -> Training:
    """Train a zoo network, ``module:factory`` or a copy of a module, with AdamW on a one-cycle schedule.

    ``weights`` are the initial weights. ``min_agreement`` applies when the result is quantised.

    Returns
    -------
    Training
        The trained float model and its history.

    Raises
    ------
    AxtwinError
        If the data has no labels, an option is invalid, or the loss diverges.
    """
    if options.output is not None:
        check_output_path(options.output)
    check_min_agreement(options.min_agreement)
    if (
        isinstance(options.network, str)
        and options.network not in ZOO
        and not is_object_reference(options.network)
    ):
        raise make_choice_error("architecture", options.network, (*ZOO, "module:factory"))
    epochs = check_integer("epochs", options.epochs, 1)
    seed = check_integer("seed", options.seed, 0)
    if not options.learning_rate > 0:
        raise AxtwinError(f"`learning_rate` must be positive, got {options.learning_rate}")
    dataset = assign_labels(
        load_data(options.data, training=True).select_range(options.images).first(options.limit),
        None,
        options.classes,
    )
    if dataset.labels is None or dataset.labels.min() < 0 or len(dataset) < 2:
        raise AxtwinError(
            f"{dataset.name} cannot be trained on: it needs two or more images with labels from 0"
        )
    require_extra("torch", "Training", "torch", "safetensors")
    import torch

    from axtwin.importers.torch_copy import copy_module
    from axtwin.importers.torch_model import find_input_layout
    from axtwin.studies.train.logits import TrainingLogits
    from axtwin.zoo.torch_source import build_module, infer_image_shape
    from axtwin.zoo.weights import read_weights

    initial_weights = None if options.weights is None else read_weights(options.weights)
    shape = parse_shape(options.input_shape) or infer_image_shape(options.network, dataset, initial_weights)
    preprocessing = ((initial_weights and initial_weights.preprocessing) or Preprocessing()).with_overrides(
        options.divide, options.mean, options.std
    )
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        class_count = int(dataset.labels.max()) + 1
        model = copy_module(
            build_module(options.network, shape, initial_weights, class_count, is_training=True)
        ).eval()
        arrange = find_input_layout(model, shape)
        rng = np.random.default_rng(seed)

        def load_batch(indices: NDArray[np.intp]) -> torch.Tensor:
            (pixels,) = dataset.select(indices).iter_batches(len(indices), shape)
            inputs = dataset.preprocess_batch(pixels, preprocessing)
            return arrange(torch.from_numpy(_augment_images(inputs, rng) if options.augment else inputs))

        (pixels,) = dataset.select(slice(2)).iter_batches(2, shape)
        compute_logits = TrainingLogits(
            model, arrange(torch.from_numpy(dataset.preprocess_batch(pixels, preprocessing)))
        )
        history = _fit_model(
            model, compute_logits, load_batch, dataset.labels, epochs, options.learning_rate, rng
        )
    name = options.network if isinstance(options.network, str) else type(options.network).__name__
    result = Training(name, model, dataset, shape, preprocessing, history, options.min_agreement)
    if options.output is not None:
        result.save(options.output)
    return result


def _fit_model(
    model: torch.nn.Module,
    compute_logits: TrainingLogits,
    load_batch: Callable[[NDArray[np.intp]], torch.Tensor],
    labels: NDArray[np.int64],
    epochs: int,
    learning_rate: float,
    rng: np.random.Generator,
) -> list[dict[str, float]]:
    import torch

    # Batch norm needs two images or more.
    step_count = max(-(-len(labels) // _BATCH_SIZE), min(_MIN_STEPS, len(labels) // 16), 1)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, max_lr=learning_rate, total_steps=epochs * step_count
    )
    history = []
    model.train()
    with create_progress_bar("training", epochs * len(labels)) as progress:
        for _ in range(epochs):
            totals = np.zeros(2)
            for indices in np.array_split(rng.permutation(len(labels)), step_count):
                logits = compute_logits(load_batch(indices))
                batch_labels = torch.from_numpy(labels[indices])
                if logits.shape[1] <= labels.max():
                    raise AxtwinError(
                        f"the labels go up to {labels.max()}, but the model has {logits.shape[1]} classes"
                    )
                loss = torch.nn.functional.cross_entropy(logits, batch_labels)
                if not loss.isfinite():
                    raise AxtwinError(
                        "training diverged. Try a lower `learning_rate`, or check `divide`, `mean` and `std`"
                    )
                optimiser.zero_grad()
                torch.autograd.backward(loss)
                optimiser.step()
                schedule.step()
                totals += loss.item() * len(indices), (logits.argmax(1) == batch_labels).sum().item()
                progress.update(len(indices))
            history.append(dict(zip(("loss", "accuracy"), (totals / len(labels)).tolist(), strict=True)))
    model.eval()
    return history


def _augment_images(images: NDArray[np.float32], rng: np.random.Generator) -> NDArray[np.float32]:
    count, height, width, _ = images.shape

    def draw_shifted_indices(length: int) -> NDArray[np.int64]:
        max_shift = length // _SHIFT_DIVISOR
        return np.clip(np.arange(length) + rng.integers(-max_shift, max_shift + 1, (count, 1)), 0, length - 1)

    rows = draw_shifted_indices(height)
    columns = draw_shifted_indices(width)
    columns = np.where(rng.random((count, 1)) < 0.5, columns, columns[:, ::-1])
    return np.asarray(images[np.arange(count)[:, None, None], rows[:, :, None], columns[:, None]])
