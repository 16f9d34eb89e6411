"""Class folders, their sidecars, and what sorting again does to them."""

import contextlib
import itertools
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

from common.apps.changes import Changes
from common.apps.sorted_folders import require_apart, sort_into, write_sidecars
from common.errors import UserError
from common.inputs.photographs import photographs_in

pytestmark = pytest.mark.quick


def pile_of(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    return [folder / name for name in names]


def contents(folder):
    files = {p.relative_to(folder).as_posix(): p for p in folder.rglob("*") if p.is_file()}
    return {name: path.read_text() for name, path in files.items() if name[0] != "."}


def sort(out, classified, pile="pile", **options):
    with Changes(out) as changes:
        return " ".join(sort_into(changes, out, classified, [out.parent / pile], **options))


def keywords(path):
    return [each.text for each in ElementTree.parse(path).iterfind(".//{*}subject//{*}li")]


@pytest.mark.parametrize("link", [False, True])
def test_any_name_gives_a_folder_inside(tmp_path, link):
    files = pile_of(tmp_path / "pile", "a*.jpg", "a?.jpg", "b.jpg", "c.jpg", "d.jpg", "e.jpg")
    (out := tmp_path / "out").mkdir()
    (out / "CON_").symlink_to(tmp_path / "pile")
    sort(out, [*zip(files, ["../x", "../x", "/x", "..", "", "CON?"], strict=True)], link=link)
    (out / "CON_").unlink()
    assert contents(out) == {
        "_x/a_.jpg": "a*.jpg",
        "_x/a_ (2).jpg": "a?.jpg",
        "_x (2)/b.jpg": "b.jpg",
        "_/c.jpg": "c.jpg",
        "none of these/d.jpg": "d.jpg",
        "CON_ (2)/e.jpg": "e.jpg",
    }
    assert (out / "_/c.jpg").is_symlink() == link
    assert photographs_in(tmp_path) == files
    with pytest.raises(UserError, match="holds some of the photographs themselves"):
        require_apart(tmp_path, files)


def test_subfolders_dates_and_sidecars_come_along(tmp_path):
    one, two, *_ = pile_of(
        tmp_path / "pile", "north/IMG.JPG", "south/may/IMG.JPG", "north/IMG.xmp",
        "south/may/IMG.JPG.json", "north/notes.txt",
    )  # fmt: skip
    os.utime(one, (10**9, 10**9))
    before = contents(tmp_path / "pile")
    for _ in range(2):
        said = sort(out := tmp_path / "out", [(one, "R&D <1>"), (two, "R&D <1>")], xmp=True)
        found = contents(place := out / "R&D _1_")
        assert found.pop("south/may/IMG.JPG.xmp")
        assert found == {name: text for name, text in before.items() if "notes" not in name}
    assert keywords(place / "south/may/IMG.JPG.xmp") == ["R&D <1>"]
    assert (place / "north/IMG.JPG").stat().st_mtime == 10**9
    assert said.startswith("Photographs that had an XMP sidecar keep it unchanged (1)")
    assert contents(tmp_path / "pile") == before

    for name in ("fox", "hare"):
        write_sidecars([(one, name), (two, name)])
    assert keywords(f"{two}.xmp") == ["fox"]
    os.unlink(f"{two}.xmp")
    assert contents(tmp_path / "pile") == before


def test_sorting_again_replaces_only_its_own_spare_copies(tmp_path):
    files = pile_of(tmp_path / "pile", "turned.jpg", "edited.jpg", "lost.jpg", "moved by hand.jpg")
    turned, edited, lost, moved = files
    sort(out := tmp_path / "out", [(each, "cat") for each in files])
    (out / "cat/edited.jpg").write_text("cropped by hand")
    lost.unlink()
    pile_of(out, "dog/turned.jpg")
    (out / "cat" / moved.name).rename(out / "dog" / moved.name)
    said = sort(out, [(turned, "dog"), (edited, "cat"), (moved, "cat")])
    assert contents(out) == {
        "cat/edited.jpg": "cropped by hand",
        "cat/edited (2).jpg": "edited.jpg",
        "cat/lost.jpg": "lost.jpg",
        "cat/moved by hand.jpg": "moved by hand.jpg",
        "dog/turned.jpg": "dog/turned.jpg",
        "dog/turned (2).jpg": "turned.jpg",
        "set aside/dog/moved by hand.jpg": "moved by hand.jpg",
    }
    assert all(each in said for each in ("set aside (1)", "stay (2)", "left alone (1)"))


@pytest.mark.parametrize("link", [False, True])
def test_a_pile_that_was_moved_is_not_copied_twice(tmp_path, link):
    files = pile_of(tmp_path / "pile", "a.jpg", "b.jpg")
    sort(out := tmp_path / "out", [(each, "cat") for each in files], link=link)
    shutil.copytree(tmp_path / "pile", new := tmp_path / "2027", copy_function=shutil.copy)
    shutil.rmtree(tmp_path / "pile")
    assert not sort(out, [(new / "a.jpg", "cat"), (new / "b.jpg", "dog")], "2027", link=link)
    assert contents(out) == {"cat/a.jpg": "a.jpg", "dog/b.jpg": "b.jpg"}


def test_a_kill_at_any_step_leaves_the_old_sorting_or_the_new(tmp_path, monkeypatch):
    a, b, c = pile_of(tmp_path / "pile", "a.jpg", "b.jpg", "c.jpg")
    old = {"cat/a.jpg": "a.jpg", "cat/b.jpg": "b.jpg", "ox/c.jpg": "c.jpg"}
    new = {"cat/a.jpg": "a.jpg", "dog/b.jpg": "b.jpg", "dog/c.jpg": "c.jpg"}
    outcomes = []
    for last in range(12):
        sort(out := tmp_path / str(last), [(a, "cat"), (b, "cat"), (c, "ox")])
        steps = itertools.count()

        def mortal(step, last=last, steps=steps):
            def killed(*arguments):
                if next(steps) >= last:
                    raise KeyboardInterrupt
                return step(*arguments)

            return killed

        with monkeypatch.context() as patch:
            patch.setattr(shutil, "copyfile", mortal(shutil.copyfile))
            patch.setattr(Path, "rename", mortal(Path.rename))
            with contextlib.suppress(KeyboardInterrupt):
                sort(out, [(a, "cat"), (b, "dog"), (c, "dog")])
        Changes(out)
        outcomes.append(contents(out))
    assert outcomes == [old] * 3 + [new] * 9
    assert not (out / "ox").exists()
