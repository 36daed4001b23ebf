"""Images in a folder for each class, as people really keep them."""

import os
import shutil

import numpy as np
import pytest
from image_files import ANIMALS, write_cifar, write_image_folder
from PIL import Image

from symdyn.papers.images import folders
from symdyn.papers.images.readers import read_cifar10
from symdyn.papers.images.sources import DataError


@pytest.mark.parametrize(
    ("place", "parts", "names"),
    [
        (".", ("train", "test"), ANIMALS),
        ("CIFAR-10-images", ("Train", "Test"), [*ANIMALS[:5], *map(str.title, ANIMALS[5:])]),
        ("cifar10", ("train", "val"), [str(number) for number in range(10)]),
        ("cifar-10", ("training", "validation"), [str(number) for number in range(1, 11)]),
    ],
)
def test_each_image_keeps_its_pixels_and_its_class(tmp_path, place, parts, names):
    pixels = write_image_folder(tmp_path / place, parts=parts, names=names)
    found = read_cifar10(tmp_path)
    for images, written in zip((found.train, found.test), pixels, strict=True):
        np.testing.assert_array_equal(np.moveaxis(images.pixels, 1, 3), np.concatenate(written))
        np.testing.assert_array_equal(images.classes, np.repeat(range(10), 2))
    assert found.class_names == tuple(names)
    assert str(found) == "CIFAR-10 from PNG files, 20 training and 20 test images"


def test_the_size_is_width_by_height(tmp_path):
    write_image_folder(tmp_path, names=["a", "b"], size=(5, 3))
    assert folders.read_image_folder(tmp_path, "any", (5, 3), 2).test.pixels.shape == (4, 3, 3, 5)


def test_the_format_is_told_by_content(tmp_path):
    write_image_folder(tmp_path)
    Image.new("RGB", (32, 32)).save(tmp_path / "test/cat/0.png", "JPEG")
    assert "from JPEG and PNG files" in str(read_cifar10(tmp_path))


def test_stray_files_are_passed_over(tmp_path):
    write_image_folder(tmp_path, suffix=".JPG", parts=("train", "val"))
    for folder in (tmp_path, tmp_path / "train", tmp_path / "val/cat"):
        for name in (".DS_Store", "Thumbs.db", "._0.JPG", "README", "labels.csv"):
            (folder / name).write_bytes(b"\0")
        for name in (".ipynb_checkpoints", "__MACOSX"):
            (folder / name).mkdir()
    (tmp_path / "test").mkdir()  # without labels, as in a contest
    shutil.copy(tmp_path / "val/cat/0.JPG", tmp_path / "test")
    assert str(read_cifar10(tmp_path)) == "CIFAR-10 from JPEG files, 20 training and 20 test images"


@pytest.mark.parametrize(
    ("mode", "colour", "expected"),
    [
        ("L", 70, [70, 70, 70]),
        ("LA", (70, 9), [70, 70, 70]),
        ("1", 1, [255, 255, 255]),
        ("RGBA", (1, 2, 3, 9), [1, 2, 3]),
        ("P", (1, 2, 3), [1, 2, 3]),
    ],
)
def test_other_modes_become_red_green_and_blue(tmp_path, mode, colour, expected):
    write_image_folder(tmp_path)
    Image.new(mode, (32, 32), colour).save(tmp_path / "train/ant/0.png")
    assert read_cifar10(tmp_path).train.pixels[0, :, 5, 7].tolist() == expected


def test_the_exact_binary_version_comes_first(tmp_path):
    write_image_folder(tmp_path, suffix=".jpg")
    write_cifar(tmp_path)
    assert read_cifar10(tmp_path).formats == ()


@pytest.mark.parametrize("suffix", [".jpg", ".png"])
@pytest.mark.parametrize("keep", [0, 30, 800])
def test_a_truncated_image_is_named(tmp_path, suffix, keep):
    write_image_folder(tmp_path, suffix=suffix)
    os.truncate(tmp_path / f"test/cat/1{suffix}", keep)
    with pytest.raises(DataError, match=f"test/cat/1{suffix}: it is not a whole"):
        read_cifar10(tmp_path)


def save(mode, size):
    return lambda path: Image.new(mode, size).save(path)


def remove_images(folder):
    for path in list(folder.iterdir()):
        path.unlink()


@pytest.mark.parametrize(
    ("place", "change", "message"),
    [
        ("train/cat/x.png", save("RGB", (64, 32)), "x.png has 64 × 32 pixels, not 32 × 32"),
        ("train/cat/x.png", save("I;16", (32, 32)), "x.png has 16 bits"),
        ("train/cat/x.bmp", save("RGB", (32, 32)), "x.bmp: only JPEG and PNG"),
        ("train/x.png", save("RGB", (32, 32)), "train/x.png has no class"),
        ("train/cat/x.png", lambda path: path.symlink_to("gone"), "x.png: it is a broken link"),
        ("train/cat/more", os.mkdir, "cat/more is a folder"),
        ("test/cat", remove_images, "test/cat holds no JPEG or PNG"),
        ("test/cat", shutil.rmtree, "test has no class 'cat', but there is .*train/cat"),
        ("test/yak", os.mkdir, "train has no class 'yak', but there is .*test/yak"),
        ("test", shutil.rmtree, "train there is no test or val"),
        ("train", shutil.rmtree, "test there is no train"),
    ],
)
def test_a_fault_is_refused_with_its_place(tmp_path, place, change, message):
    write_image_folder(tmp_path)
    change(tmp_path / place)
    with pytest.raises(DataError, match=message):
        read_cifar10(tmp_path)


def test_a_wrong_number_of_classes_is_refused(tmp_path):
    write_image_folder(tmp_path, names=ANIMALS[:3])
    with pytest.raises(DataError, match="train has 3 class folders; CIFAR-10 has 10"):
        read_cifar10(tmp_path)


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        ("MAX_FILES", 39, "39 images"),
        ("MAX_BYTES", 30 * 3072, "30 images"),
        ("MAX_FILES", 9, "9 f"),
    ],
)
def test_limits_are_met_before_any_image_is_decoded(tmp_path, monkeypatch, limit, value, message):
    write_image_folder(tmp_path)
    os.truncate(tmp_path / "train/ant/0.png", 0)
    monkeypatch.setattr(folders, limit, value)
    with pytest.raises(DataError, match=f"more than the limit of {message}"):
        read_cifar10(tmp_path)
