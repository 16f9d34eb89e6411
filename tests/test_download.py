"""The download, against a server on loopback."""

import http.server
import io
import threading
import zipfile

import pytest

from common.data.catalog import load
from common.errors import DataUnavailable
from common.settings import DataSettings
from tests import helpers, samples


@pytest.fixture
def server(tmp_path):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for path in samples.write_xlsa17(tmp_path / "source").iterdir():
            zipped.write(path, f"xlsa17/data/AWA2/{path.name}")
        zipped.writestr("../../escaped.mat", "x")
        zipped.writestr("xlsa17/data/AWA2/../../../../escaped.mat", "x")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            served.requests += 1
            self.send_response(served.status)
            self.send_header("Content-Length", str(len(served.body)))
            self.end_headers()
            self.wfile.write(served.body[: served.cut])
            served.may_close.wait(100)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.body, served.status, served.cut, served.requests = archive.getvalue(), 200, None, 0
        served.may_close = threading.Event()
        served.may_close.set()
        served.root = tmp_path / "deep" / "down" / "data"
        url = f"http://127.0.0.1:{served.server_port}/xlsa17.zip"
        served.data = DataSettings(dataset="AWA2", data_url=url, data_dir=str(served.root))
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.may_close.set()
        served.shutdown()


def files_in(folder):
    return sorted(
        path.name for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"
    )


def test_downloads_once_into_the_cache_and_nothing_escapes(server, tmp_path, monkeypatch):
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda _: str(server.root))
    data = DataSettings(dataset="AWA2", data_url=server.data.data_url)
    assert load(data).counts() == load(data).counts()
    with pytest.raises(DataUnavailable, match="has no SUN folder"):
        load(DataSettings(dataset="SUN", data_url=data.data_url))
    assert server.requests == 1
    assert files_in(server.root) == ["att_splits.mat", "res101.mat"]
    assert "escaped.mat" not in files_in(tmp_path)


@pytest.mark.parametrize("fault", [{"cut": 500}, {"status": 404}, {"body": b"<html></html>"}])
def test_a_failed_download_leaves_nothing(server, fault):
    vars(server).update(fault)
    with pytest.raises(
        DataUnavailable, match=f"fetch {server.data.data_url} and unzip it in {server.root}"
    ):
        load(server.data)
    assert files_in(server.root) == []


def test_a_killed_download_is_not_taken_for_complete(server):
    server.cut = 500
    server.may_close.clear()
    flags = ["--dataset=AWA2", f"--data_url={server.data.data_url}", f"--data_dir={server.root}"]
    process = helpers.start("baae_tf.main", *flags)
    helpers.wait_until(lambda: server.requests, process)
    process.kill()
    helpers.finish(process)
    server.cut = None
    assert load(server.data).counts()["train_rows"] == 144
    assert files_in(server.root) == ["att_splits.mat", "res101.mat"]


def test_offline_is_one_line():
    done = helpers.command(
        "baae_tf.main", "--dataset=AWA2", "--data_url=http://127.0.0.1:9/x.zip", status=1
    )
    (line,) = done.stderr.splitlines()
    assert "fetch http://127.0.0.1:9/x.zip and unzip it in" in line
