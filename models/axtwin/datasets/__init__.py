"""Datasets of images and labels, and their readers."""

from axtwin.datasets.dataset import ArrayDataset, Dataset
from axtwin.datasets.readers import DataSource, load_data

__all__ = ["ArrayDataset", "DataSource", "Dataset", "load_data"]
