"""What `zsl review` and `zsl serve` share: the socket, the checks on each request, and errors."""

import asyncio
import ipaddress
import secrets
import socket
import time
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

import common
from common.errors import UserError, one_line

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
# A body may pause for this long, and must otherwise keep up this many bytes a second.
PAUSE_SECONDS, LEAST_RATE = 5, 20_000
# How long Ctrl-C waits for the requests in hand.
CLOSING_SECONDS = 10


def listening(host: str, port: int) -> socket.socket:
    """A `port` of 0 is any free one."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or one_line(error)
        raise UserError(f"cannot listen on --host={host} --port={port}: {reason}") from None
    # Otherwise a small answer may wait 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _as_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    return address.is_loopback if (address := _as_address(host)) else host.lower() == "localhost"


def address_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    host = socket.gethostname() if ipaddress.ip_address(host).is_unspecified else host
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def refusal(status: int, message: str, **headers: str) -> JSONResponse:
    return JSONResponse({"detail": message}, status, headers)


@dataclass(frozen=True)
class Guard:
    """Refuses a request before its body is read."""

    app: ASGIApp
    # Empty needs none.
    token: str
    # Patterns of the paths that need no token.
    public: tuple[str, ...]
    # Beside localhost and addresses in numbers, which no other site can take over. None is any.
    host_names: tuple[str, ...] | None
    most_bytes: int

    def _is_own_host(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        is_named = self.host_names is None or name in ("localhost", *self.host_names)
        return is_named or bool(_as_address(name))

    def _too_large(self) -> str:
        return f"the request is over the limit of {self.most_bytes / 1e6:g} MB"

    def _refusal(self, request: Request) -> JSONResponse | None:
        headers, path = request.headers, request.scope["path"]
        if not self._is_own_host(host := headers.get("host", "")):
            return refusal(403, "the Host header does not name this machine")
        if headers.get("origin") not in (None, f"http://{host}", f"https://{host}"):
            return refusal(403, "requests from other sites are refused")
        given = headers.get("authorization", "").removeprefix("Bearer ")
        given = request.query_params.get("token", given)
        is_guarded = self.token and not any(fnmatchcase(path, each) for each in self.public)
        if is_guarded and not secrets.compare_digest(given.encode(), self.token.encode()):
            return refusal(401, "the token is missing or wrong", **{"WWW-Authenticate": "Bearer"})
        if int(headers.get("content-length", 0)) > self.most_bytes:
            return refusal(413, self._too_large())
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received, is_whole, deadline = 0, False, time.monotonic() + PAUSE_SECONDS

        async def counting() -> Message:
            """A body that comes in chunks states no length."""
            nonlocal received, is_whole, deadline
            try:
                async with asyncio.timeout(None if is_whole else deadline - time.monotonic()):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, "the upload stalled", {"Connection": "close"}) from None
            size, is_whole = len(message.get("body", b"")), not message.get("more_body")
            deadline = min(deadline + size / LEAST_RATE, time.monotonic() + PAUSE_SECONDS)
            if (received := received + size) > self.most_bytes:
                raise HTTPException(413, self._too_large())
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        await (self._refusal(Request(scope)) or self.app)(scope, counting, with_headers)


def application(title: str, **options: Any) -> FastAPI:
    """Bad input gets a 4xx with its cause under `detail`."""
    # The pages of documentation would load scripts from elsewhere.
    app = FastAPI(title=title, version=common.__version__, docs_url=None, redoc_url=None, **options)

    @app.exception_handler(UserError)
    def of_user(request: Request, error: UserError) -> JSONResponse:
        return refusal(400, one_line(error))

    @app.exception_handler(RequestValidationError)
    def of_shape(request: Request, error: RequestValidationError) -> JSONResponse:
        return refusal(422, first_fault(error.errors()))

    return app


def first_fault(errors: Any) -> str:
    """Of those that pydantic found, without the input, which may be huge."""
    place = ".".join(str(part) for part in errors[0]["loc"] if part != "body")
    return f"{place or 'the body'}: {errors[0]['msg']}"


def server_for(guard: Guard) -> uvicorn.Server:
    """Its `run([listener])` ends on Ctrl-C, once the requests in hand are answered."""
    # The log of requests would hold the token.
    options = {"access_log": False, "log_level": "warning", "lifespan": "off", "ws": "none"}
    options["timeout_graceful_shutdown"] = CLOSING_SECONDS
    return uvicorn.Server(uvicorn.Config(guard, interface="asgi3", **options))  # type: ignore[arg-type]
