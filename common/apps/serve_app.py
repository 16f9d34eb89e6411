"""The requests of `zsl serve`."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import Annotated, Any

import numpy as np
from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict, FailFast, Field, ValidationError
from python_multipart.multipart import parse_options_header
from starlette.datastructures import ImmutableMultiDict, UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import Message

from common.apps.server import application, first_fault
from common.classifier.open_set import OpenSetScore, open_set_score
from common.classifier.prediction import best_of, features_of, scores_of
from common.command_line import listed
from common.embedding.pictures import (
    InMemory,
    Picture,
    TooLarge,
    Unreadable,
    open_picture,
    pixels_to_decode,
)
from common.errors import UserError
from common.model.record import Model

PUBLIC = ("/health*",)
MOST_BYTES, MOST_PICTURES, MOST_ROWS, MOST_REQUESTS = 32_000_000, 64, 1000, 32
# A large picture takes much memory while it is decoded.
DECODED_AT_ONCE = 2
# Small files can hold huge pictures, so these count what is decoded: of one, and of a request.
MOST_PIXELS, MOST_PIXELS_IN_ALL, DECODED_SIDE = 25_000_000, 200_000_000, 672
# Parsing takes some 60 bytes for a number in JSON, and more for a list, a key or a text.
MOST_NUMBERS, MOST_OTHER_VALUES = 3_000_000, 100_000
# Of all the bodies that are arriving or in hand.
MOST_BYTES_HELD = 10 * MOST_BYTES
HOW_TO_UPLOAD = "pictures go in a multipart form, as from curl -F images=@heron.jpg"


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid")

    top_k: int = Field(1, ge=1, description="classes to list for each input, best first")
    only: Annotated[list[str], FailFast()] = Field(
        [], description="choose among these classes only"
    )


class OfFeatures(Options):
    features: Annotated[list[Annotated[list[float], FailFast()]], FailFast()] = Field(
        min_length=1, description="a row for each example"
    )


class Guess(BaseModel):
    name: str = Field(alias="class")
    score: float
    probability: float | None = Field(description="null for a model without calibration")


class Prediction(Guess):
    file: str | None = Field(description="the name under which the picture was sent")
    known: float | None = Field(description="below 0.05, it is probably of no class")
    top_k: list[Guess]


class Predictions(BaseModel):
    predictions: list[Prediction]


def _bodies() -> dict[str, Any]:
    """One path takes two kinds of body, which FastAPI cannot describe by itself."""
    form: dict[str, Any] = Options.model_json_schema() | {"required": ["images"]}
    file = {"type": "string", "format": "binary"}
    form["properties"]["images"] = {"type": "array", "items": file}
    schemas = {"multipart/form-data": form, "application/json": OfFeatures.model_json_schema()}
    return {"required": True, "content": {kind: {"schema": each} for kind, each in schemas.items()}}


def _fields(given: ImmutableMultiDict) -> dict[str, Any]:
    """Those of a form or of an address, where `only` may be a list with commas."""
    fields = {name: value for name, value in given.items() if name not in ("images", "token")}
    only = [name for each in given.getlist("only") for name in listed(str(each))]
    return fields | ({"only": only} if "only" in fields else {})


def _require_readable(pictures: list[InMemory]) -> None:
    """Nothing is decoded until every header has been read."""
    try:
        total = 0
        for picture in pictures:
            assert isinstance(picture.content, bytes)
            total += (pixels := pixels_to_decode(picture.name, picture.content, DECODED_SIDE))
            if pixels > MOST_PIXELS:
                raise TooLarge(f"{MOST_PIXELS // 10**6} million pixels: send a JPEG, or shrink it")
            if total > MOST_PIXELS_IN_ALL:
                raise TooLarge(f"{MOST_PIXELS_IN_ALL // 10**6} million pixels in one request")
        for picture in pictures:
            open_picture(picture, least_side=1)
    except Unreadable as error:
        raise HTTPException(
            413 if isinstance(error, TooLarge) else 400, f"{picture}: {error}"
        ) from None


async def _read_form(request: Request, body: bytes) -> tuple[Options, list[InMemory]]:
    # The parser would pass over a file that has no end, without a word.
    boundary = parse_options_header(request.headers["content-type"])[1].get(b"boundary", b"")
    if b"--%b--" % boundary not in body:
        raise UserError("the multipart form is cut short: it lacks its closing boundary")

    async def whole() -> Message:
        return {"type": "http.request", "body": body}

    async with Request(request.scope, whole).form() as form:
        uploads = form.getlist("images")
        files = [each for each in uploads if isinstance(each, UploadFile)]
        if not files or len(files) < len(uploads):
            raise UserError("upload each picture as a file, in the form field `images`")
        if len(uploads) > MOST_PICTURES:
            raise HTTPException(413, f"a request may have up to {MOST_PICTURES} pictures")
        options = Options.model_validate(_fields(request.query_params) | _fields(form))
        return options, [InMemory(await each.read(), each.filename or "") for each in files]


def _read_json(request: Request, body: bytes) -> tuple[Options, np.ndarray]:
    if body.count(b",") > MOST_NUMBERS or sum(map(body.count, b'[{"')) > MOST_OTHER_VALUES:
        raise HTTPException(413, f"JSON may hold up to {MOST_NUMBERS:,} numbers, and little else")
    given = OfFeatures.model_validate_json(body)
    if len(given.features) > MOST_ROWS:
        raise HTTPException(413, f"a request may have up to {MOST_ROWS:,} rows")
    if len(set(map(len, given.features))) > 1:
        raise UserError("features: every row must be as long as the others")
    own = given.model_dump(exclude={"features"}, exclude_unset=True)
    return Options.model_validate(_fields(request.query_params) | own), np.array(given.features)


def serve_app(model: Model, among: str, batcher: "Batcher | None") -> FastAPI:
    """A model of features has no `batcher`."""
    app, decoding = application("zsl serve"), asyncio.Semaphore(DECODED_AT_ONCE)
    in_hand = bytes_held = 0

    @lru_cache(maxsize=4)
    def restricted(only: frozenset[str]) -> tuple[Model, OpenSetScore | None]:
        chosen = model.among(sorted(only)) if only else model
        chosen.head(among)
        return chosen, open_set_score(chosen, among)

    def classified(features: np.ndarray, options: Options) -> list[dict[str, Any]]:
        chosen, open_set = restricted(frozenset(options.only))
        rows, head, found = features_of(chosen, features), chosen.head(among), []
        for best in best_of(scores_of(chosen, rows, among), options.top_k, head.temperature):
            shares = best.probabilities if head.temperature else np.full(best.scores.shape, None)
            parts: Any = (best.columns, np.nan_to_num(best.scores), shares)
            for row in zip(*(each.tolist() for each in parts), strict=True):
                guesses = [
                    {"class": head.classes[column], "score": score, "probability": share}
                    for column, score, share in zip(*row, strict=True)
                ]
                found.append(guesses[0] | {"file": None, "top_k": guesses})
        with np.errstate(all="ignore"):
            known = np.nan_to_num(open_set(rows)).tolist() if open_set else [None] * len(found)
        return [each | {"known": share} for each, share in zip(found, known, strict=True)]

    async def of_pictures(request: Request, body: bytes) -> list[dict[str, Any]]:
        if not batcher:
            raise UserError("this model was trained on features: send JSON with `features`")
        options, pictures = await _read_form(request, body)
        await run_in_threadpool(restricted, frozenset(options.only))
        async with decoding:
            await run_in_threadpool(_require_readable, pictures)
        rows = await asyncio.gather(
            *map(asyncio.wrap_future, batcher.submit(list[Picture](pictures)))
        )
        found = await run_in_threadpool(classified, np.array(rows), options)
        return [
            each | {"file": picture.name} for each, picture in zip(found, pictures, strict=True)
        ]

    async def of_request(request: Request, body: bytes) -> list[dict[str, Any]]:
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if kind == "multipart/form-data":
            return await of_pictures(request, body)
        if kind != "application/json":
            raise HTTPException(415, "send multipart/form-data with `images`, or application/json")
        try:
            async with decoding:
                options, rows = await run_in_threadpool(_read_json, request, body)
        except ValidationError as error:
            advice = f"; JSON is for features, and {HOW_TO_UPLOAD}" * bool(batcher)
            raise HTTPException(422, first_fault(error.errors()) + advice) from None
        return await run_in_threadpool(classified, rows, options)

    @app.post("/predict", response_model=Predictions, openapi_extra={"requestBody": _bodies()})
    async def predict(request: Request) -> JSONResponse:
        """Classify uploaded pictures, or rows of features. The predictions are in their order."""
        nonlocal in_hand, bytes_held
        full = HTTPException(503, "the queue is full: try again", {"Retry-After": "1"})
        chunks, places = list[bytes](), 0
        try:
            async for chunk in request.stream():
                chunks.append(chunk)
                if (bytes_held := bytes_held + len(chunk)) > MOST_BYTES_HELD:
                    raise full
            # Only now does it take a place, so that slow uploads keep nobody out.
            if in_hand >= MOST_REQUESTS:
                raise full
            chunks, places, in_hand = [b"".join(chunks)], 1, in_hand + 1
            return JSONResponse({"predictions": await of_request(request, chunks[0])})
        except ValidationError as error:
            raise HTTPException(422, first_fault(error.errors())) from None
        except ClientDisconnect:
            raise HTTPException(400, "the request was cut off") from None
        finally:
            in_hand, bytes_held = in_hand - places, bytes_held - sum(map(len, chunks))

    @app.get("/health")
    async def health() -> dict[str, str | int]:
        """The status is "busy" while requests are being turned away."""
        is_busy = in_hand >= MOST_REQUESTS or bytes_held > MOST_BYTES_HELD - MOST_BYTES
        return {"status": "busy" if is_busy else "ok", "requests": in_hand}

    return app


class Batcher:
    """One thread embeds, so that the pictures of concurrent requests share its batches.

    Nothing waits for company: a batch is whatever came while the last one ran.
    """

    def __init__(self, embed: Callable[[list[Picture]], np.ndarray], size: int) -> None:
        self._embed, self._size = embed, size
        self._waiting: deque[tuple[Picture, Future[np.ndarray]]] = deque()
        self._lock, self._worker = threading.Lock(), ThreadPoolExecutor(1)

    def submit(self, pictures: list[Picture]) -> list[Future[np.ndarray]]:
        """A future row of features for each picture."""
        rows = [Future[np.ndarray]() for _ in pictures]
        with self._lock:
            self._waiting += zip(pictures, rows, strict=True)
        self._worker.submit(self._work)
        return rows

    def _work(self) -> None:
        while self._waiting:
            with self._lock:
                taken = [
                    self._waiting.popleft() for _ in range(min(self._size, len(self._waiting)))
                ]
            self._run([each for each in taken if each[1].set_running_or_notify_cancel()])

    def _run(self, batch: list[tuple[Picture, Future[np.ndarray]]]) -> None:
        try:
            rows = self._embed([picture for picture, _ in batch])
        except Exception as error:
            if len(batch) == 1:
                batch[0][1].set_exception(error)
                return
            # So that one bad picture fails only its own request.
            for each in batch:
                self._run([each])
        else:
            for (_, future), row in zip(batch, rows, strict=True):
                future.set_result(row)
