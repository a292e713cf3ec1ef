"""Regenerate the bundled files: `lenet5` in float and int8, and the `sample` images."""

from __future__ import annotations

import argparse

import numpy as np

import axtwin
from axtwin.common.atomic_write import replace_atomically
from axtwin.datasets.readers import SAMPLE_FILE
from axtwin.zoo.loader import BUNDLED_DIRECTORY

MIN_ACCURACY = 0.89
SAMPLE_IMAGE_COUNT = 1000


def write_bundled_files(data_directory: str) -> None:
    training = axtwin.train("lenet5", data_directory, epochs=20)
    test_data = axtwin.load_data(data_directory)
    network = training.quantised()
    result = axtwin.run(network, test_data)
    print(result)
    if (result.accuracy or 0) < MIN_ACCURACY:
        raise axtwin.AxtwinError(
            f"int8 accuracy {result.accuracy} is below {MIN_ACCURACY:.0%}, so the bundled files are unchanged"
        )

    axtwin.save_network(network, BUNDLED_DIRECTORY / "lenet5.axt")
    training.save(BUNDLED_DIRECTORY / "lenet5.safetensors")
    sample = test_data.first(SAMPLE_IMAGE_COUNT)
    with replace_atomically(SAMPLE_FILE) as temporary_path:
        np.savez_compressed(
            temporary_path,
            x=sample.arranged(sample.image_shape)[..., 0],
            y=np.asarray(sample.labels, np.uint8),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", help="directory that contains the four idx files of Fashion-MNIST")
    try:
        write_bundled_files(parser.parse_args().data_directory)
    except axtwin.AxtwinError as error:
        parser.exit(1, f"{error}\n")
