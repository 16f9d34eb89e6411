"""Pictures from memory, and the ONNX file."""

import io
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from common import Classifier, ImageEncoder, zsl
from common.classifier.classes import from_names
from common.classifier.prediction import features_of
from common.embedding.pictures import open_picture
from common.errors import UserError
from tests import tiny_encoders, tiny_siglip
from tests.embedding import test_pictures
from tests.helpers import ROOT, GaussianClassifier
from tests.samples import FEATURES, IS_UNSEEN, LABELS, SEMANTICS
from tests.tiny_encoders import COLOURS, photograph

pytest.importorskip("keras_hub")
NAMES = ["red", "green", "blue"]
# Only a model that was taught knows the last.
TAUGHT = [*NAMES, "red_blue"]


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    return str(tiny_siglip.write_colourful(folder / "names")), str(
        tiny_encoders.write_presets(folder)[0]
    )


@pytest.fixture
def model(encoders, no_copies):
    examples = [photograph(COLOURS[name], seed) for seed, name in enumerate(3 * TAUGHT)]
    first = Classifier.from_names(NAMES, encoder=encoders[0], image_encoder=encoders[1])
    return first.with_examples(examples, 3 * TAUGHT)


@pytest.fixture
def runtime():
    pytest.importorskip("tf2onnx")
    return pytest.importorskip("onnxruntime")


def test_every_form_of_a_picture_gives_what_its_file_does(model, tmp_path):
    (picture := photograph((1, 0, 1), 99)).save(path := tmp_path / "a.png")
    expected, pixels = model.predict_proba([path]), np.asarray(picture)
    (exif := Image.Exif())[0x0112] = 6
    picture.rotate(90, expand=True).save(turned := io.BytesIO(), "PNG", exif=exif)
    with path.open("rb") as file:
        forms = [path, str(path), picture, path.read_bytes(), file, turned, pixels]
        forms += [Image.open(io.BytesIO(turned.getvalue())), np.asarray(picture.convert("RGBA"))]
        with ThreadPoolExecutor(4) as threads:
            for found in threads.map(model.predict_proba, [*forms, pixels[None]]):
                np.testing.assert_allclose(found, expected, atol=1e-5)
        assert model.predict(forms).tolist() == ["red_blue"] * len(forms)
    grey = picture.convert("L")
    np.testing.assert_allclose(model.predict_proba(np.asarray(grey)), model.predict_proba(grey))
    assert model.with_examples(io.BytesIO(path.read_bytes()), "plum").predict(picture) == ["plum"]
    with pytest.raises(UserError, match=r"picture 1 \(from 0\) \(not a known kind of image\)$"):
        model.predict([picture, b"text"])
    with pytest.raises(UserError, match="must be uint8"):
        model.predict(pixels[None] / 255)


def test_an_estimator_is_fitted_on_pixels(encoders):
    seen = [name for name in COLOURS if name != "blue"] * 3
    pixels = np.array([photograph(COLOURS[name], seed) for seed, name in enumerate(seen)])
    options = {"image_encoder": encoders[1], "names_encoder": encoders[0], "names_weight": 0.5}
    fitted = GaussianClassifier(validate=False, **options).fit(pixels, seen, COLOURS)
    assert fitted.classifier_.model.named
    assert fitted.predict(photograph(COLOURS["red"], 99)) == ["red"]
    assert ImageEncoder(encoders[1]).transform(pixels).shape == (27, 16)


def exported(model, folder, *flags):
    model.save(folder / "model")
    zsl.dispatch(["export", f"--run_dir={folder}/model", f"--output={folder}/model.onnx", *flags])
    return folder / "model.onnx"


def test_the_manuals_example_runs_without_tensorflow_or_this_package(model, runtime, tmp_path):
    session = runtime.InferenceSession(exported(model, tmp_path))
    for size in ((1, 1), (24, 20), (300, 70), (9, 400)):
        pictures = [photograph(colour, 50).resize(size) for colour in COLOURS.values()]
        found = session.run(["probabilities", "known"], {"pixels": np.array(pictures)})
        np.testing.assert_allclose(found[0], model.predict_proba(pictures), atol=0.03)
        np.testing.assert_allclose(found[1], model.known(pictures), atol=0.05)

    page = (ROOT / "docs" / "handing-over.md").read_text("utf-8")
    (example,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    barred = "import sys; sys.modules.update(dict.fromkeys(['tensorflow', 'keras', 'common']))\n"
    for colour, answer in ((COLOURS["red_blue"], "red_blue"), ((0, 0, 0), "none of these")):
        photograph(colour, 3).save(tmp_path / "heron.jpg", "PNG")
        said = subprocess.check_output(
            [sys.executable, "-c", barred + example], cwd=tmp_path, text=True
        )
        assert said.rpartition(" ")[0] == answer

    exec(example.partition("\nmodel = ")[0], manual := {})
    for name, save in (test_pictures.SAVERS | test_pictures.DEEP_OR_CLEAR).items():
        if not name.startswith(("int32", "float", "mistyped")):
            save(path := tmp_path / name)
            np.testing.assert_array_equal(manual["pixels_of"](path), open_picture(path), name)


def test_siglip_from_names_alone_quantized_and_with_the_first_recipes_crop(runtime, tmp_path):
    from common.embedding.embedder import Embedder

    encoder = tiny_siglip.write_random(tmp_path / "encoder")
    stated = json.loads((path := encoder / "preprocessor_config.json").read_text())
    crop = {"size": {"shortest_edge": 21}, "do_center_crop": True, "crop_size": 16, "resample": 3}
    path.write_text(json.dumps(stated | crop))
    model = Classifier(
        from_names(dict.fromkeys(NAMES, ()), Embedder(recipe=1), encoder=str(encoder))
    )
    pixels = np.random.default_rng(0).integers(256, size=(3, 40, 63, 3), dtype=np.uint8)
    for flags, tolerance in (((), 0.01), (("--quantize", "--overwrite"), 0.2)):
        path = exported(model, tmp_path, *flags)
        (found,) = runtime.InferenceSession(path).run(["features"], {"pixels": pixels})
        np.testing.assert_allclose(found, features_of(model.model, pixels), atol=tolerance)
        session = runtime.InferenceSession(path)
        alone = [session.run(["features"], {"pixels": each[None]})[0][0] for each in pixels]
        np.testing.assert_allclose(found, alone, atol=1e-6)
        assert (b"MatMulInteger" in path.read_bytes()) == bool(flags)


@pytest.mark.usefixtures("real_encoders")
def test_the_real_dinov2_gives_the_same_vectors_in_onnx(runtime, monkeypatch):
    from sklearn.datasets import load_sample_image

    from common.embedding import hub, preprocessing
    from common.embedding.towers import tower_of
    from common.settings import IMAGE_ENCODER

    steps = preprocessing.preprocessing_of(located := hub.locate(IMAGE_ENCODER))
    pixels = load_sample_image("flower.jpg")[100:324, 200:424]
    session = runtime.InferenceSession(tower_of(located, steps.size).SerializeToString())
    (found,) = session.run(None, {"input": np.float32([pixels * steps.scale + steps.offset] * 2)})
    expected = ImageEncoder().transform(pixels)[0]
    assert found[1] @ expected / np.linalg.norm(found[1]) / np.linalg.norm(expected) > 0.9995
    monkeypatch.delenv("ZSL_ENCODER_PRECISION")
    rough = ImageEncoder().transform(pixels)[0]
    assert 0.99 < rough @ expected / np.linalg.norm(rough) / np.linalg.norm(expected) < 0.99999


@pytest.mark.parametrize("settings", [{"preset": "tuned"}, {"classifier": "nn", "validate": False}])
def test_a_model_of_features_exports_from_features(runtime, tmp_path, settings):
    fitted = GaussianClassifier(**settings).fit(FEATURES[~IS_UNSEEN], LABELS[~IS_UNSEEN], SEMANTICS)
    session = runtime.InferenceSession(exported(fitted.classifier_, tmp_path))
    classes = np.array(json.loads(session.get_modelmeta().custom_metadata_map["classes"]), int)
    (scores,) = session.run(["scores"], {"features": np.float32(FEATURES)})
    np.testing.assert_array_equal(classes[scores.argmax(axis=1)], fitted.predict(FEATURES))


def test_a_wrong_file_is_not_left(runtime, tmp_path, monkeypatch):
    model = Classifier.from_examples(FEATURES[::9], LABELS[::9])
    monkeypatch.setattr("keras.ops.softmax", lambda scores: 0 * scores)
    (tmp_path / "model.onnx").write_text("earlier")
    with pytest.raises(UserError, match="`probabilities` is off by"):
        exported(model, tmp_path, "--overwrite")
    assert [(each.name, each.read_text()) for each in tmp_path.glob("*.onnx")] == [
        ("model.onnx", "earlier")
    ]
