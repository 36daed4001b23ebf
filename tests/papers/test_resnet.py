"""Figure 9's whole protocol with the real ResNet-18 weights, on drawn images in CelebA's format."""

import io

import numpy as np
import pytest
from image_files import write_celeba
from PIL import Image

from symdyn.papers.catalogue import reproduce
from symdyn.papers.images.celeba import read_celeba
from symdyn.papers.images.features import ResNetFeatures

timm = pytest.importorskip("timm")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMDYN_CACHE", str(tmp_path / "cache"))


def test_features_are_those_of_timms_own_pipeline(tmp_path):
    write_celeba(tmp_path, 3)
    faces, features = read_celeba(tmp_path), ResNetFeatures((224, 224))
    config = features.network.pretrained_cfg
    transform = timm.data.create_transform(
        224,
        interpolation="bicubic",
        mean=config["mean"],
        std=config["std"],
        crop_pct=1.0,
        crop_mode="squash",
    )
    with faces.open_images(faces.names) as read:
        found = features(faces.names, read)
        image = transform(Image.open(io.BytesIO(read(faces.names[1]))))
    assert found.shape == (3, 512)
    np.testing.assert_allclose(found[1], features.network(image[None])[0].detach(), atol=1e-3)


def test_a_linear_head_learns_the_drawn_attributes(tmp_path):
    write_celeba(tmp_path / "celeba", 240)
    data = reproduce("fig9", tmp_path / "out", data=tmp_path).data
    accuracy = data.accuracy.mean("run")
    assert accuracy.isel(steps=0).mean() < 0.65
    assert (accuracy.isel(steps=-1) > 0.85).all()
    assert (tmp_path / "out/bias-9.pdf").stat().st_size > 10_000
