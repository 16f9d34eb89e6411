"""Photographs and descriptions as people have them. No encoder is needed."""

import numpy as np
import pytest
from PIL import Image

from common.data.class_names import readable
from common.data.descriptions import read_descriptions
from common.data.photographs import class_folders
from common.embedding import pictures
from common.embedding.pictures import Unreadable, open_picture
from common.errors import UserError

pytestmark = pytest.mark.quick
GREY = np.repeat([[40, 200]], 16, axis=0).repeat(16, axis=1).astype(np.uint8)
UPRIGHT = Image.fromarray(GREY).convert("RGB")


def turned(path):
    (exif := Image.Exif())[0x0112] = 6
    UPRIGHT.rotate(90, expand=True).save(path, exif=exif)


SAVERS = {
    **{f"a.{ending}": UPRIGHT.save for ending in ("JPG", "png", "WebP", "tiff", "bmp", "gif")},
    "turned.jpeg": turned,
    "grey.png": UPRIGHT.convert("L").save,
    "16-bit.png": Image.fromarray(GREY.astype(np.uint16) * 257).save,
    "cmyk.jpg": UPRIGHT.convert("CMYK").save,
    "palette.png": UPRIGHT.quantize(2).save,
    # Black, and as transparent as it takes to look the same on white.
    "clear.png": Image.fromarray(np.dstack([0 * GREY] * 3 + [255 - GREY])).save,
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_kind_opens_as_a_viewer_shows_it(tmp_path, name):
    SAVERS[name](tmp_path / name)
    found = np.asarray(open_picture(tmp_path / name), float)
    assert np.abs(found - np.asarray(UPRIGHT)).mean() < 2


def test_a_huge_a_cut_and_a_heic_file_each_have_their_reason(tmp_path, monkeypatch):
    UPRIGHT.save(path := tmp_path / "a.bmp")
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(Unreadable, match="cut short"):
        open_picture(path)
    # The same file, so its size is refused before its damage is met.
    monkeypatch.setattr(pictures, "MAX_PIXELS", 511)
    with pytest.raises(Unreadable, match="over the limit"):
        open_picture(path)
    (tmp_path / "a.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(Unreadable, match="HEIC"):
        open_picture(tmp_path / "a.HEIC")


def test_clutter_is_passed_over_and_nested_folders_belong_to_the_top_one(tmp_path):
    wanted = ["Héron/a.heic", "Héron/june/b.JPG", "鷲/c.png"]
    for name in (*wanted, "鷲/.DS_Store", "鷲/._c.png", "鷲/Thumbs.db", "鷲/notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert class_folders(tmp_path) == ([tmp_path / n for n in wanted], ["Héron", "Héron", "鷲"])
    assert readable("001.Black_footed_Albatross") == "black footed albatross"


@pytest.mark.parametrize(
    "text",
    [
        'class,description\ncrow,"Black, loud"\ngull,White\nCrow,Clever\n',
        "crow,Black, loud\r\ngull,White\r\n\r\ncrow,Clever",
        "\ufeffMy birds;\n\nname;text\ncrow;Black, loud\ngull;White\ncrow;Clever\n;\n",
        'description\tclass\n"Black,\nloud"\tcrow\nWhite\tgull\nClever\tcrow\n',
        ',class,description\n0,crow,"Black, loud"\n1,gull,White\n2,crow,Clever\n',
    ],
)
def test_descriptions_in_any_form(tmp_path, text):
    (path := tmp_path / "descriptions.csv").write_bytes(text.encode())
    assert read_descriptions(path) == {"crow": ["Black, loud", "Clever"], "gull": ["White"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [("crow,Black\ngull,\n", "line 2 has no description"), ('crow,"Black\ngull,White', "a quote")],
)
def test_a_bad_description_is_named(tmp_path, text, message):
    (path := tmp_path / "descriptions.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_descriptions(path)
