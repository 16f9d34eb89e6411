"""The port of SigLIP, on a tiny model whose outputs under transformers 5.27 are known."""

import json

import numpy as np
import pytest
from PIL import Image

from common import ImageEncoder, TextEncoder
from common.embedding import hub
from common.embedding.embedder import VARIABLE
from common.embedding.hub import logit_line
from common.errors import UserError
from tests import tiny_siglip

pytest.importorskip("keras_hub")

IMAGE = [-0.17525, -0.27703, -0.14769, 0.5232, 0.70289, 0.29657, 0.05825, 0.10766]
TEXT = [0.28766, 0.18888, -0.28096, 0.07586, -0.43865, -0.39601, -0.66206, 0.09653]
LOGIT = 0.30121


@pytest.fixture
def model(tmp_path):
    return tiny_siglip.write_random(tmp_path / "siglip")


@pytest.fixture
def picture(tmp_path):
    pixels = np.random.RandomState(1).randint(0, 256, (20, 30, 3), np.uint8)
    Image.fromarray(pixels).save(path := tmp_path / "a.png")
    return path


def test_both_towers_give_the_publishers_vectors(model, picture):
    image = ImageEncoder(model).transform([picture])[0]
    text = TextEncoder(model).transform(["other", "This is a  RED sky."])[1]
    np.testing.assert_allclose(image, IMAGE, atol=2e-5)
    np.testing.assert_allclose(text, TEXT, atol=2e-5)
    scale, bias = logit_line(hub.locate(str(model)))
    assert scale * image @ text + bias == pytest.approx(LOGIT, abs=1e-4)


def test_8_bits_are_near_are_cached_apart_and_leave_earlier_recipes_alone(
    model, picture, monkeypatch
):
    monkeypatch.delenv(VARIABLE)
    rough = ImageEncoder(model).transform([picture])[0]
    assert rough @ IMAGE > 0.999
    assert np.abs(rough - IMAGE).max() > 1e-4
    np.testing.assert_allclose(
        ImageEncoder(model, recipe=3).transform([picture])[0], IMAGE, atol=2e-5
    )
    monkeypatch.setenv(VARIABLE, "int8")
    np.testing.assert_array_equal(ImageEncoder(model, recipe=3).transform([picture])[0], rough)
    monkeypatch.setenv(VARIABLE, "float32")
    np.testing.assert_allclose(ImageEncoder(model).transform([picture])[0], IMAGE, atol=2e-5)
    monkeypatch.setenv(VARIABLE, "bfloat16")
    with pytest.raises(UserError, match="must be float32 or int8"):
        ImageEncoder(model).transform([picture])


def test_no_vector_depends_on_its_batch_or_on_the_processors_instructions(model, monkeypatch):
    from common.embedding import towers

    monkeypatch.delenv(VARIABLE)
    pixels = np.random.default_rng(0).integers(256, size=(40, 20, 30, 3), dtype=np.uint8)
    pixels[::2] //= 8
    together = ImageEncoder(model).transform(pixels)
    np.testing.assert_array_equal([ImageEncoder(model).transform(e)[0] for e in pixels], together)
    towers.QuickModel.cache_clear()
    monkeypatch.setattr(towers, "_overflows", lambda: True)
    np.testing.assert_allclose(ImageEncoder(model).transform(pixels), together, atol=1e-5)


@pytest.mark.quick
@pytest.mark.parametrize("width", [8, 384, 768, 1152])
def test_the_turn_is_a_rotation_that_keeps_the_mean_and_spreads_each_channel(width):
    from common.embedding.towers import turned

    turn = turned(np.eye(width))
    np.testing.assert_allclose(turn @ turn.T, np.eye(width), atol=1e-9)
    np.testing.assert_allclose(turn.sum(axis=0), 1)
    assert np.abs(turn).max() < 2.5 / width**0.5


@pytest.mark.quick
def test_each_generation_tokenizes_in_its_own_way(model):
    from common.embedding.siglip import Tokenizer

    second = Tokenizer(hub.locate(str(model)), 4)
    red, sky = second("red sky")[:2]
    assert second("red") == [red, 1, 0, 0]
    assert second("red sky red sky red") == [red, sky, red, 1]
    assert second("red sky.")[1] != sky
    stated = {"tokenizer_class": "SiglipTokenizer", "pad_token": "</s>"}
    (model / "tokenizer_config.json").write_text(json.dumps(stated))
    assert Tokenizer(hub.locate(str(model)), 4)("Red, sky.") == [red, sky, 1, 1]


def test_weights_that_are_cut_short_are_named(model, picture):
    (path := model / "model.safetensors").write_bytes(path.read_bytes()[:-100])
    with pytest.raises(UserError, match="are damaged"):
        ImageEncoder(model).transform([picture])


@pytest.mark.quick
def test_a_downloads_size_is_said_before_it_starts(model, monkeypatch, capsys):
    from types import SimpleNamespace

    def download(name, local_files_only=False, dry_run=False, **_):
        if local_files_only:
            raise FileNotFoundError
        if dry_run:
            return [
                SimpleNamespace(
                    filename="model.safetensors", file_size=n * 10**8, will_download=n < 9
                )
                for n in (7, 8, 9)
            ]
        assert "Downloading hf://a/b, once: 1,500 MB" in capsys.readouterr().err
        return str(model)

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert hub.locate("hf://a/b").is_siglip
