"""predict on a camera's frames: tiles, boxes, events, groups, and rows as it goes."""

import json

import numpy as np
import pytest
from PIL import ExifTags, Image

from common import Classifier, zsl
from common.classifier import pooling
from common.errors import UserError
from common.inputs.class_lists import given_groups, given_names
from common.inputs.frames import Detections
from tests import tiny_siglip
from tests.helpers import read_csv
from tests.tiny_encoders import photograph

pytest.importorskip("keras_hub")
COLOURS = {"red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1), "grey": (0.5, 0.5, 0.5)}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return tiny_siglip.write_colourful(tmp_path_factory.mktemp("frames") / "encoder")


@pytest.fixture
def predict(encoder, tmp_path, monkeypatch):
    monkeypatch.delenv("ZSL_ENCODER_PRECISION")
    monkeypatch.chdir(tmp_path)

    def run(*flags, model=("--classes=red,green,blue", f"--names_encoder={encoder}")):
        zsl.dispatch(
            ["predict", "--images=pile", "--output=found.csv", "--overwrite", *model, *flags]
        )
        return read_csv(tmp_path / "found.csv")

    return run


def save(path, picture, time=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    if time:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = f"2026:05:01 {time}"
    picture.save(path, exif=exif, quality=95)


def column(rows, heading):
    return [row[heading] for row in rows]


def test_tiles_and_boxes_find_a_small_subject(predict, tmp_path, capsys):
    frame = Image.new("RGB", (480, 320), (115, 128, 115))
    for name in ("empty", "unlisted"):
        save(tmp_path / f"pile/north/{name}.png", frame)
    frame.paste((220, 20, 20), (300, 200, 360, 260))
    save(tmp_path / "pile/north/fox.png", frame)
    assert column(predict(), "class") == ["green"] * 3
    empty, fox, _ = predict("--tiles")
    assert (empty["class"], fox["class"]) == ("green", "red")
    left, top, width, height = map(float, fox["box"].split())
    assert (480 * (left + width / 2), 320 * (top + height / 2)) == pytest.approx((330, 230), abs=15)

    subject, grass = [0.625, 0.625, 0.125, 0.1875], [0, 0, 0.3, 0.3]
    images = [
        {
            "file": "north\\fox.png",
            "detections": [{"conf": 0.9, "bbox": b} for b in (grass, subject)],
        },
        {"file": "north\\empty.png", "detections": [{"conf": 0.05, "bbox": grass}]},
        {"file": "north\\unlisted.png", "failure": "Failure image access", "detections": None},
    ]
    (tmp_path / "boxes.json").write_text(json.dumps({"images": images}))
    found = predict("--boxes=boxes.json")
    assert column(found, "class") == ["", "red", "green"]
    assert column(found, "box") == ["", "0.625 0.625 0.125 0.1875", "0 0 1 1"]
    assert "is looked at whole, such as pile/north/unlisted.png" in capsys.readouterr().err

    for name, text, message in (
        ("fox.png", "", "could be"),
        ("other.png", "", "names none of the photographs"),
        ("fox.png", {"conf": 1, "bbox": [300, 200, 60, 60]}, "not in MegaDetector's format"),
    ):
        save(tmp_path / "pile/south/fox.png", frame)
        entry = {"file": name, "detections": [text] * bool(text)}
        (tmp_path / "boxes.json").write_text(json.dumps({"images": [entry]}))
        with pytest.raises(UserError, match=message):
            predict("--boxes=boxes.json")


@pytest.mark.quick
@pytest.mark.parametrize("top", ["", "./", "PILE/", "D:\\season\\pile\\", "/mnt/card/pile/"])
def test_a_detectors_paths_are_matched_however_they_begin(tmp_path, top):
    boxes = {"a\u0308": (0.1, 0, 0.5, 0.5), "b": (0.2, 0, 0.5, 0.5)}
    images = [
        {"file": f"{top}{n}/1.jpg", "detections": [{"conf": 1, "bbox": b}]}
        for n, b in boxes.items()
    ]
    (path := tmp_path / "boxes.json").write_text(json.dumps({"images": images}))
    found = [Detections(path).find(tmp_path / "pile" / name / "1.jpg") for name in "äbc"]
    assert found == [[boxes["a\u0308"]], [boxes["b"]], None]


def test_an_event_has_one_answer_from_the_frames_that_show_something(
    predict, encoder, tmp_path, monkeypatch
):
    monkeypatch.setattr("common.commands.predict.AT_ONCE", 1)
    frames = [
        ("north/9.jpg", "grey", "23:00:00", 1, "red"),
        ("north/1.jpg", "red", "23:00:50", 1, "red"),
        ("north/2.jpg", "grey", "23:01:50", 1, "red"),
        ("north/3.jpg", "grey", "23:02:51", 2, ""),
        ("north/4.jpg", "blue", "", 3, "blue"),
        ("north/5.jpg", "green", "", 4, "green"),
        ("south/1.jpg", "blue", "23:02:52", 5, "blue"),
    ]
    for seed, (file, colour, time, *_) in enumerate(frames):
        save(tmp_path / "pile" / file, photograph(COLOURS[colour], seed), time)
    (tmp_path / "pile/north/6.MP4").write_text("a video")
    names = 4 * ["red", "green", "blue"]
    shades = [np.multiply(COLOURS[name], 0.7 + 0.03 * n) for n, name in enumerate(names)]
    model = Classifier.from_names(names[:3], encoder=str(encoder), image_encoder="")
    model.with_examples([*map(photograph, shades)], names).save(tmp_path / "model")
    flags = "--event_gap=60", "--reject=0.01", "--sort_into=sorted", "--top_k=2"
    found = predict(*flags, model=["--run_dir=model"])[::2]
    assert [(e["file"], int(e["event"]), e["event_class"]) for e in found] == [
        (f"pile/{file}", event, name) for file, _, _, event, name in frames
    ]
    assert column(found, "class")[:3] == ["", "red", ""]
    assert float(found[0]["event_probability"]) == pytest.approx(float(found[1]["probability"]))
    assert (found[0]["folder"], found[0]["time"]) == ("pile/north", "2026-05-01 23:00:00")
    assert len([*tmp_path.glob("sorted/red/north/*.jpg")]) == 3


@pytest.mark.quick
def test_an_events_frames_weigh_by_how_well_they_are_known():
    shares = np.array([[0.9, 0.1], [0.1, 0.9], [0, 1], [0.2, 0.8], [0.4, 0.6]])
    has_subject, known = np.array([1, 1, 0, 0, 0], bool), np.array([0.3, 0.1, 0.9, 0, 0])
    pooled = pooling.by_event(shares, np.array([1, 1, 1, 2, 2]), has_subject, known)
    np.testing.assert_allclose(pooled[:, 0], [0.7, 0.7, 0.7, 0.3, 0.3])


def test_groups_sum_the_probabilities_of_their_classes(predict, encoder, tmp_path, capsys):
    save(tmp_path / "pile/a.png", Image.new("RGB", (16, 16), (129, 128, 128)))
    (tmp_path / "pile/clip.avi").write_text("a video")
    (tmp_path / "classes.csv").write_text("species,family\nred,\ngreen,cool\nblue,Cool\n")
    found = predict("--top_k=3", model=["--classes=classes.csv", f"--names_encoder={encoder}"])
    shares = {each["class"]: float(each["probability"]) for each in found}
    assert (found[0]["class"], found[0]["group"]) == ("red", "cool")
    assert float(found[0]["group_probability"]) == pytest.approx(shares["green"] + shares["blue"])
    assert "Videos are passed over (1)" in capsys.readouterr().err


@pytest.mark.quick
@pytest.mark.parametrize(
    ("text", "groups"),
    [
        ("fox,dog\nlynx,cat\n", {"fox": "dog", "lynx": "cat"}),
        ("```csv\nclass,group\nfox,dog\nlynx,\n```\n", {"fox": "dog"}),
        ("1;fox;dog\n2;lynx;cat\n", {"fox": "dog", "lynx": "cat"}),
        ("group,latin,class\ndog,Vulpes,fox\n,Lynx,lynx\n", {"fox": "dog"}),
        ("class,description\nfox,red and quick\nlynx,tufted ears\n", {}),
        ("id,class\n7,fox\n9,lynx\n", {}),
    ],
)
def test_the_column_of_groups(tmp_path, text, groups):
    (path := tmp_path / "classes.csv").write_text(text)
    assert (given_names(str(path)), given_groups(str(path))) == (["fox", "lynx"], groups)


def test_rows_are_written_as_they_come_and_an_earlier_table_outlasts_a_failure(
    predict, tmp_path, monkeypatch
):
    for module in (pooling.__name__, "common.commands.predict"):
        monkeypatch.setattr(f"{module}.AT_ONCE", 2)
    for number in range(8):
        save(tmp_path / f"pile/{number}.png", photograph(COLOURS["red"], number))
    whole, real, written = predict(), pooling.Closest, []

    def watched(*arguments):
        written.append(len(read_csv(tmp_path / "found.unfinished.csv")))
        return real(*arguments)

    monkeypatch.setattr(pooling, "Closest", watched)
    (tmp_path / "pile/9.jpg").write_text("damaged")
    with pytest.raises(UserError, match="1 of the files cannot be read"):
        predict()
    assert (written[0], written[-1]) == (0, 4)
    assert read_csv(tmp_path / "found.csv") == whole
    assert predict("--skip_unreadable") == whole
    assert not (tmp_path / "found.unfinished.csv").exists()
