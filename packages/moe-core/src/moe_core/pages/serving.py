"""A server that only this machine's own pages and programs can use."""

import socket
import sys
import threading
import webbrowser
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from moe_core.errors import InputError
from moe_core.signals import exiting_on_termination

HOST = "127.0.0.1"

# A page can load nothing from anywhere else, and text that slipped into it could not run.
_POLICY = "default-src 'self'; img-src 'self' data:; media-src 'self' blob:; frame-ancestors 'none'"
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def _refusal(message: str, status: int = 400) -> Response:
    return JSONResponse({"error": message.encode(errors="replace").decode()}, status)


def create_app(page: Path) -> FastAPI:
    """An app that serves the folder `page`, and answers an InputError with {"error": its message}."""
    # FastAPI's own documentation pages load their scripts from the internet.
    app = FastAPI(docs_url=None, redoc_url=None)
    app.mount("/page", StaticFiles(directory=page))
    app.mount("/shared", StaticFiles(directory=Path(__file__).with_name("shared")))
    app.get("/", include_in_schema=False)(lambda: FileResponse(page / "index.html"))

    @app.middleware("http")
    async def only_local(request: Request, go_on: Callable[[Request], Awaitable[Response]]) -> Response:
        # Any site that the user has open can send requests here, also under a name of its own for this address.
        own = f"http://{request.headers.get('host')}"
        if request.url.hostname not in (HOST, "localhost") or request.headers.get("origin", own) != own:
            return _refusal(f"This server answers only its own page, at {HOST}.", 403)

        response = await go_on(request)
        response.headers.update(_HEADERS)
        return response

    @app.exception_handler(InputError)
    def explain(request: Request, error: InputError) -> Response:
        return _refusal(str(error))

    @app.exception_handler(RequestValidationError)
    def explain_field(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        return _refusal(f"{first['loc'][-1]}: {first['msg']}.")

    return app


async def read_upload(request: Request, most_bytes: int) -> bytes:
    """The request's body, which is a file."""
    content = bytearray()
    async for block in request.stream():
        content += block
        if len(content) > most_bytes:
            raise InputError(f"The file is larger than {most_bytes // 2**20} MiB. Give a smaller one.")
    return bytes(content)


def listen(port: int | None, usual_port: int) -> socket.socket:
    """A socket at `port`. Without one, at the usual port, or at any other if that is taken."""
    if port is None:
        with suppress(OSError):
            return socket.create_server((HOST, usual_port))
    try:
        return socket.create_server((HOST, port or 0))
    except (OSError, OverflowError):
        raise InputError(f"Port {port} cannot be used. Choose another, or leave it out.") from None


def serve(app: FastAPI, listening: socket.socket, open_browser: bool) -> None:
    """Print the page's address, and serve it until interrupted."""
    address = f"http://{HOST}:{listening.getsockname()[1]}"
    print(address, flush=True)
    print("Open that address in a browser. Ctrl-C stops the server.", file=sys.stderr)
    if open_browser:
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    with listening, suppress(KeyboardInterrupt), exiting_on_termination():
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listening])
