"""From photographs and words to predictions, through tiny encoders and the real ones."""

import json
import re
import shutil
from unittest import mock

import numpy as np
import pytest
import scipy.io
from PIL import Image
from sklearn.pipeline import make_pipeline

from common import Classifier, ImageEncoder, TextEncoder, zsl
from common.embedding import embedder, hub
from common.errors import UserError
from common.inputs.labelled import list_examples
from common.settings import IMAGE_ENCODER
from tests import samples, tiny_encoders
from tests.helpers import GaussianClassifier, read_csv, run_here
from tests.tiny_encoders import COLOURS, photograph

pytest.importorskip("keras_hub")


@pytest.fixture(scope="module")
def encoders(tmp_path_factory):
    return tiny_encoders.write_presets(tmp_path_factory.mktemp("encoders"))


@pytest.fixture
def flags(encoders):
    return f"--image_encoder={encoders[0]}", f"--text_encoder={encoders[1]}"


@pytest.fixture
def photos(tmp_path):
    return tiny_encoders.write_photographs(tmp_path / "photos")


def test_names_alone_then_new_classes_a_page_and_a_few_examples(photos, flags, tmp_path, capsys):
    shutil.copy(photos / "images/red/0.png", photos / "images/dark_blue/copy.png")
    photograph((0, 0.8, 0.2)).save(photos / "images/dark_blue/misfiled.png")
    folder, output = tmp_path / "run", tmp_path / "found.csv"
    run_here("gaussian", folder, f"--dataset={photos}", *flags)
    assert "copies of training ones, such as dark_blue/copy.png" in capsys.readouterr().err
    scored = [row["file"] for row in read_csv(folder / "predictions.csv")]
    assert ("dark_blue/0.png" in scored, "dark_blue/copy.png" in scored) == (True, False)
    about = json.loads((folder / "classes.json").read_text())["about"]
    assert about["image_encoder"]["name"] == flags[0].partition("=")[2]
    assert (folder / "examples.png").stat().st_size > 5000

    (tmp_path / "new.csv").write_text("class,description\n<b>teal</b>,dark green blue\n")
    predict = ["predict", f"--images={photos}/images", f"--output={output}", "--overwrite"]
    extras = [f"--descriptions={tmp_path}/new.csv", "--classes=dark red blue", "--top_k=12"]
    zsl.dispatch([*predict, f"--run_dir={folder}", *extras])
    rows = read_csv(output)
    assert list(rows[0]) == ["file", "class", "score", "probability", "known"]
    assert {row["class"] for row in rows} == {*COLOURS, "<b>teal</b>", "dark red blue"}
    assert "new photographs" not in capsys.readouterr().err

    (examples := tmp_path / "examples" / "<b>orange").mkdir(parents=True)
    photograph((1, 0.5, 0)).save(examples / "a.png")
    photograph((1, 0.5, 0), 1).save(query := tmp_path / "query.png")
    adapted = tmp_path / "adapted"
    zsl.dispatch(
        ["adapt", f"--run_dir={folder}", f"--output_dir={adapted}", f"--examples={examples.parent}"]
    )
    page = tmp_path / "page.html"
    zsl.dispatch([*predict, f"--run_dir={adapted}", f"--images={query}", f"--report={page}"])
    assert read_csv(output)[-1]["class"] == "<b>orange"
    assert "&lt;b&gt;orange (1)" in page.read_text()
    assert page.read_text().count("data:image/jpeg") == 63

    zsl.dispatch(["report", f"--run_dir={folder}"])
    assert "data:image/jpeg" in (folder / "report.html").read_text()


def test_embed_names_every_unreadable_file_and_embeds_only_what_is_new(
    photos, flags, tmp_path, capsys
):
    for name in ("red/cut.jpg", "blue/phone.heic"):
        (photos / "images" / name).write_text(name)
    out = tmp_path / "out"
    embed = ["embed", f"--images={photos}/images", f"--output_dir={out}", flags[0]]
    with pytest.raises(UserError, match=r"2 of the files .*phone\.heic.*cut\.jpg"):
        zsl.dispatch(embed)
    assert not out.exists()
    zsl.dispatch([*embed, "--skip_unreadable"])
    first = np.load(out / "features.npy")
    assert first.shape == (60, 16)
    assert (out / "files.txt").read_text().split()[6] == "dark_blue/0.png"
    assert (out / "labels.txt").read_text().split()[5:7] == ["blue", "dark_blue"]

    photograph((1, 0, 0), 999).save(photos / "images/red_green_blue/z.png")
    (photos / "images/blue/0.png").rename(photos / "images/blue/0 renamed.png")
    with mock.patch.object(embedder, "open_picture", wraps=embedder.open_picture) as opened:
        zsl.dispatch([*embed, "--skip_unreadable", "--overwrite"])
    assert sorted(e.args[0].name for e in opened.mock_calls) == ["cut.jpg", "phone.heic", "z.png"]
    np.testing.assert_array_equal(np.load(out / "features.npy")[:60], first)


def test_features_that_their_photographs_have_left_behind_are_refused(photos, flags):
    embed = ["embed", f"--images={photos}/images", f"--output_dir={photos}", flags[0]]
    zsl.dispatch(embed)
    assert len(list_examples(photos).features.values) == 60
    photograph((1, 1, 1)).save(photos / "images/red/0.png")
    with pytest.raises(UserError, match="have changed since features"):
        list_examples(photos)
    corrected = (photos / "labels.txt").read_text().replace("blue", "navy")
    (photos / "labels.txt").write_text(corrected)
    zsl.dispatch([*embed, "--overwrite"])
    assert list_examples(photos).names[0] == "navy"
    assert (photos / "labels.txt").read_text() == corrected


def test_a_subject_at_the_edge_is_seen_and_an_earlier_run_keeps_its_crop(
    photos, flags, encoders, tmp_path, capsys
):
    paths = [tmp_path / f"{name}.png" for name in ("red", "blue")]
    for path in paths:
        wide = Image.new("RGB", (60, 20), "grey")
        wide.paste(photograph(COLOURS[path.stem]).resize((10, 20)))
        wide.save(path)
    assert not np.allclose(*ImageEncoder(encoders[0]).transform(paths), atol=1e-2)
    np.testing.assert_array_equal(*ImageEncoder(encoders[0], recipe=1).transform(paths))
    thirds = [tmp_path / f"{n}.png" for n in range(3)]
    for n, path in enumerate(thirds):
        photograph(np.eye(3)[n]).resize((16, 16)).save(path)
    Image.fromarray(np.vstack([*map(Image.open, thirds)])).save(tall := tmp_path / "tall.png")
    *parts, whole = ImageEncoder(encoders[0], recipe=2).transform([*thirds, tall])
    np.testing.assert_allclose(whole, np.mean(parts, axis=0), atol=1e-5)
    # One tile of a subject, and two of the same background, which share a weight.
    Image.fromarray(np.vstack([Image.open(thirds[n]) for n in (0, 1, 1)])).save(tall)
    subject, ground = parts[:2]
    alike = max(subject @ ground / np.linalg.norm(subject) / np.linalg.norm(ground), 0)
    expected = subject / (1 + 2 * alike) + 2 * ground / (2 + alike)
    np.testing.assert_allclose(ImageEncoder(encoders[0]).transform([tall])[0], expected, atol=1e-4)

    # As format 2 wrote it: no word of a recipe in any file.
    given = f"--dataset={photos}", *flags
    first = run_here("gaussian", old := tmp_path / "old", *given, "--encoder_recipe=1")
    for path in (old / "flags.cfg", old / "run.json"):
        path.write_text(re.sub(r'.*encoder_recipe(=1|": 1,|",)\n', "", path.read_text()))
    assert "recipe" not in (old / "classes.json").read_text() + (old / "flags.cfg").read_text()
    np.testing.assert_array_equal(*Classifier.load(old).decision_function(paths))
    zsl.dispatch(["train", "--method=gaussian", *given, f"--output_dir={old}"])
    assert "This run is finished" in capsys.readouterr().err
    again = run_here("gaussian", tmp_path / "again", f"--flagfile={old}/flags.cfg", "--noexport")
    assert again["data"]["fingerprint"] == first["data"]["fingerprint"]


def test_added_classes_are_printed_and_those_that_tie_are_refused(photos, flags, tmp_path, capsys):
    run_here("gaussian", tmp_path / "run", f"--dataset={photos}", *flags)
    predict = ["predict", f"--run_dir={tmp_path}/run", f"--images={photos}/images/red"]
    predict += [f"--output={tmp_path}/o.csv"]
    with pytest.raises(UserError, match=r"'乌鸦' and '鹦鹉' and '麻雀' apart: .*multilingual"):
        zsl.dispatch([*predict, "--classes=鹦鹉,麻雀,乌鸦,DarkRedBlue"])
    zsl.dispatch([*predict, "--classes=DarkRedBlue,red"])
    assert "Added classes (1): DarkRedBlue" in capsys.readouterr().err


def test_a_benchmarks_features_are_replaced_by_its_photographs(xlsa, flags, tmp_path):
    files = [f"{label}/{row}.png" for row, label in enumerate(samples.LABELS)]
    for row, (file, label) in enumerate(zip(files, samples.LABELS, strict=True)):
        (tmp_path / "jpegs" / str(label)).mkdir(parents=True, exist_ok=True)
        photograph(samples.SEMANTICS[label, :3], row).save(tmp_path / "jpegs" / file)
    listed = np.array([f"/their/disk/{file}" for file in files], object)[:, None]
    scipy.io.savemat(xlsa / "res101.mat", {"labels": samples.LABELS + 1, "image_files": listed})
    given = (f"--dataset={xlsa}", f"--images={tmp_path}/jpegs", flags[0], "--noexport")
    results = run_here("gaussian", tmp_path / "run", *given)
    assert results["data"]["features"] == 16
    assert results["zsl"]["top1"] > 60
    boxes = np.concatenate([listed[:-1], listed[:1]])
    scipy.io.savemat(xlsa / "boxes.mat", {"labels": samples.LABELS + 1, "image_files": boxes})
    with pytest.raises(UserError, match="for 2 rows, which must be parts of one photograph"):
        run_here("gaussian", tmp_path / "other", *given, "--image_embedding=boxes")
    (tmp_path / "jpegs" / files[3]).unlink()
    with pytest.raises(UserError, match=r"lacks 1 of .* 3/3\.png|lacks 1 of .*/3/3\.png"):
        run_here("gaussian", tmp_path / "other", *given)


def test_validation_weighs_attributes_against_descriptions(own, flags, tmp_path):
    words = np.random.default_rng(0).choice(["red", "green", "blue", "dark"], (12, 4))
    rows = [[name, " ".join(row)] for name, row in zip(samples.NAMES, words, strict=True)]
    samples.write_table(own / "descriptions.csv", rows)
    results = run_here("gaussian", tmp_path / "run", f"--dataset={own}", flags[1], "--noexport")
    assert results["data"]["attributes"] == 4 + 32
    assert results["choices"]["text_weight"] < 0.5
    assert results["zsl"]["top1"] > 80


def test_python_takes_paths_and_words_and_a_long_text_counts_whole(photos, encoders):
    paths = sorted(photos.glob("images/*/*.png"))[6:]
    names = [path.parent.name for path in paths]
    model = GaussianClassifier(image_encoder=encoders[0], text_encoder=encoders[1], validate=False)
    model.fit(paths, names, {name: name.replace("_", " ") for name in COLOURS})
    assert model.unseen_classes_.tolist() == ["blue"]
    np.testing.assert_array_equal(
        model.predict(paths), model.predict(ImageEncoder(encoders[0]).fit_transform(paths))
    )
    pieces = ["red " * 6, "blue " * 6]
    *parts, whole = TextEncoder(encoders[1]).transform([*pieces, "".join(pieces)])
    np.testing.assert_allclose(whole, sum(parts) / np.linalg.norm(sum(parts)), atol=1e-5)


@pytest.mark.quick
def test_a_missing_extra_and_an_unknown_encoder_say_what_to_do(monkeypatch):
    with pytest.raises(UserError, match="give a folder, a KerasHub preset, or hf://"):
        hub.locate("no/such folder")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(UserError, match=r'pip install "\.\[encoders\]"'):
        hub.locate(IMAGE_ENCODER)


@pytest.mark.usefixtures("real_encoders")
def test_the_real_encoders_tell_colours_by_their_names(tmp_path):
    photos = tiny_encoders.write_photographs(tmp_path / "photos", count=4)
    results = run_here("gaussian", tmp_path / "run", f"--dataset={photos}")
    assert (results["data"]["features"], results["data"]["attributes"]) == (384, 384)
    assert len(results["data"]["encoders"]["images"]["revision"]) == 40
    assert results["zsl"]["top1"] > 70
    kitten, cat, lorry = TextEncoder().transform(["a kitten", "a small cat", "a diesel lorry"])
    assert kitten @ cat > kitten @ lorry + 0.3
    np.testing.assert_allclose(*TextEncoder().transform(["Héron", "heron"]), atol=1e-6)


@pytest.mark.usefixtures("real_encoders")
def test_the_real_text_encoder_reads_what_it_can_and_refuses_the_rest():
    odd = ["sea\N{NO-BREAK SPACE}lake", "\uff53ea\N{ZERO WIDTH SPACE}la\N{SOFT HYPHEN}ke"]
    plain, *others = TextEncoder().transform(["sea lake", *odd])
    np.testing.assert_array_equal(others, [plain, plain])
    with pytest.raises(UserError, match=r"cannot read '鹦鹉': .*multilingual"):
        TextEncoder().transform(["sea lake", "鹦鹉"])


def test_the_encoders_give_data_frames_in_a_pipeline(photos, encoders):
    paths = sorted(photos.glob("images/red/*.png"))
    table = (
        make_pipeline(ImageEncoder(encoders[0])).set_output(transform="pandas").fit_transform(paths)
    )
    assert (table.shape, table.columns[-1]) == ((6, 16), "imageencoder15")
    assert TextEncoder(encoders[1]).set_output(transform="pandas").transform(["red"]).shape == (
        1,
        32,
    )
