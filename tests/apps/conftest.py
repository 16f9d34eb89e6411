import shutil

import pytest

from tests import tiny_siglip
from tests.apps.reviewing import COLOURS
from tests.tiny_encoders import photograph


@pytest.fixture
def flags(tmp_path):
    for number, (name, colour) in enumerate(COLOURS.items()):
        (tmp_path / "pile" / name).mkdir(parents=True)
        for each in range(10):
            photograph(colour, 100 * number + each).save(tmp_path / "pile" / name / f"{each}.png")
    (tmp_path / "pile" / "broken.jpg").write_text("not a picture")
    encoder = tiny_siglip.write_colourful(tmp_path / "encoder")
    return (
        *("review", f"--images={tmp_path}/pile", f"--output_dir={tmp_path}/sorted", "--nobrowser"),
        *("--classes=red,green,blue", f"--names_encoder={encoder}", "--image_encoder="),
    )


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    browsers = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    if not (program := next(filter(None, browsers), None)):
        pytest.skip("needs Chromium on the PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=program, args=[*quiet, "--no-proxy-server"]
        )
        playwright.expect.set_options(timeout=60_000)
        yield browser.new_context().new_page()
        browser.close()
