"""zsl review and serve, which listen on a port. They need the `web` extra."""

import contextlib
import hashlib
import os
import secrets
import socket
import threading
import webbrowser
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import platformdirs
from threadpoolctl import threadpool_limits

from common.apps.changes import Changes
from common.apps.session import Session
from common.apps.sorted_folders import require_apart
from common.apps.sorting import Pile, Progress, Sorter, growing
from common.classifier.api import load_model
from common.classifier.classes import blank, from_names, with_second_encoder
from common.classifier.names import prompted
from common.classifier.prediction import features_of
from common.command_line import command
from common.embedding.embedder import NO_PHOTOGRAPHS, Embedder
from common.embedding.preprocessing import BATCH
from common.errors import UserError, note, require_extra
from common.files import read_json, write_json
from common.formats import REVIEW_MODEL
from common.inputs.arrays import as_named
from common.inputs.class_lists import given_names
from common.inputs.frames import CloserSettings
from common.inputs.photographs import JOURNAL, photographs_at
from common.model.record import Model
from common.run.folder import locked
from common.settings import (
    DEVICES,
    ENCODER_HELP,
    IMAGE_ENCODER,
    NAMES_ENCODER,
    NAMES_HELP,
    PROMPT,
    PROMPT_HELP,
    Group,
    setting,
)

if TYPE_CHECKING:
    from common.apps.serve_app import Batcher

TOKEN_VARIABLE = "ZSL_TOKEN"


@dataclass(frozen=True)
class ReviewSettings(CloserSettings):
    """Reviewing"""

    images: tuple[Path, ...] = setting(
        (), "a folder of photographs; may be repeated", required=True
    )
    classes: str = setting("", "the classes: heron,egret or a file of one on each line")
    run_dir: Path | None = setting(None, "a saved model to start from, in place of --classes")
    output_dir: Path = setting(None, "where the answers and the results are kept", required=True)
    prompt: str = setting(PROMPT, f"with --classes: {PROMPT_HELP}")
    names_encoder: str = setting(NAMES_ENCODER, f"with --classes: {NAMES_HELP}")
    image_encoder: str = setting(IMAGE_ENCODER, f"with --classes: {ENCODER_HELP}")
    host: str = setting("127.0.0.1", "the address to listen on")
    port: int = setting(0, "0 is the last one, or any free one", at_least=0, at_most=65535)
    browser: bool = setting(True, "--nobrowser only prints the page's address")
    device: str = setting("auto", "where to run the encoders", DEVICES)


def _first_model(settings: ReviewSettings, output: Path) -> tuple[Model | None, list[str]]:
    """With its classes. One of names is made later, because that may take a download."""
    if bool(settings.classes) == bool(settings.run_dir):
        raise UserError("give either --classes or --run_dir")
    if not settings.run_dir:
        blank(names := [*as_named(given_names(settings.classes), "--classes")[0]], 0)
        prompted(settings.prompt, "")
        return None, names
    given = settings.prompt, settings.names_encoder, settings.image_encoder
    if given != (PROMPT, NAMES_ENCODER, IMAGE_ENCODER):
        raise UserError("a saved model keeps its own --prompt and its encoders")
    if (folder := settings.run_dir).resolve() in (output, output / REVIEW_MODEL):
        raise UserError(f"{folder} would be written over: give another --output_dir")
    model = load_model(folder)
    if not model.provenance.image_encoders:
        raise UserError(NO_PHOTOGRAPHS)
    return model, list(model.head("all").classes)


def _require_own(output: Path) -> None:
    names = {each.name for each in output.iterdir()} if output.is_dir() else set()
    if JOURNAL not in names and any(name[0] != "." for name in names):
        raise UserError(f"{output} is neither empty nor a review: give another --output_dir")


@contextlib.contextmanager
def _same_address(settings: ReviewSettings, output: Path) -> Iterator[tuple[socket.socket, str]]:
    """The last port and token, so that an open tab goes on. A review's folder may be shared."""
    from common.apps.server import listening

    (folder := platformdirs.user_cache_path("zsl-tf") / "reviews").mkdir(0o700, True, True)
    path = folder / hashlib.sha256(bytes(output)).hexdigest()
    port, token = read_json(path) if path.exists() else (0, secrets.token_urlsafe(24))
    try:
        listener = listening(settings.host, settings.port or port)
    except UserError:
        # Whoever has that port may have been sent the token.
        listener, token = listening(settings.host, settings.port), secrets.token_urlsafe(24)
    with listener:
        write_json(path, [listener.getsockname()[1], token])
        yield listener, token


@command(ReviewSettings)
def review(settings: ReviewSettings) -> None:
    """Sort a pile of photographs on a page that asks and learns: zsl review

    zsl review --images=pile --classes=names.txt --output_dir=sorted
    zsl review --images=pile --run_dir=MODEL --output_dir=sorted

    The same command goes on where it stopped.
    """
    require_extra("web", "zsl review", "fastapi", "uvicorn")
    require_extra("encoders", "zsl review", "keras_hub")
    from common.apps import review_app, server

    _require_own(output := settings.output_dir.resolve())
    stored, classes = _first_model(settings, output)
    require_apart(output, paths := photographs_at(settings.images))
    embedder = settings.embedder(paths)

    def prepare() -> tuple[Sorter, Iterable[Pile | None]]:
        given = settings.prompt, settings.names_encoder, settings.image_encoder
        model = stored or from_names(dict.fromkeys(classes, ()), embedder, *given)
        model = with_second_encoder(model, embedder)
        return Sorter(model, embedder), growing(paths, model, embedder, session.progress)

    with locked(output), _same_address(settings, output) as (listener, token):
        # This finishes a save that was killed.
        Changes(output)
        session = Session(output, classes, Progress(len(paths)))
        names = () if server.is_loopback(settings.host) else (settings.host, socket.gethostname())
        app, hosts = review_app.review_app(session, settings.images), tuple(map(str.lower, names))
        guard = server.Guard(app, token, review_app.PUBLIC, hosts, review_app.MOST_BYTES)
        print(address := f"{server.address_of(listener)}/?token={token}", flush=True)
        note("Open that address to sort the pictures. Ctrl-C ends the review.")
        if settings.browser:
            # A browser within the terminal would never return.
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        with session.running(prepare), contextlib.suppress(KeyboardInterrupt):
            server.server_for(guard).run([listener])
    note(f"Every answer is kept in {output}: give the same command to go on")


@dataclass(frozen=True)
class ServeSettings(Group):
    """Serving"""

    run_dir: Path = setting(None, "a saved model", required=True)
    among: str = setting("all", "the candidate classes", ("all", "unseen"))
    host: str = setting("127.0.0.1", "the address to listen on; any but loopback needs a token")
    port: int = setting(8000, "0 is any free one", at_least=0, at_most=65535)
    token: str = setting("", f"what requests must send as a bearer token; or set {TOKEN_VARIABLE}")
    device: str = setting("auto", "where to run the encoders", DEVICES)


def _ready_batcher(model: Model, settings: ServeSettings) -> "Batcher":
    """The encoders are loaded and compiled now, so that no request waits for that."""
    (embedder := Embedder.of_command(vars(settings))).start()
    from common.apps.serve_app import Batcher

    embed = partial(features_of, model, embedder=embedder)
    for count in (1, BATCH):
        embed([np.full((8, 8), grey, np.uint8) for grey in range(count)])
    # After each small product NumPy's idle threads would spin, on the cores that the encoders need.
    threadpool_limits(1, "blas")
    return Batcher(embed, BATCH)


@command(ServeSettings)
def serve(settings: ServeSettings) -> None:
    """Classify over HTTP: zsl serve

    zsl serve --run_dir=DIR [--port=8000]
    curl -F images=@heron.jpg -F top_k=3 http://127.0.0.1:8000/predict
    """
    require_extra("web", "zsl serve", "fastapi", "uvicorn", "python_multipart")
    from common.apps import serve_app, server

    (model := load_model(settings.run_dir)).head(settings.among)
    token = settings.token or os.environ.get(TOKEN_VARIABLE, "")
    if not (token or server.is_loopback(settings.host)):
        raise UserError(f"other machines can reach --host={settings.host}: set {TOKEN_VARIABLE}")
    with server.listening(settings.host, settings.port) as listener:
        batcher = _ready_batcher(model, settings) if model.provenance.image_encoders else None
        app = serve_app.serve_app(model, settings.among, batcher)
        # With a token, it may stand behind a proxy of any name.
        guard = server.Guard(
            app, token, serve_app.PUBLIC, None if token else (), serve_app.MOST_BYTES
        )
        print(server.address_of(listener), flush=True)
        note("POST to /predict there, as /openapi.json describes. Ctrl-C ends it.")
        with contextlib.suppress(KeyboardInterrupt):
            server.server_for(guard).run([listener])
