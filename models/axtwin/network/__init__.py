"""The int8 network, approximation and fault plans, error statistics and the backend interface."""

from axtwin.network.backend import Backend, Batch, BatchOutputs, LaneOutputs, SoftwareBackend
from axtwin.network.elementwise import Add, Lookup, Multiply
from axtwin.network.faults import Faults
from axtwin.network.layers import AveragePool, Convolution, Dense, Layer, MaxPool, Mean, Pool, Tensor
from axtwin.network.movement import Concatenate, Constant, Movement, Rearrange
from axtwin.network.network import Network
from axtwin.network.plan import Arithmetic, Plan
from axtwin.network.preprocessing import Preprocessing
from axtwin.network.rescale import Rescale
from axtwin.network.statistics import LayerErrors, NetworkErrors
from axtwin.network.window import Window

__all__ = [
    "Add",
    "Arithmetic",
    "AveragePool",
    "Backend",
    "Batch",
    "BatchOutputs",
    "Concatenate",
    "Constant",
    "Convolution",
    "Dense",
    "Faults",
    "LaneOutputs",
    "Layer",
    "LayerErrors",
    "Lookup",
    "MaxPool",
    "Mean",
    "Movement",
    "Multiply",
    "Network",
    "NetworkErrors",
    "Plan",
    "Pool",
    "Preprocessing",
    "Rearrange",
    "Rescale",
    "SoftwareBackend",
    "Tensor",
    "Window",
]
