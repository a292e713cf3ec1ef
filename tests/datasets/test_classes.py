"""Class directories, and mapping their names to network outputs."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import axtwin
from axtwin import AxtwinError, load_data
from axtwin.cli import main
from axtwin.datasets.classes import read_classes

SAMPLE = load_data("sample")
PIXELS = SAMPLE.images[:60].reshape(-1, 28, 28)
LABELS = SAMPLE.labels[:60]
NAMES = "top trouser pullover dress coat sandal shirt sneaker bag boot".split()


@pytest.fixture(autouse=True)
def change_to_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_directories(images, names):
    for index, (image, name) in enumerate(zip(images, names, strict=True)):
        Path("photos", str(name)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"photos/{name}/{index}.png")
    return "photos"


@pytest.mark.parametrize(
    "text",
    [
        "cat\nsea lion\ndog\n",
        "\ufeffClass\r\ncat\r\n\r\nsea lion\r\ndog\r\n",
        "0 cat\n1 sea lion\n2 dog",
        'Classes of my model\n\nname;index\ndog;2\n"sea lion";1\ncat;0\n;\n',
        "index\tname\n0\tcat\n1\tsea lion\n2\tdog\n",
        "ClassId,count,Name\n2,7,dog\n0,8,cat\n1,9,sea lion\n",
        '["cat", "sea lion", "dog"]',
        '{"dog": 2, "cat": 0, "sea lion": 1}',
        '{"0": "cat", "1": "sea lion", "2": ["dog"]}',
    ],
)
def test_common_class_list_formats_load(text):
    path = Path("classes.json" if text[0] in "[{" else "classes.txt")
    path.write_text(text, "utf-8")
    assert read_classes(path, 3) == {"cat": 0, "sea lion": 1, "dog": 2}


def test_class_names_that_end_in_numbers_are_not_indices():
    Path("classes.txt").write_text("limit 2\nlimit 1\nlimit 0\n")
    assert read_classes("classes.txt", 3) == {"limit 2": 0, "limit 1": 1, "limit 0": 2}
    with pytest.raises(AxtwinError, match="3 names, but the network has 4"):
        read_classes("classes.txt", 4)
    Path("classes.txt").write_text("1,0\n2,1\n0,2\n")
    with pytest.raises(AxtwinError, match="both columns hold numbers"):
        read_classes("classes.txt", 3)


@pytest.mark.parametrize("command", ["run", pytest.param("inject --sample 1 -o out", marks=pytest.mark.slow)])
def test_named_directories_must_match_the_outputs_or_be_mapped(command, capsys):
    is_included = LABELS != 4
    directory = write_directories(
        PIXELS[is_included], [NAMES[label].title() for label in LABELS[is_included]]
    )
    name, *options = command.split()
    arguments = [name, "lenet5", "--data", directory, "--json", *options]
    assert main(arguments) == 1
    assert "has 9 class directories" in capsys.readouterr().err
    Path("classes.txt").write_text("\n".join(NAMES))
    assert main([*arguments, "--classes", "classes.txt"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary.get("golden_accuracy", summary["accuracy"]) > 0.8
    with pytest.raises(AxtwinError, match="no unique entry for Bag"):
        axtwin.run("lenet5", directory, classes=[*NAMES[:8], "sack", "boot"])


def test_empty_directory_is_a_class_only_if_the_network_needs_it(lenet5):
    is_included = LABELS != 4
    directory = write_directories(PIXELS[is_included], ["abcdefghij"[label] for label in LABELS[is_included]])
    Path(directory, "e").mkdir()
    assert (
        axtwin.run(lenet5, directory).accuracy
        == axtwin.run(lenet5, (PIXELS[is_included], LABELS[is_included])).accuracy
    )


@pytest.mark.slow
@pytest.mark.parametrize("is_int8", [False, True])
def test_numbered_directories_trained_in_lexicographic_order_are_rejected(is_int8):
    """The model was trained on torchvision's ImageFolder, which sorts 10 before 2."""
    model = nn.Sequential(nn.Flatten(), nn.Linear(12, 12, bias=False)).requires_grad_(False)
    model[1].weight.copy_(torch.eye(12))
    images = np.tile(255 * np.eye(12, dtype=np.uint8).reshape(12, 3, 4), (2, 1, 1))
    names = sorted(map(str, range(12)))
    directory = write_directories(images, names * 2)
    options = {"sample": 1} | ({"calibrate": images} if is_int8 else {})
    with pytest.raises(AxtwinError, match=r"text order \(0, 1, 10, 11, …\), with 100% correct"):
        axtwin.inject(model, directory, **options)
    assert axtwin.inject(model, directory, classes=names, **options).golden_accuracy == 1
    model[1].weight.copy_(torch.eye(12)[[names.index(str(number)) for number in range(12)]])
    assert axtwin.inject(model, directory, **options).golden_accuracy == 1


def test_no_image_is_skipped(lenet5):
    Path("elsewhere").mkdir()
    Path("photos/0").mkdir(parents=True)
    Path("photos/0/linked").symlink_to(Path("elsewhere").absolute())
    Path("elsewhere/loop").symlink_to(Path("photos/0").absolute())
    Path("photos/0/notes.txt").write_text("not an image")
    image = Image.fromarray(PIXELS[0])
    for name in ("a.jfif", "b.tga", "c.pcx", "d.JP2", "linked/e.png"):
        image.save(f"photos/0/{name}")
    image.save("photos/0/no_suffix", "PNG")
    assert axtwin.run(lenet5, "photos").images == 6
    image.save("photos/0/pages.tif", save_all=True, append_images=[image])
    with pytest.raises(AxtwinError, match="several pages"):
        axtwin.run(lenet5, "photos")
    Path("photos/0/pages.tif").rename("photos/0/phone.heic").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(AxtwinError, match=r"phone\.heic"):
        axtwin.run(lenet5, "photos")
