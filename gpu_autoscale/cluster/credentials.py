"""Where the cluster is and who we are. The only module that uses the `kubernetes` package."""

# mypy: disallow-untyped-calls=false

import contextlib
import copy
import os
import ssl
import threading
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote

import urllib3
import yaml
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject, should_bypass_proxies
from kubernetes.config import ConfigException, incluster_config, kube_config

from gpu_autoscale.cluster.proxies import pool_manager, tls_context
from gpu_autoscale.model.base import Frozen
from gpu_autoscale.model.errors import UserError

LOG_IN = "Log in with `oc login`, or set KUBECONFIG."
_POD_NAMESPACE = Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace")
RELOAD_GAP = 1.0  # seconds between reloads, because every watch gets the same 401 at once
_CONNECTIONS = 40  # each watch keeps one


class Login(Frozen, frozen=True, kw_only=True):
    """The connection flags of `oc`. What is left empty comes from the kubeconfig, or from the pod."""

    kubeconfig: str = ""
    context: str = ""
    server: str = ""
    token: str = ""
    certificate_authority: str = ""
    insecure: bool = False

    def __repr__(self) -> str:
        return f"Login(context={self.context!r}, server={self.server!r})"


class Credentials:
    def __init__(self, login: Login) -> None:
        self._login = login
        self._lock = threading.Lock()
        self._loaded_at = time.monotonic()
        self.context = login.context
        self.namespace = ""
        self.in_pod = False
        self.proxy_url = ""  # the kubeconfig's
        self.impersonation: list[tuple[str, str]] = []  # headers
        self._configuration = self._load()
        self.server: str = self._configuration.host.rstrip("/")
        self.connections = self._connect()

    def authorization(self) -> str:
        """The Authorization header, or nothing where a client certificate does its job."""
        with self._lock:
            # A token file can be missing for a moment while it is replaced. The old token still serves.
            with contextlib.suppress(ConfigException, OSError):
                self._configuration.get_api_key_with_prefix("BearerToken")  # renews a token that is due
            return str(self._configuration.api_key.get("BearerToken", "")).strip()

    @property
    def proxy(self) -> str:
        """As in `oc`, the kubeconfig's proxy is always used, and the environment's not for loopback or NO_PROXY."""
        if self.proxy_url:
            return self.proxy_url
        exempt = f"{self._configuration.no_proxy or ''},localhost,127.0.0.0/8,::1"
        return "" if should_bypass_proxies(self.server, exempt) else str(self._configuration.proxy or "")

    def reload(self) -> None:
        """Pick up a rotated token or certificate, but never follow a kubeconfig to another cluster."""
        with self._lock:
            if time.monotonic() - self._loaded_at < RELOAD_GAP:
                return
            self._loaded_at = time.monotonic()
            try:
                configuration = self._load()
            except UserError:
                return
            if configuration.host.rstrip("/") == self.server:
                self._configuration = configuration
                self.connections = self._connect()

    def _connect(self) -> urllib3.PoolManager:
        # The library works out the TLS options. Its own proxy support sends no password.
        direct = copy.copy(self._configuration)
        direct.proxy, direct.connection_pool_maxsize = None, _CONNECTIONS
        options = RESTClientObject(direct).pool_manager.connection_pool_kw
        if direct.verify_ssl:
            options["ssl_context"] = _trust(options)
        else:
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        return pool_manager(self.proxy, **options)

    def _load(self) -> Any:
        login, configuration = self._login, Configuration()
        paths = login.kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
        try:
            merged = kube_config.KubeConfigMerger(paths)
            if merged.config is not None:
                self._load_kubeconfig(merged, configuration)
            elif "KUBERNETES_SERVICE_HOST" in os.environ and not login.kubeconfig:
                incluster_config.load_incluster_config(configuration)
                self.in_pod, self.namespace = True, _POD_NAMESPACE.read_text().strip()
            elif not login.server:
                raise UserError(f"No cluster is configured: there is no kubeconfig at {paths}.", LOG_IN)
        except (ConfigException, OSError) as error:
            raise UserError(f"The cluster's credentials cannot be loaded: {str(error).rstrip('.')}.", LOG_IN) from None
        except (yaml.YAMLError, ValueError, TypeError, KeyError, AttributeError):
            # The parser's own message would quote the file, tokens included.
            raise UserError(f"{paths} is not a valid kubeconfig.", LOG_IN) from None
        _apply_flags(login, configuration)
        return configuration

    def _load_kubeconfig(self, merged: Any, configuration: Any) -> None:
        # The first file that names a context wins, as in `oc`. The library would take the last.
        named = (file.get("current-context") for file in merged.config_files.values())
        known = [context["name"] for context in merged.config.value.get("contexts") or ()]
        if self.context not in known:  # a replaced kubeconfig may call its context something else
            self.context = self._login.context or next(filter(None, named), "")
        if not self.context:
            raise UserError("No cluster is configured: the kubeconfig has no current context.", LOG_IN)
        loader = kube_config.KubeConfigLoader(merged.config, active_context=self.context, config_base_path=None)
        loader.load_and_set(configuration)
        context = loader.current_context["context"]
        self.namespace = context.get("namespace") or ""
        self.proxy_url = str(_entry(merged, "cluster", context).get("proxy-url") or "")
        user = _entry(merged, "user", context)
        self.impersonation = [] if self._login.token else _impersonation_headers(user)
        plugin = user.get("exec")
        if plugin and not (configuration.api_key or configuration.cert_file or self._login.token):
            raise UserError(f"The kubeconfig's login command, {plugin.get('command')}, gave no credentials.", LOG_IN)


def _entry(merged: Any, kind: str, context: Any) -> dict[str, Any]:
    """The cluster or the user that the context names."""
    entry = merged.config[f"{kind}s"].get_with_name(context.get(kind), safe=True)
    return dict(entry.value.get(kind) or {}) if entry else {}


def _impersonation_headers(user: dict[str, Any]) -> list[tuple[str, str]]:
    """The library ignores `as`, so we would act with other rights than `oc` does."""
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    for key, values in (user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return [(name, str(value)) for name, value in headers if value]


def _apply_flags(login: Login, configuration: Any) -> None:
    if login.token:
        configuration.api_key = {"BearerToken": f"Bearer {login.token}"}
        configuration.cert_file = configuration.key_file = None  # the server would go by the certificate
    if login.certificate_authority:
        configuration.ssl_ca_cert = login.certificate_authority
    if login.insecure:
        configuration.verify_ssl = False
    if login.server:
        configuration.host = login.server if "://" in login.server else f"https://{login.server}"
    if login.token or login.server:
        configuration.refresh_api_key_hook = None  # it would put the kubeconfig's values back


def _trust(options: dict[str, Any]) -> ssl.SSLContext:
    """Takes the certificates out of `options`: urllib3 would load them again while other threads use the context."""
    context = tls_context()
    file, data, own, key = (options.pop(name, None) for name in ("ca_certs", "ca_cert_data", "cert_file", "key_file"))
    try:
        if file or data:
            context.load_verify_locations(file, cadata=data)
        else:
            context.load_default_certs()
        if own:
            context.load_cert_chain(own, key)
    except OSError as error:
        cause = f"The certificates in the kubeconfig cannot be read: {error.strerror}."
        raise UserError(cause, "Log in again with `oc login`.") from None
    return context
