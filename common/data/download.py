"""Fetching the xlsa17 archive."""

import logging
import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath

import filelock
import pooch
import requests

from common.errors import DataUnavailable, note


def fetch_xlsa17(url: str, root: Path, datasets: tuple[str, ...]) -> None:
    """Unpack the archive's MAT files as root/xlsa17/data/<dataset>/, unless that was done."""
    target, staging = root / "xlsa17" / "data", root / ".xlsa17-download"
    root.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(root / ".xlsa17.lock"):
        if target.exists():
            return
        # Whatever is here was left by a download that was killed.
        shutil.rmtree(staging, ignore_errors=True)
        try:
            _unpack(_download(url, staging), staging / "data", datasets)
            target.parent.mkdir(exist_ok=True)
            (staging / "data").rename(target)
        except (requests.RequestException, zipfile.BadZipFile, zlib.error, EOFError) as error:
            if isinstance(error, requests.HTTPError) and error.response is not None:
                cause = f"HTTP {error.response.status_code}"
            elif isinstance(error, requests.RequestException):
                cause = type(error).__name__
            else:
                cause = str(error)
            raise DataUnavailable(
                f"could not download the benchmarks ({cause}): fetch {url} and unzip it in {root}"
            ) from error
        finally:
            shutil.rmtree(staging, ignore_errors=True)


def _download(url: str, folder: Path) -> Path:
    pooch.get_logger().setLevel(logging.WARNING)
    downloader = pooch.HTTPDownloader(progressbar=True, chunk_size=2**20)
    # No checksum is published. The zip's own CRCs catch a damaged transfer.
    archive = pooch.retrieve(url, None, "xlsa17.zip", folder, downloader=downloader)
    note(f"Downloaded {url}")
    return Path(archive)


def _unpack(archive: Path, folder: Path, datasets: tuple[str, ...]) -> None:
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.infolist():
            path = PurePosixPath(member.filename.replace("\\", "/"))
            # Only a known folder name and a bare file name are used, so nothing can escape.
            if path.parent.name in datasets and path.suffix == ".mat" and path.stem.isidentifier():
                (folder / path.parent.name).mkdir(parents=True, exist_ok=True)
                with (
                    zipped.open(member) as source,
                    (folder / path.parent.name / path.name).open("wb") as copy,
                ):
                    shutil.copyfileobj(source, copy)
    if not folder.exists():
        raise zipfile.BadZipFile("the archive holds none of them")
