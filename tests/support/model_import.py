"""Loading of a model for fault injection, without input scaling."""

from axtwin.datasets import ArrayDataset
from axtwin.faults.engine.model_under_test import ModelUnderTest
from axtwin.frontend import load_as_stored


def create_model_under_test(source, inputs, **load_options):
    data = ArrayDataset(inputs)
    return ModelUnderTest.from_dataset(load_as_stored(source, data, divide=1, **load_options), data, "cpu")
