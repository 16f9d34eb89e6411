"""zsl review, as a real command: through its requests, and in a browser."""

import os
import shutil
from urllib.parse import urlsplit

import pytest

from common import Classifier, zsl
from common.apps.session import Decisions
from common.errors import UserError
from tests.apps.reviewing import COLOURS, reviewing
from tests.helpers import read_csv
from tests.tiny_encoders import photograph

pytest.importorskip("keras_hub")
pytest.importorskip("fastapi")

HOSTILE = "<img src=x onerror=alert(1)>/../=1"


def colour_of(file):
    return file.split(os.sep)[-2]


def test_guards_two_tabs_a_kill_and_a_changed_pile(flags, tmp_path):
    with reviewing(flags) as review:
        assert urlsplit(review.root).hostname == "127.0.0.1"
        for path in ("state", "sorted.csv", "picture/x"):
            review.send(path, status=401, token="wrong")
        review.send("state", status=403, headers={"Host": "evil.example"})
        review.send("check", {}, 403, {"Origin": "http://evil.example"})
        with pytest.raises(UserError, match="in use by another process"):
            zsl.dispatch(list(flags))
        state = review.settled()
        assert state["unreadable"] == [f"{tmp_path}/pile/broken.jpg: not a known kind of image"]
        assert review.send(f"picture/{state['question']['id']}").content.startswith(b"\xff\xd8")
        for path in (
            "picture/..%2F..%2Fetc%2Fpasswd",
            "page/..%2Fserver.py",
            "picture/" + "0" * 64,
        ):
            review.send(path, status=404)

        # The one group that no name fits is asked about first.
        question = state["question"]
        assert colour_of(question["file"]) == "yellow"
        first_tab = {"shown": {question["id"]: None}, "name": "lemon", "isNew": True}
        assert review.send("answer", first_tab)["check"] is None
        second_tab = {"shown": {question["id"]: None}, "name": "red"}
        assert (
            "another tab has answered “lemon”" in review.send("answer", second_tab, 409)["detail"]
        )
        review.send("class", {"do": "add", "name": " RED "}, 400)
        assert "no picture" in review.send("answer", {"shown": {}, "name": "red"}, 400)["detail"]
        assert "reload it" in review.send("answer", {"shown": 1}, 422)["detail"]
        review.send("class", {"do": "merge", "name": "green", "to": "blue"})

    os.rename(question["file"], renamed := tmp_path / "pile" / "renamed.png")
    (tmp_path / "pile/red/0.png").unlink()
    shutil.copy(tmp_path / "pile/red/1.png", tmp_path / "pile/copy.png")
    photograph(COLOURS["blue"], 999).save(tmp_path / "pile/new.png")
    with reviewing(flags) as review:
        assert review.counts() == {"blue": (21, 0), "lemon": (10, 1), "red": (9, 0)}
        review.send("save", {"pictures": "link"})
    rows = {row.pop("file"): row for row in read_csv(tmp_path / "sorted/sorted.csv")}
    assert rows[str(renamed)] == {"class": "lemon", "probability": "1.0", "by": "person"}
    assert rows[f"{tmp_path}/pile/copy.png"]["by"] == "model"
    assert len([*tmp_path.glob("sorted/folders/red/**/*.png")]) == 10
    saved = Classifier.load(tmp_path / "sorted/model")
    assert saved.predict([*rows]).tolist() == [row["class"] for row in rows.values()]

    folders = tmp_path / "by class"
    predict = [f"--run_dir={tmp_path}/sorted/model", flags[1], f"--sort_into={folders}"]
    zsl.dispatch(["predict", *predict, "--skip_unreadable"])
    assert {e.name: len([*e.rglob("*.png")]) for e in folders.glob("[a-z]*")} == {
        "blue": 21,
        "lemon": 10,
        "red": 10,
    }


@pytest.mark.quick
def test_a_check_keeps_the_guesses_of_its_day_through_renaming():
    events = [
        {"do": "answer", "pictures": ["asked"], "class": "cat"},
        {"do": "check", "guesses": {"p": "cat", "q": "dog"}},
        {"do": "rename", "class": "cat", "to": "lynx"},
        {"do": "answer", "pictures": ["p", "other"], "class": "dog"},
        {"do": "remove", "class": "dog"},
    ]
    found = Decisions(["cat", "dog", "ox"], events)
    assert (found.check, found.answers) == ({"p": "lynx", "q": "dog"}, {"asked": "lynx"})
    assert found.becomes == {"cat": "lynx", "lynx": "lynx", "ox": "ox"}


def test_a_pile_is_sorted_by_keyboard_alone(flags, page, tmp_path):
    from playwright.sync_api import expect

    faults, hosts, keys = [], set(), page.keyboard
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message))
    page.on("request", lambda request: hosts.add(urlsplit(request.url).netloc))

    def confirmed(count):
        expect(page.locator("#tally")).to_have_text(f"{count} of 40 pictures confirmed")

    def shown():
        expect(page.locator("#answers")).to_have_attribute("aria-busy", "false")
        return page.locator("figcaption").text_content()

    def typed(key, text):
        keys.press(key)
        keys.insert_text(text)
        keys.press("Enter")

    with reviewing(flags) as review:
        page.goto(review.address)
        expect(page.locator("#loading")).to_contain_text("Loading the encoders")
        confirmed(0)
        expect(page.locator("#unreadable")).to_contain_text("broken.jpg")

        # The check scores the sorting as it was, though its first answers put the yellows right.
        expect(page.locator("#check")).to_be_enabled()
        keys.press("r")
        truth = []
        for done in range(30):
            expect(page.locator("#estimate")).to_contain_text(f"{done} of 30 done")
            truth.append(colour_of(shown()))
            if truth[-1] == "yellow":
                typed("/", HOSTILE)
            else:
                keys.press(
                    page.locator("#candidates button", has_text=truth[-1]).get_attribute("data-key")
                )
        expect(page.locator("#estimate")).to_contain_text(
            f"{30 - truth.count('yellow')} of 30 drawn"
        )

        first = shown()
        keys.press("0")
        confirmed(31)
        keys.press("u")
        confirmed(30)
        assert shown() == first
        keys.press("s")
        expect(page.locator("figcaption")).not_to_have_text(first)

        keys.press("b")
        typed("/", "img")
        expect(page.locator("#browse h1")).to_have_text(HOSTILE)
        expect(
            page.locator(f"#grid [title*='yellow{os.sep * (1 + (os.name == 'nt'))}']")
        ).to_have_count(10)
        expect(page.locator("#grid .confirmed")).to_have_count(truth.count("yellow"))
        for key in ("ArrowRight", "Space", "ArrowRight", "Space"):
            keys.press(key)
        typed("m", "sky")
        expect(page.locator("#grid button")).not_to_have_count(10)
        assert review.counts()["sky"][1] == 2
        keys.press("u")
        confirmed(30)
        page.locator("#rename").press("Enter")
        typed("Delete", HOSTILE.upper())
        expect(page.locator("#said")).to_contain_text("Renamed")

        keys.press("e")
        page.locator("#saving .primary").press("Enter")
        expect(page.locator("#said")).to_contain_text("Saved")
        folders = {
            each.name: len([*each.rglob("*.png")]) for each in tmp_path.glob("sorted/folders/[!.]*")
        }
        assert folders == dict.fromkeys(
            ["red", "green", "blue", "_IMG SRC=X ONERROR=ALERT(1)__.._=1"], 10
        )
        review.process.kill()
        expect(page.locator("#problem")).to_contain_text("The server is gone")
    assert (faults, hosts) == ([], {urlsplit(review.root).netloc})
