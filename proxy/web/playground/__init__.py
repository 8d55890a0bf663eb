"""The chat page: its files, its settings, its caller and its Markdown. For all else it uses the public API.

It is the reference client, in plain ES modules under `static/`. `view/` draws, and `logic/` never touches the document.
A page that borrows from it may also use these calls:

- `GET /playground/config` gives the names of endpoints, question tools and credential headers.
- `GET /playground/caller` gives the user's `name`, `role` and `owners`, which are digests that one user's tokens share.
  It also has the `failure_codes`, and the time limits of the `routes`.
- `POST /playground/render` turns `texts` into `html`. It leaves HTML, images and reference links as text, and links
  only to `http`, `https` and `mailto`. A text that is too long or slow stays plain.
"""

import re
from pathlib import Path

from aiohttp import web

from proxy.web.playground.caller import serve_caller
from proxy.web.playground.config import serve_config
from proxy.web.playground.rendering import Renderer

_STATIC = Path(__file__).parent / "static"
# Not `mimetypes`, which on Windows may call a script plain text.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_FILES = [path.relative_to(_STATIC).as_posix() for path in _STATIC.rglob("*") if path.suffix in _TYPES]
_HEADERS = {
    "Cache-Control": "no-cache",
    "Referrer-Policy": "same-origin",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types markdown"
    ),
}


async def _file(request: web.Request) -> web.StreamResponse:
    path = _STATIC / request.match_info.get("file", "index.html")
    return web.FileResponse(path, headers=_HEADERS | {"Content-Type": f"{_TYPES[path.suffix]}; charset=utf-8"})


async def _to_the_page(request: web.Request) -> web.StreamResponse:
    # Relative, like every address in the page, so that it works behind a path prefix.
    raise web.HTTPFound("playground/")


def add_routes(app: web.Application) -> None:
    renderer = Renderer()
    app.on_cleanup.append(renderer.close)
    app.router.add_get("/", _to_the_page)
    app.router.add_get("/playground", _to_the_page)
    app.router.add_get("/playground/", _file)
    app.router.add_get("/playground/config", serve_config)
    app.router.add_get("/playground/caller", serve_caller)
    app.router.add_post("/playground/render", renderer.serve)
    # The route names every file, so no other path can reach the disk.
    app.router.add_get("/playground/{file:" + "|".join(map(re.escape, _FILES)) + "}", _file)
