"""The requests of the review page."""

import io
import mimetypes
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from fastapi import Body, FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from common.embedding.pictures import thumbnail
from common.errors import one_line
from common.files import write_rows
from common.reviewing import views
from common.reviewing.result import TABLE, Result
from common.reviewing.session import Conflict, Session
from common.web.server import application, refusal

PAGE = Path(__file__).with_name("page")
PUBLIC = ("/page/",)
MOST_BYTES = 50_000_000
SIDES = {"small": 320, "large": 1400}
MEDIA_TYPES = {
    ".js": "text/javascript", ".css": "text/css", ".html": "text/html", ".svg": "image/svg+xml"
}  # fmt: skip
Text = Annotated[str, Body(embed=True)]


def review_app(session: Session) -> FastAPI:
    app, saving = application("zsl review", openapi_url=None), threading.Lock()
    # Windows takes these from its registry, where they may be wrong, and browsers go by them.
    for ending, kind in MEDIA_TYPES.items():
        mimetypes.add_type(kind, ending)
    app.mount("/page", StaticFiles(directory=PAGE))

    @app.exception_handler(Conflict)
    def of_conflict(request: Request, error: Conflict) -> JSONResponse:
        return refusal(409, one_line(error))

    @app.exception_handler(OSError)
    def of_disk(request: Request, error: OSError) -> JSONResponse:
        return refusal(507, one_line(error))

    def state(event: int | None = None, preferred: str = "") -> JSONResponse:
        found = views.overview(session) | {"question": views.question(session, preferred)}
        return JSONResponse(found | {"event": event})

    def after(decide: Callable[[], int]) -> JSONResponse:
        with session.lock:
            event = decide()
            session.wait_a_moment()
            return state(event)

    @app.get("/")
    def page() -> FileResponse:
        return FileResponse(PAGE / "index.html")

    @app.get("/state")
    def get_state() -> JSONResponse:
        with session.lock:
            return state()

    @app.get("/pictures")
    def pictures(name: str) -> JSONResponse:
        with session.lock:
            return JSONResponse(views.pictures_of(session, name))

    @app.get("/picture/{digest}")
    def picture(digest: str, size: Literal["small", "large"] = "small") -> Response:
        pile = session.sorting.pile if session.sorting else None
        files = pile.files[pile.rows[digest]] if pile and digest in pile.rows else ()
        if not (jpeg := next(filter(None, (thumbnail(each, SIDES[size]) for each in files)), None)):
            raise HTTPException(404, "that picture is not in the pile, or its file is gone")
        return Response(
            jpeg, headers={"Cache-Control": "private, max-age=86400"}, media_type="image/jpeg"
        )

    @app.post("/answer")
    def answer(
        shown: Annotated[dict[str, str | None], Body(min_length=1)],
        name: Text,
        is_new: Annotated[bool, Body(alias="isNew")] = False,
    ) -> JSONResponse:
        return after(lambda: session.answer(shown, name, is_new))

    @app.post("/skip")
    def skip(picture: Text) -> JSONResponse:
        return after(lambda: session.skip(picture))

    @app.post("/class")
    def change_class(
        do: Annotated[Literal["add", "rename", "merge", "remove"], Body()],
        name: Text,
        to: Text = "",
    ) -> JSONResponse:
        return after(lambda: session.change_class(do, name, to))

    @app.post("/check")
    def check() -> JSONResponse:
        return after(session.start_check)

    @app.post("/undo")
    def undo(event: Annotated[int, Body(embed=True)]) -> JSONResponse:
        with session.lock:
            undone = session.undo(event)
            session.wait_a_moment()
            return state(preferred=next(iter(undone.get("pictures", ())), ""))

    @app.post("/save")
    def save(pictures: Annotated[Literal["none", "copy", "link"], Body(embed=True)]) -> list[str]:
        with saving:
            return [*map(str, Result.of(session).write(session.folder, pictures))]

    @app.get(f"/{TABLE}")
    def table() -> Response:
        write_rows(text := io.StringIO(), Result.of(session).table())
        return Response(text.getvalue(), media_type="text/csv")

    return app
