"""The review page in a browser, with replies that come late, two tabs, and a restart."""

import re

import pytest

from tests.apps.reviewing import reviewing
from tests.helpers import read_csv
from tests.tiny_encoders import photograph

pytest.importorskip("keras_hub")
pytest.importorskip("fastapi")
expect = pytest.importorskip("playwright.sync_api").expect

# The replies to the paths in `held` wait until they are taken out of it.
HOLDING = """
const fetched = fetch;
window.held = new Set();
window.fetch = async (url, options) => {
  const reply = await fetched(url, options);
  while (held.has(url.split("?")[0])) await new Promise((go) => setTimeout(go, 20));
  return reply;
};
"""
TAP_TWICE = """async (key) => {
  for (const pause of [250, 0]) {
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    await new Promise((go) => setTimeout(go, pause));
  }
}"""


class Tab:
    def __init__(self, page, review):
        self.page, self.at, self.faults = page, page.locator, []
        page.on("pageerror", lambda error: self.faults.append(error))
        page.add_init_script(HOLDING)
        page.goto(review.address)
        review.settled()
        expect(self.at("#save")).to_be_enabled()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def enter(self, text):
        self.page.keyboard.insert_text(text)
        self.press("Enter")

    def hold(self, *paths):
        self.page.evaluate("(paths) => { held = new Set(paths) }", paths)

    def says(self, text, where="#said"):
        expect(self.at(where)).to_contain_text(text)

    def confirmed(self, count):
        expect(self.at("#tally")).to_have_text(re.compile(rf"^{count} of \d+ pictures confirmed$"))

    def ready(self):
        expect(self.at("#answers")).to_have_attribute("aria-busy", "false")

    def open(self, name, count):
        self.press("b")
        self.at("#classes button", has_text=name).click()
        expect(self.at("#grid button")).to_have_count(count)

    def agree(self):
        self.page.wait_for_timeout(450)
        self.at("#sure [value=ok]").click()

    def files(self, which=""):
        return self.at(f"#grid button{which}").evaluate_all("(all) => all.map((e) => e.title)")

    def save(self, pictures):
        self.press("e")
        self.at(f"[value={pictures}]").check()
        self.at("#saving .primary").click()
        self.says("Saved the table" + (" and" if pictures == "none" else ", the folders"))


@pytest.fixture
def flags(flags, tmp_path):
    """Ten pictures of each class, and no others."""
    for each in (tmp_path / "pile/yellow").iterdir():
        each.unlink()
    return flags


def test_late_replies_double_presses_and_the_keys(flags, page, tmp_path):
    for number in range(3):
        photograph((0.5, 0.51, 0.5), number).save(tmp_path / f"pile/green/faint {number}.png")
    with reviewing(flags) as review:
        tab = Tab(page, review)
        tab.ready()
        tab.at("#search").fill("greens")
        expect(tab.at("#answers .picker button")).to_have_text(
            ["Did you mean “green”?", "New class “greens”"]
        )
        tab.at("#skip").click()
        expect(tab.at("#search")).to_have_value("")
        tab.ready()
        page.evaluate(TAP_TWICE, "1")
        tab.ready()
        tab.confirmed(1)
        tab.press("u")
        tab.confirmed(0)

        page.set_viewport_size({"width": 400, "height": 700})
        tab.ready()
        box = tab.at("#question img").bounding_box()
        assert min(box["width"], box["height"] * 24 / 20) > 360
        assert page.evaluate("document.documentElement.scrollWidth") == 400
        tab.press("z", "+")
        assert tab.at("#viewer img").bounding_box()["width"] > 700
        tab.press("z")
        page.set_viewport_size({"width": 1100, "height": 500})

        # Nothing of blue may be confirmed as green while green's pictures are on their way.
        tab.open("blue", 10)
        tab.hold("pictures")
        tab.press("j", "a")
        expect(tab.at("#waiting")).to_be_visible()
        tab.press("c")
        tab.hold()
        expect(tab.at("#grid button")).to_have_count(13)
        expect(tab.at("#waiting")).to_be_hidden()
        assert review.settled()["confirmed"] == 0
        tab.press("j", "d")
        tab.says("green", "#browse h1")

        expect(tab.at("#grid button")).to_have_count(13)
        files = tab.files()
        tab.press("End")
        assert tab.files(".cursor") == files[-1:]
        tab.press("Home", "PageDown")
        assert tab.files(".cursor")[0] in files[2:-1]
        tab.press("Home", *["ArrowRight"] * 4, *["Shift+ArrowRight"] * 3, "Shift+ArrowLeft")
        assert tab.files("[aria-pressed=true]") == files[4:7]
        tab.hold("pictures", "state")
        tab.press("m")
        tab.enter("red")
        tab.says("Filed 3 pictures")
        assert (tab.files(), tab.files(".cursor")) == (files[:4] + files[7:], [files[7]])
        tab.press("z")
        tab.says(files[7], "#viewer h2")
        tab.press("Escape", "u")
        tab.hold()
        tab.confirmed(0)

        tab.open("blue", 10)
        tab.press("a", "c")
        tab.confirmed(10)
        tab.at("#remove").dblclick()
        tab.says("Its 10 answers will go", "#sure")
        tab.agree()
        tab.confirmed(0)
        assert [each["name"] for each in review.settled()["classes"]][:-1] == ["green", "red"]

        tab.press("r")
        tab.says("0 of 30 done", "#estimate")
        tab.ready()
        tab.press("1")
        tab.says("1 of 30 done", "#estimate")
        tab.press("r")
        tab.says("with its figure from 1 answer.", "#sure")
        page.wait_for_timeout(450)
        tab.press("Enter")
        expect(tab.at("#sure")).to_be_hidden()
        assert review.settled()["check"]["answered"] == 1
        tab.press("r")
        tab.agree()
        tab.says("0 of 30 done", "#estimate")
    assert not tab.faults


def test_a_tab_cannot_destroy_what_it_has_not_seen(flags, page):
    with reviewing(flags) as review:
        a, b = Tab(page, review), Tab(page.context.new_page(), review)
        for tab in (a, b):
            tab.open("blue", 10)

        def unseen_by_b(count):
            b.hold("state", "pictures")
            a.at("#grid button:not(.confirmed)").first.click()
            a.press("c")
            a.confirmed(count)
            b.page.evaluate("document.querySelector('#said').textContent = ''")

        def refused(text, count):
            b.says(f"Not stored: another tab has {text}")
            b.hold()
            b.confirmed(count)

        b.press("a")
        unseen_by_b(1)
        b.press("m")
        b.enter("red")
        refused("answered “blue” for 1 of these", 1)
        expect(b.at("#grid [aria-pressed=true]")).to_have_count(9)

        unseen_by_b(2)
        b.at("#remove").click()
        b.agree()
        refused("changed the answers of “blue”", 2)
        for count, (button, text) in enumerate((("#rename", "navy"), ("#merge", "red")), 3):
            b.at(button).click()
            unseen_by_b(count)
            b.enter(text)
            refused("changed the answers of “blue”", count)
        assert review.counts()["blue"] == (10, 4)

        expect(b.at("#undo")).to_be_disabled()
        b.at("#rename").click()
        b.enter("dark blue")
        b.says("Renamed")
        a.press("u")
        a.says("Not stored: another tab has changed the same pictures or class")
        b.press("u")
        b.says("Undone: renaming “blue” to “dark blue”")
        a.says("blue", "#browse h1")
        expect(a.at("#classes")).not_to_contain_text("dark")
        a.press("u")
        a.confirmed(3)
    assert not a.faults + b.faults


def test_empty_frames_saving_again_and_a_restart(flags, page, tmp_path):
    for number in range(5):
        photograph((0.5, 0.5, 0.5), number).save(tmp_path / f"pile/empty {number}.png")
    table, folders = tmp_path / "sorted/sorted.csv", tmp_path / "sorted/folders"
    with reviewing(flags) as review:
        tab = Tab(page, review)
        for done, name in enumerate(("blue", "green", "red"), 1):
            tab.press("x")
            tab.says(f"Still short: {name} (0)", "#emptying")
            tab.at("[value=examples]").click()
            tab.says(name, "#browse h1")
            for number in range(4):
                page.get_by_title(str(tmp_path / "pile" / name / f"{number}.png")).click()
            tab.press("c")
            tab.confirmed(4 * done)
        tab.press("x")
        tab.says("So far: 0", "#emptying")
        tab.at("#emptying [value=ok]").click()
        tab.says("none of these", "#browse h1")
        expect(tab.at("#grid [title*='empty ']")).to_have_count(5)

        tab.save("copy")
        assert len([*folders.glob("none of these/empty*")]) == 5
        assert {e["class"] for e in read_csv(table) if "empty " in e["file"]} == {""}
        table.write_text(edited := table.read_text().replace("\n", ",note\n"))
        tab.save("none")
        tab.says("may have edits of yours")
        assert (tmp_path / "sorted/set aside/sorted.csv").read_text() == edited
        assert not [*folders.rglob("*.png")]
        tab.save("link")
        assert "edits" not in tab.at("#said").text_content()

        tab.press("r")
        for done in range(3):
            tab.says(f"{done} of 23 done", "#estimate")
            tab.ready()
            tab.press("1")
        tab.confirmed(15)
    tab.says("The server is gone", "#problem")

    with reviewing(flags) as again:
        assert again.address == review.address
        while (state := again.send("state"))["isLoading"]:
            assert state["check"] is None
            page.wait_for_timeout(100)
        expect(tab.at("#problem")).to_be_hidden()
        tab.says("3 of 23 done", "#estimate")
        fresh = Tab(page.context.new_page(), again)
        fresh.press("u")
        tab.confirmed(14)
        tab.press("u")
        fresh.confirmed(13)
        page.goto(f"{again.root}/?token=earlier")
        tab.says("open the one that zsl review printed", "#problem")
    assert not tab.faults + fresh.faults
