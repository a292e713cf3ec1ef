"""Models and trial runners shared by the memory and crossbar tests."""

import copy

import numpy as np
import torch
from torch import nn

import axtwin
from axtwin import Batch, Plan
from axtwin.faults.engine.injection import disable_tf32
from tests.support.random_modules import make_random_module
from tests.support.reference_faults import DEVICE


def run_trials(model_under_test, store, setting, inputs, trials=(0,)):
    """Return each trial's outputs. The trials share a cache of unaffected values, as in a study."""
    loaded, fault_free = model_under_test.load_store(store)
    cache = {}
    images = torch.tensor(inputs, device=DEVICE)
    with torch.no_grad(), disable_tf32(DEVICE):
        variants = [
            fault_free.replace_steps(loaded.sample_faults(setting, 7, trial).replaced_steps)
            for trial in trials
        ]
        return [variant.compute_outputs(images, cache).cpu().numpy() for variant in variants]


def preprocess_inputs(model_under_test, inputs):
    data = axtwin.load_data(inputs)
    return data.preprocess_batch(
        data.arranged(model_under_test.network.shape), model_under_test.network.preprocessing
    )


def copy_with_values(model, values):
    model = copy.deepcopy(model)
    model.load_state_dict({name: torch.from_numpy(array) for name, array in values.items()}, strict=False)
    return model


class BranchingModule(nn.Module):
    """Its control flow depends on data, so its graph is opaque."""

    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(2, 3, 2)
        self.second = nn.Linear(27, 4)

    def forward(self, images):
        logits = self.second(self.first(images).flatten(1))
        return logits if logits.isnan().any() else -logits


def make_module(seed):
    torch.manual_seed(seed)
    if seed == 0:
        return BranchingModule().eval(), np.random.default_rng(0).standard_normal((5, 2, 4, 4), np.float32)
    model, inputs = make_random_module(seed)
    return model, inputs[:5]


def compute_golden_logits(network, images):
    with axtwin.open_backend(network, "golden") as backend:
        return next(iter(backend.run([Batch(images, Plan(network))]))).logits
