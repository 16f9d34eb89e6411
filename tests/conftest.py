import os

import hypothesis
import pytest

from common import device
from common.settings import RuntimeSettings
from tests import samples

hypothesis.settings.register_profile(
    "seeded", derandomize=True, max_examples=40, deadline=None, database=None
)
hypothesis.settings.load_profile("seeded")
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
device.start(RuntimeSettings())


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    """No test sees the user's cache, and none can send a request past loopback."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in ("http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY"):
        monkeypatch.setenv(name, "http://127.0.0.1:9")
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")


@pytest.fixture
def own(tmp_path):
    return samples.write_own(tmp_path / "my birds")


@pytest.fixture
def xlsa(tmp_path):
    return samples.write_xlsa17(tmp_path / "xlsa17" / "data" / "AWA2")
