"""Torch checkpoints that contain objects other than tensors."""

import argparse

import numpy as np
import pytest
import torch
from torch import nn

import axtwin
from axtwin.zoo.weights import read_weights
from tests.support.pickles import Trap

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def test_checkpoint_metadata_is_skipped_and_runs_no_code(tmp_path):
    state = nn.Sequential(nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 3)).state_dict()
    metadata = [np.float64(0.9), np.int32(3), np.bool_(True), np.eye(2), argparse.Namespace(output=tmp_path)]
    torch.save({"state_dict": state, "metadata": metadata}, tmp_path / "a.pth")
    torch.testing.assert_close(read_weights(tmp_path / "a.pth").tensors, dict(state))
    torch.save({"state_dict": state, "metadata": np.array([Trap()])}, tmp_path / "a.pth")
    with pytest.raises(axtwin.AxtwinError, match="could run code"):
        read_weights(tmp_path / "a.pth")
    torch.save(
        {"state_dict": state, "metadata": Trap()}, tmp_path / "a.pth", _use_new_zipfile_serialization=False
    )
    with pytest.raises(axtwin.AxtwinError, match="legacy"):
        read_weights(tmp_path / "a.pth")
