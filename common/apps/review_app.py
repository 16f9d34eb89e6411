"""The review page's requests, what it shows as JSON, and what it saves.

The caller of a view holds the session's lock.
"""

import io
import itertools
import mimetypes
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import Body, FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from common.apps.saving import SORTED_TABLE, Sorted
from common.apps.server import application, refusal
from common.apps.session import Conflict, Event, Session, stamp_of
from common.apps.sorting import Sorting
from common.data.class_names import NO_CLASS
from common.embedding.pictures import thumbnail
from common.errors import one_line
from common.evaluation.metrics import interval_of_share
from common.files import write_rows

KEYS, UNREADABLE_SHOWN, DOUBTFUL = 9, 200, 0.7
Json = dict[str, Any]

PAGE = Path(__file__).with_name("page")
# The page holds nothing of the user's, and says what to do about a wrong token.
PUBLIC = ("/", "/page/*")
MOST_BYTES = 50_000_000
SIDES = {"small": 320, "large": 1400, "full": 8192}
MEDIA_TYPES = {
    ".js": "text/javascript", ".css": "text/css", ".html": "text/html", ".svg": "image/svg+xml"
}  # fmt: skip
Text = Annotated[str, Body(embed=True)]
Number = Annotated[int, Body(embed=True)]
Flag = Annotated[bool, Body(embed=True)]


def classes_now(session: Session, sorting: Sorting) -> list[str]:
    """Each row's class: the person's, or else the model's."""
    return [*map(session.decisions.answers.get, sorting.pile.digests, sorting.guesses)]


def _picture(sorting: Sorting, row: int) -> Json:
    return {"id": sorting.pile.digests[row], "file": str(sorting.pile.files[row][0])}


def question(session: Session, preferred: str = "") -> Json | None:
    """A random check comes before the questions that the model chooses."""
    if not (sorting := session.sorting):
        return None
    pile, decisions = sorting.pile, session.decisions
    chosen = (pile.digests[row] for row in sorting.questions)
    in_order = itertools.chain([preferred], decisions.check, chosen, pile.digests)
    picture = next(
        (each for each in in_order if each in pile.rows and decisions.is_open(each)), None
    )
    if picture is None:
        return None
    row, classes = pile.rows[picture], decisions.classes
    columns, shares = sorting.columns[row], sorting.shares[row].tolist()
    likely = dict(zip(map(sorting.classes.__getitem__, columns), shares, strict=True))
    # A class that the model has not met yet gets a key that is left over.
    names = dict.fromkeys([*(name for name in likely if name in classes), *classes])
    return _picture(sorting, row) | {
        "isCheck": picture in decisions.check,
        "candidates": [{"name": name, "probability": likely.get(name)} for name in [*names][:KEYS]],
        "none": likely.get(NO_CLASS),
    }


def _check(session: Session) -> Json | None:
    decisions, rows = session.decisions, session.sorting.pile.rows if session.sorting else {}
    if not (session.is_whole and (guesses := decisions.check)):
        return None
    right = [
        decisions.answers[e] == guess for e, guess in guesses.items() if e in decisions.answers
    ]
    return {
        "drawn": len(guesses),
        "open": sum(each in rows and decisions.is_open(each) for each in guesses),
        "answered": len(right),
        "right": sum(right),
        "interval": interval_of_share(sum(right), len(right)) if right else None,
        "answersSince": decisions.answers_since_check,
        "stamp": stamp_of(guesses),
    }


def overview(session: Session) -> Json:
    sorting, progress, answers = session.sorting, session.progress, session.decisions.answers
    counts = Counter(classes_now(session, sorting) if sorting else ())
    confirmed = Counter(n for each, n in answers.items() if sorting and each in sorting.pile.rows)
    unreadable = [*progress.unreadable.items()]
    answered = defaultdict(list)
    doubtful = Counter[str]()
    for picture, name in answers.items():
        answered[name].append(picture)
    if sorting:
        guesses = zip(sorting.pile.digests, sorting.guesses, sorting.sureness, strict=True)
        doubtful.update(name for e, name, sure in guesses if sure < DOUBTFUL and e not in answers)
    return {
        "version": session.sorted_version,
        "isSorted": session.is_sorted,
        "isLoading": not session.is_whole,
        "rejects": session.decisions.rejects,
        "problems": [*session.problems.values()],
        "files": {"done": progress.done, "total": progress.total, "unreadable": len(unreadable)},
        "unreadable": [f"{path}: {why}" for path, why in unreadable[:UNREADABLE_SHOWN]],
        "pictures": counts.total(),
        "confirmed": confirmed.total(),
        "classes": [
            {"name": name, "count": counts[name], "confirmed": confirmed[name]}
            | {
                "doubtful": doubtful[name],
                "answers": len(answered[name]),
                "stamp": stamp_of(answered[name]),
            }
            for name in (*session.decisions.classes, NO_CLASS)
        ],
        "check": _check(session),
    }


def pictures_of(session: Session, name: str) -> list[Json]:
    """The least sure first, and the confirmed ones last."""
    if not (sorting := session.sorting):
        return []
    answers, shares = session.decisions.answers, sorting.sureness
    found = [
        _picture(sorting, row)
        | {"probability": shares[row], "answer": answers.get(sorting.pile.digests[row])}
        for row, its_class in enumerate(classes_now(session, sorting))
        if its_class == name
    ]
    return sorted(found, key=lambda each: (each["answer"] is not None, each["probability"]))


def review_app(session: Session, piles: Sequence[Path] = ()) -> FastAPI:
    app, saving = application("zsl review", openapi_url=None), threading.Lock()
    # Windows takes these from its registry, where they may be wrong, and browsers go by them.
    for ending, kind in MEDIA_TYPES.items():
        mimetypes.add_type(kind, ending)
    app.mount("/page", StaticFiles(directory=PAGE))

    @app.exception_handler(Conflict)
    def of_conflict(request: Request, error: Conflict) -> JSONResponse:
        return JSONResponse({"detail": one_line(error), "clashes": error.clashes}, 409)

    @app.exception_handler(OSError)
    def of_disk(request: Request, error: OSError) -> JSONResponse:
        return refusal(507, one_line(error))

    @app.exception_handler(RequestValidationError)
    def of_shape(request: Request, error: RequestValidationError) -> JSONResponse:
        return refusal(422, "the server does not understand this page: reload it")

    def state(tab: str, preferred: str = "") -> JSONResponse:
        found = overview(session) | {"question": question(session, preferred)}
        if last := session.undoable(tab):
            told = {key: value for key, value in last[1].items() if isinstance(value, str | bool)}
            found["undo"] = told | {"event": last[0], "count": len(last[1].get("pictures", ()))}
        return JSONResponse(found)

    def after(tab: str, decide: Callable[[], Event]) -> JSONResponse:
        with session.lock:
            session.record(decide(), tab)
            session.wait_a_moment()
            return state(tab)

    @app.get("/")
    def page() -> FileResponse:
        return FileResponse(PAGE / "index.html")

    @app.get("/state")
    def get_state(tab: str = "") -> JSONResponse:
        with session.lock:
            return state(tab)

    @app.get("/pictures")
    def pictures(name: str) -> JSONResponse:
        with session.lock:
            return JSONResponse(pictures_of(session, name))

    @app.get("/picture/{digest}")
    def picture(digest: str, size: Literal["small", "large", "full"] = "small") -> Response:
        pile = session.sorting.pile if session.sorting else None
        files = pile.files[pile.rows[digest]] if pile and digest in pile.rows else ()
        if not (jpeg := next(filter(None, (thumbnail(each, SIDES[size]) for each in files)), None)):
            raise HTTPException(404, "that picture is not in the pile, or its file is gone")
        return Response(
            jpeg, headers={"Cache-Control": "private, max-age=86400"}, media_type="image/jpeg"
        )

    @app.post("/answer")
    def answer(
        shown: dict[str, str | None], name: Text, isNew: Flag = False, tab: str = ""
    ) -> JSONResponse:
        return after(tab, lambda: session.answer(shown, name, isNew))

    @app.post("/skip")
    def skip(picture: Text, tab: str = "") -> JSONResponse:
        return after(tab, lambda: session.skip(picture))

    @app.post("/class")
    def change_class(
        do: Annotated[Literal["add", "rename", "merge", "remove"], Body()],
        name: Text,
        to: Text = "",
        stamp: Number = 0,
        tab: str = "",
    ) -> JSONResponse:
        return after(tab, lambda: session.change_class(do, name, to, stamp))

    @app.post("/check")
    def check(stamp: Number = 0, tab: str = "") -> JSONResponse:
        return after(tab, lambda: session.start_check(stamp))

    @app.post("/reject")
    def reject(on: Flag, tab: str = "") -> JSONResponse:
        return after(tab, lambda: {"do": "reject", "on": on})

    @app.post("/undo")
    def undo(event: Number, tab: str = "") -> JSONResponse:
        with session.lock:
            undone = session.undo(event)
            session.wait_a_moment()
            return state(tab, next(iter(undone.get("pictures", ())), ""))

    @app.post("/save")
    def save(
        pictures: Annotated[Literal["none", "copy", "link"], Body()], xmp: Flag = False
    ) -> list[str]:
        with saving:
            return Sorted.of(session).write(session.folder, piles, pictures, xmp)

    @app.get(f"/{SORTED_TABLE}")
    def table() -> Response:
        write_rows(text := io.StringIO(), Sorted.of(session).table())
        return Response(text.getvalue(), media_type="text/csv")

    return app
