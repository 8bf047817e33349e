"""A client for Prometheus's query API, which Thanos serves too. It is the audit's only use of the network."""

import math
import re
import ssl
from collections.abc import Callable, Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlencode
from urllib.request import getproxies, proxy_bypass

import msgspec
import numpy as np
import tenacity
import urllib3

from gpu_autoscale.audit.history.series import Samples
from gpu_autoscale.audit.history.window import MINUTE, AuditWindow
from gpu_autoscale.cluster.proxies import pool_manager, tls_context
from gpu_autoscale.model.errors import UserError

PARALLEL_QUERIES = 3
SHORTEST_QUERY = 90  # minutes; a query that is too heavy is halved, down to this
MAX_ANSWER_BYTES = 2**30
_FORM = {"Content-Type": "application/x-www-form-urlencoded"}
Merge = Callable[[float, float], float]
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")  # where compression costs more time than it saves


class InstantSample(NamedTuple):
    """One series of an instant query."""

    labels: Mapping[str, str]
    value: float


class _ResponseSeries(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, str] = (0, "NaN")
    values: msgspec.Raw = msgspec.Raw(b"[]")


class _ResponseData(msgspec.Struct):
    result: list[_ResponseSeries] | None = None


class _Response(msgspec.Struct):
    status: str
    data: _ResponseData | list[dict[str, str]] | None = None
    error: str = ""
    warnings: list[str] | None = None


class _TransientError(UserError):
    """The same query may succeed in a moment."""


class _QueryTooLarge(UserError):
    """A query over less time may succeed."""


class Prometheus:
    def __init__(
        self,
        url: str,
        token: str | Callable[[], str] = "",
        authorities: str = "",
        timeout: float = 120,
        proxy: str = "",
    ) -> None:
        """`token` is a function where it can expire during an audit.

        `authorities` holds PEM certificates to trust beside the system's. `proxy` replaces the environment's.
        """
        address = _parse_address(url)
        self.url = address._replace(auth=None).url.rstrip("/")
        self.warnings: set[str] = set()
        self._timeout = timeout
        self._cancelled = False
        self._too_long: dict[str, int] = {}  # minutes by query, so that what was too heavy is not tried every day
        encoding = {"Accept-Encoding": "identity" if address.host in _LOOPBACK else "gzip"}
        self._address, self._token = address, token
        self._headers = {**_FORM, **encoding}
        self._authorization()  # so that a malformed token is refused at once
        self._http = _connections(address, authorities, proxy)

    def _authorization(self) -> dict[str, str]:
        return _credentials(self._address, self._token() if callable(self._token) else self._token)

    def cancel(self) -> None:
        """Makes the other threads stop at their next query."""
        self._cancelled = True

    def over_time(self, query: Callable[[int], str], minutes: int, at: int, merge: Merge) -> list[InstantSample]:
        """`query` looks back a number of minutes. If that is too heavy, `merge` joins the values of two halves."""
        if (answer := self._unless_too_long("query", minutes, query=query(minutes), time=at - 1)) is not None:
            found = (InstantSample(each.metric, float(each.value[1])) for each in answer)
            return [fact for fact in found if math.isfinite(fact.value)]
        half, whole = minutes // 2, dict[frozenset[tuple[str, str]], InstantSample]()
        earlier = self.over_time(query, minutes - half, at - half * MINUTE, merge)
        for labels, value in (*earlier, *self.over_time(query, half, at, merge)):
            before = whole.get(key := frozenset(labels.items()))
            whole[key] = InstantSample(labels, merge(before.value, value) if before else value)
        return list(whole.values())

    def _unless_too_long(self, path: str, minutes: int, **fields: str | int) -> list[_ResponseSeries] | None:
        kind = re.sub(r"\[\d+m\]", "", str(fields["query"]))
        if minutes >= self._too_long.get(kind, math.inf):
            return None
        try:
            return self._query(path, **fields)
        except _QueryTooLarge:
            if minutes < 2 * SHORTEST_QUERY:
                raise
            self._too_long[kind] = minutes
            return None

    def series(self, selector: str, start: int, end: int) -> list[Mapping[str, str]]:
        """Labels alone, from the index. That is cheap, and may add series from an hour or two on either side."""
        return [each.metric for each in self._query("series", **{"match[]": selector}, start=start, end=end)]

    def history(self, query: str, window: AuditWindow, minutes: range) -> list[Samples]:
        """The query's value in the last second of each step, so that `[1m]` means that minute in Prometheus 2 and 3."""
        step = minutes.step * MINUTE
        start, end = (window.time(minute) + step - 1 for minute in (minutes[0], minutes[-1]))
        answer = self._unless_too_long(
            "query_range", minutes.stop - minutes.start, query=query, start=start, end=end, step=step
        )
        if answer is None:
            half = len(minutes) // 2
            return _joined(self.history(query, window, minutes[:half]), self.history(query, window, minutes[half:]))
        found = (_samples(each, window.start + step) for each in answer)
        return [series for series in found if len(series.minutes)]

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(_TransientError),
        stop=tenacity.stop_after_attempt(3),
        wait=tenacity.wait_random_exponential(0.5),
        reraise=True,
    )
    def _query(self, path: str, **fields: str | int) -> list[_ResponseSeries]:
        if self._cancelled:
            raise UserError("The audit has stopped.")
        status, body = self._post(f"{self.url}/api/v1/{path}", fields | {"timeout": math.ceil(self._timeout)})
        try:
            answer = msgspec.json.decode(body, type=_Response)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise self._http_error(status, "") from None
        if status != 200 or answer.status != "success" or answer.data is None:
            raise self._http_error(status, answer.error[:300])
        self.warnings.update(text[:300] for text in answer.warnings or () if not text.startswith("PromQL "))
        if isinstance(answer.data, list):  # the series endpoint gives labels alone
            return [_ResponseSeries(labels) for labels in answer.data]
        return answer.data.result or []

    def _post(self, url: str, fields: Mapping[str, str | int]) -> tuple[int, bytes]:
        try:
            response = self._http.request(
                "POST",
                url,
                body=urlencode(fields),
                headers=self._headers | self._authorization(),
                timeout=urllib3.Timeout(connect=min(10, self._timeout), read=self._timeout),
                retries=False,
                redirect=False,
                preload_content=False,
            )
            body = response.read(MAX_ANSWER_BYTES)
        except urllib3.exceptions.HTTPError as error:
            raise self._connection_error(error) from None
        if len(body) >= MAX_ANSWER_BYTES:
            response.close()
            raise _QueryTooLarge(f"{self.url} sent an answer of over 1 GiB.", "Audit one cluster at a time.")
        return response.status, body

    def _connection_error(self, error: Exception) -> UserError:
        if isinstance(error, urllib3.exceptions.ReadTimeoutError):
            return _QueryTooLarge(
                f"{self.url} did not answer within {self._timeout:g} s.", "Raise --timeout, or try later."
            )
        if isinstance(error, urllib3.exceptions.SSLError):
            cure = "Name the authority that signed its certificate with --prometheus-ca FILE."
            return UserError(f"Could not verify {self.url}: {error}.", cure)
        kind = _TransientError if isinstance(error, urllib3.exceptions.ProtocolError) else UserError
        return kind(f"Could not reach {self.url}: {error.__cause__ or error}.", "Check the address and the network.")

    def _http_error(self, status: int, error: str) -> UserError:
        cause = f"{self.url} answered {status}" + (f": {error}." if error else ".")
        if status == 401:
            return UserError(cause, "Log in again with `oc login`; with --prometheus, give --prometheus-token-file.")
        if status == 403:
            grant = "oc adm policy add-cluster-role-to-user cluster-monitoring-view USER"
            return UserError(cause, f"Ask an administrator for the right to read metrics: `{grant}`.")
        if status == 504 or any(sign in error for sign in ("too many samples", "timed out", "exceeded", "deadline")):
            return _QueryTooLarge(cause, "Try when Prometheus is less busy, or raise its query limits.")
        if status == 429 or status >= 500:
            return _TransientError(cause, "Try again later.")
        return UserError(cause, "" if error else "That is not a Prometheus query API. Check the address.")


def _parse_address(url: str) -> urllib3.util.Url:
    try:
        address = urllib3.util.parse_url(url.strip())
    except ValueError:
        address = urllib3.util.Url()
    if address.scheme not in ("http", "https") or not address.host:
        raise UserError("The Prometheus address is not a URL.", "Write it like https://prometheus.example.com:9090.")
    return address._replace(path=(address.path or "").rstrip("/").removesuffix("/api/v1"), query=None, fragment=None)


def _credentials(address: urllib3.util.Url, token: str) -> dict[str, str]:
    if not token:
        return urllib3.make_headers(basic_auth=unquote(address.auth)) if address.auth else {}
    if not (token.isascii() and token.isprintable()):
        raise UserError("The token is not one line of plain text.", "Give a file that holds the token alone.")
    return {"Authorization": f"Bearer {token}"}


def _connections(address: urllib3.util.Url, authorities: str, proxy: str) -> urllib3.PoolManager:
    trust = None
    if address.scheme == "https":
        trust = tls_context()
        trust.load_default_certs()
        try:
            if authorities:
                trust.load_verify_locations(cadata=authorities)
        except (ssl.SSLError, TypeError):
            raise UserError("The certificate authority cannot be read.", "Give certificates in PEM form.") from None
    if not proxy and not proxy_bypass(address.netloc or ""):
        proxy = getproxies().get(address.scheme or "", "")
    return pool_manager(proxy, maxsize=PARALLEL_QUERIES, ssl_context=trust)


def _samples(series: _ResponseSeries, origin: int) -> Samples:
    # One flat row of numbers decodes several times faster than `[[time,"value"],...]`, and there are millions.
    row = bytes(series.values).translate(None, b'[]"')
    if b"N" in row or b"I" in row:  # NaN or Inf, which JSON has no numbers for
        row = re.sub(rb"NaN|[+-]?Inf", b"null", row)
    try:
        numbers = msgspec.json.decode(b"[%b]" % row, type=list[float | None])
        times, values = np.array(numbers, dtype=np.float64).reshape(-1, 2).T
    except (msgspec.DecodeError, ValueError):
        raise UserError("Prometheus sent samples that are not numbers.", "Check the address.") from None
    recorded = np.isfinite(values)
    return Samples(series.metric, np.rint((times[recorded] - origin) / MINUTE).astype(np.int64), values[recorded])


def _joined(earlier: list[Samples], later: list[Samples]) -> list[Samples]:
    whole = {frozenset(series.labels.items()): series for series in earlier}
    for series in later:
        key = frozenset(series.labels.items())
        if head := whole.get(key):
            minutes, values = np.append(head.minutes, series.minutes), np.append(head.values, series.values)
            series = Samples(series.labels, minutes, values)
        whole[key] = series
    return list(whole.values())
