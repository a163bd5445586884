"""The page's routes and guards, on Bottle. They only read."""

import hmac
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from bottle import Bottle, HTTPError, request, response

from edge.core.errors import UserError
from edge.page.display import Display
from edge.page.past import HistoryRenderer
from edge.report import history
from edge.report.messages import as_json

WRONG_PASSWORD_WAIT_S = 0.5
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# The report holds its own styles and pictures, so that it can be saved as one file. It has no script.
_REPORT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; frame-ancestors 'none'"


def page_app(display: Display, password: str | None, host_name: str) -> Bottle:
    app, guesses, renderer = Bottle(), threading.Lock(), HistoryRenderer()
    app.config["catchall"] = False  # the server then logs a fault, with passwords masked
    names = {"localhost", host_name, f"{host_name}.local"} if password else {"localhost"}

    @app.hook("before_request")
    def guard() -> None:
        if not _is_own_host(request.get_header("Host", ""), names):
            raise HTTPError(403, "Open this page by the device's IP address.")
        if password and request.auth:
            with guesses:  # one at a time, so that the wait limits all clients together
                if hmac.compare_digest(request.auth[1].encode(), password.encode()):
                    return
                time.sleep(WRONG_PASSWORD_WAIT_S)
        if password:
            challenge = {"WWW-Authenticate": 'Basic realm="livestock-edge", charset="UTF-8"'}
            raise HTTPError(401, "Give the page's password, with any user name.", headers=challenge)

    def file(name: str = "index", suffix: str = "html") -> bytes:
        beside = Path(history.__file__ if name == "charts" and suffix == "css" else __file__)
        return _typed(beside.with_name(f"{name}.{suffix}").read_bytes(), _TYPES[suffix])

    def past(form: str) -> bytes:
        try:
            html = renderer.render(display.site, form, request.query.since or "7d")
        except UserError as error:
            raise HTTPError(503, str(error)) from None
        _typed(html, "text/html; charset=utf-8")
        response.set_header("Content-Security-Policy", _REPORT_POLICY)
        return html

    def or_404(route: Callable[..., object]) -> Callable[..., object]:
        def guarded(**parts: str) -> object:
            with suppress(KeyError, FileNotFoundError):
                return route(**parts)
            raise HTTPError(404, "There is no such page.")

        return guarded

    app.install(or_404)
    app.get(["/", "/<name:re:[a-z]{1,20}>.<suffix:re:css|js>"])(file)
    app.get("/<form:re:report|charts>")(past)
    app.get("/status")(lambda: _typed(as_json(display.status()).encode()))
    app.get("/camera")(lambda: _typed(as_json(display.camera(request.query.name)).encode()))
    app.get("/snapshot")(lambda: _typed(display.snapshot(request.query.id), "image/jpeg"))
    app.default_error_handler = lambda error: _typed(error.body.encode(), "text/plain")
    return app


def _typed(body: bytes, content_type: str = "application/json") -> bytes:
    """Set the response's type and its protective headers, and return its body."""
    response.headers.update(_HEADERS | {"Content-Type": content_type})
    return body


def _is_own_host(host: str, names: set[str]) -> bool:
    """Any other name may be a web site's, pointed at this address to read the page through a browser."""
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return name in names or bool(ip_address(name))
    return False
