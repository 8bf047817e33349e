"""Connections through the proxies that `oc` takes: HTTP, HTTPS and SOCKS, with or without a password."""

import ssl
from typing import Any
from urllib.parse import unquote

import urllib3

from gpu_autoscale.model.errors import UserError

# With socks5://, `oc` has the proxy resolve the cluster's name, which often exists only behind it. urllib3 calls that
# socks5h.
_SOCKS_SCHEMES = {"socks5": "socks5h", "socks5h": "socks5h", "socks4": "socks4", "socks4a": "socks4a"}


def pool_manager(proxy: str, **options: Any) -> urllib3.PoolManager:
    """Direct connections if `proxy` is empty. `options` are for each connection pool."""
    if not proxy:
        return urllib3.PoolManager(**options)
    url = _parse(proxy)
    address = url._replace(auth=None, path=None)
    if url.scheme in _SOCKS_SCHEMES:
        from urllib3.contrib.socks import SOCKSProxyManager

        user, _, password = (url.auth or "").partition(":")
        address = address._replace(scheme=_SOCKS_SCHEMES[url.scheme])
        return SOCKSProxyManager(address.url, unquote(user) or None, unquote(password) or None, **options)
    login = urllib3.make_headers(proxy_basic_auth=unquote(url.auth)) if url.auth else None
    return urllib3.ProxyManager(address.url, proxy_headers=login, **options)


def proxy_name(proxy: str) -> str:
    """The proxy's address without its password, for messages."""
    return _parse(proxy)._replace(auth=None, path=None).url


def _parse(proxy: str) -> urllib3.util.Url:
    try:
        url = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
    except ValueError:  # its message would quote the password
        url = urllib3.util.Url()
    if not url.host or url.scheme not in ("http", "https", *_SOCKS_SCHEMES):
        raise UserError(
            "The proxy in the kubeconfig's proxy-url, or in HTTPS_PROXY, is not a valid address.",
            "Write it like http://HOST:PORT or socks5://USER:PASSWORD@HOST:PORT, with special characters %-encoded.",
        )
    return url


def tls_context() -> ssl.SSLContext:
    """Trusts as `oc` does: any certificate in a bundle, whether or not it is a root. It holds none yet."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context
