"""Who may see the page, and with which login."""

import hashlib
import secrets
import threading
import time
from collections.abc import Callable
from typing import Protocol

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from gpu_autoscale.cli.ui.visits import Visit
from gpu_autoscale.cluster.errors import ApiError
from gpu_autoscale.cluster.mirror import IDLE

MOST_VISITORS = 200


class Access(Protocol):
    def admit(self, request: Request) -> Visit | Response:
        """Raises an error that says what to do, for someone who may not come in."""


class WithToken:
    """On the user's own machine, where other users and other sites can reach loopback too."""

    def __init__(self, visit: Visit, address: str) -> None:
        self._visit, self._address, port = visit, address, address.rpartition(":")[2]
        self._hosts, self._cookie = {address, f"localhost:{port}"}, f"gpu-autoscale-{port}"
        self._token, self._session = secrets.token_urlsafe(24), secrets.token_urlsafe(24)
        self._once = ""

    def url(self) -> str:
        return f"http://{self._address}/?token={self._token}"

    def url_for_one_use(self) -> str:
        """For a browser's command line, which every user of the machine can read."""
        self._once = secrets.token_urlsafe(24)
        return f"http://{self._address}/?token={self._once}"

    def admit(self, request: Request) -> Visit | Response:
        if request.headers.get("host") not in self._hosts:  # a site that has pointed its own name at loopback
            raise ApiError(421, "This page does not answer under that name.", "Open the address that `ui` printed.")
        if given := request.query_params.get("token"):
            if _same(given, self._once):
                self._once, given = "", self._token
            if _same(given, self._token):
                response = RedirectResponse("/", 303)
                response.set_cookie(self._cookie, self._session, httponly=True, samesite="lax")
                return response
        if _same(request.cookies.get(self._cookie, ""), self._session):
            return self._visit
        cure = "Run `oc gpu-autoscale ui`, and open the address that it prints. Then this address works too."
        raise ApiError(403, "This browser has not been let in.", cure)


class BehindProxy:
    """In the cluster. The proxy in the same pod has logged the visitor in, and passes their token on."""

    def __init__(self, visit_with: Callable[[str], Visit]) -> None:
        self._visit_with, self._lock = visit_with, threading.Lock()
        self._visits: dict[bytes, tuple[float, Visit]] = {}

    def admit(self, request: Request) -> Visit:
        token = request.headers.get("x-forwarded-access-token", "").strip()
        if not token:
            raise ApiError(401, "You are not logged in.")
        key, now = hashlib.sha256(token.encode()).digest(), time.monotonic()
        with self._lock:
            self._visits = {each: kept for each, kept in self._visits.items() if now < kept[0] + IDLE}
            if key not in self._visits and len(self._visits) >= MOST_VISITORS:
                raise ApiError(503, f"{MOST_VISITORS} people have this page open.", "Try again in two minutes.")
            visit = self._visits[key][1] if key in self._visits else self._visit_with(token)
            self._visits[key] = (now, visit)
        return visit


def _same(given: str, secret: str) -> bool:
    return bool(secret) and secrets.compare_digest(given.encode(), secret.encode())
