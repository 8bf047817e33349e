"""The page's addresses, and what every answer has in common."""

import socket
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import parse_qsl

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from gpu_autoscale.cli.ui import views
from gpu_autoscale.cli.ui.access import Access, BehindProxy
from gpu_autoscale.cli.ui.visits import Visit
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.diagnose.wording import sentence
from gpu_autoscale.model.errors import UserError
from gpu_autoscale.model.quantities import MIB
from gpu_autoscale.model.reasons.machines import DOING
from gpu_autoscale.pages.environment import environment, render

LARGEST_FORM = 8 * MIB
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; "
    "img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_FILES = {"/style.css": ("text/css", "style.css", "ui/page.css"), "/page.js": ("text/javascript", "ui/page.js")}
View = Callable[[views.Asked], views.Page]


class Site:
    def __init__(self, access: Access, made_up: bool = False) -> None:
        self._access, self._pages = access, environment()
        self._pages.filters |= {"sentence": sentence}
        self._pages.globals |= {"address": views.address, "in_project": views.in_project, "DOING": DOING}
        self._pages.globals |= {"made_up": made_up, "behind_proxy": isinstance(access, BehindProxy)}

    def serve(self, listener: socket.socket) -> None:
        """Until interrupted. No request is logged, as the first one holds the token."""
        shown = {"/": views.now, "/why": views.why, "/why/{subject:path}": views.why, "/history": views.past}
        shown |= {"/findings": views.findings}
        routes = [Route(path, self._endpoint(view)) for path, view in shown.items()]
        routes += [Route("/fit", self._endpoint(views.fit), methods=["GET", "POST"])]
        routes += [Route(path, self._file) for path in _FILES]
        routes += [Route("/{rest:path}", self._endpoint(_not_found))]
        options = uvicorn.Config(Starlette(routes=routes), log_level="error", server_header=False, lifespan="off")
        uvicorn.Server(options).run([listener])

    def _file(self, request: Request) -> Response:
        media_type, *names = _FILES[request.url.path]
        return Response("\n".join(render(self._pages, name) for name in names), 200, _HEADERS, media_type)

    def _endpoint(self, view: View) -> Callable[[Request], Awaitable[Response]]:
        async def answer(request: Request) -> Response:
            fields = {"subject": "", **request.query_params, **request.path_params}
            project = fields.get("project", "").strip()
            try:
                visit = await run_in_threadpool(self._access.admit, request)
                if isinstance(visit, Response):
                    response = visit
                else:
                    asked = views.Asked(visit, _checked(project), fields | await _form(request))
                    response = await run_in_threadpool(self._show, view, asked)
            except UserError as error:
                response = self._error(error, project)
            response.headers.update(_HEADERS)
            return response

        return answer

    def _show(self, view: View, asked: views.Asked) -> Response:
        name, values = view(asked)
        common = {"view": name, "project": asked.project, "projects": asked.visit.projects(), "own": ""}
        page = render(self._pages, f"ui/{name}.html", **common | values)
        threading.Thread(target=_read_ahead, args=(asked.visit, asked.project), daemon=True).start()
        return HTMLResponse(page)

    def _error(self, error: UserError, project: str) -> Response:
        status = (error.status or 502) if isinstance(error, ApiError) else 404
        common = {"view": "error", "project": project, "projects": (), "own": ""}
        return HTMLResponse(render(self._pages, "ui/error.html", error=error, status=status, **common), status)


def _read_ahead(visit: Visit, project: str) -> None:
    """So that whichever view comes next is quick."""
    for read in (visit.moment, visit.record):
        with suppress(UserError):
            read(project)


def _checked(project: str) -> str:
    if project and not views.NAMESPACE.fullmatch(project):
        raise ApiError(400, f"{project[:70]!r} is not the name of a project.", "`oc projects` lists yours.")
    return project


async def _form(request: Request) -> dict[str, str]:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_FORM:
            cure = "Paste only the workload, or use `oc gpu-autoscale fit -f`."
            raise ApiError(413, f"The manifest is larger than {LARGEST_FORM // MIB} MiB.", cure)
    return dict(parse_qsl(body.decode(errors="replace")))


def _not_found(asked: views.Asked) -> views.Page:
    raise UserError("There is no such page.", "Choose a view above.")
