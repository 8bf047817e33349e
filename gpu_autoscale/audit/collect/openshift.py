"""Finds the cluster's own metrics through the user's `oc` login."""

from gpu_autoscale.audit.collect.prometheus import Prometheus
from gpu_autoscale.cluster.oc import Oc
from gpu_autoscale.model.errors import UserError

WITHIN_ROUTE = 28  # seconds; the router cuts a request at 30


def cluster_prometheus(oc: Oc, authorities: str, timeout: float) -> Prometheus:
    # Imported here because it is slow to import, and `--prometheus` has no use for it.
    from gpu_autoscale.cluster.credentials import Credentials, Login

    def token() -> str:
        """Not `oc whoami --show-token`: that knows nothing of a login by an exec plugin, such as external OIDC."""
        scheme, _, value = credentials.authorization().partition(" ")
        return value if scheme == "Bearer" else ""

    try:
        host = oc.route_host("openshift-monitoring", "thanos-querier")
        credentials = Credentials(Login(kubeconfig=oc.kubeconfig or "", context=oc.context or ""))
        if not token():
            raise UserError("This login has no token, and the cluster's metrics need one.", "Log in with `oc login`.")
    except UserError as error:
        raise UserError(error.cause, f"{error.cure} Or name a Prometheus with --prometheus URL.".strip()) from None
    authorities = authorities or _router_authority(oc)
    return Prometheus(f"https://{host}", token, authorities, min(timeout, WITHIN_ROUTE), credentials.proxy_url)


def _router_authority(oc: Oc) -> str:
    """Routes are signed by the cluster's own authority unless it was replaced. The API server vouches for that."""
    try:
        published = oc.get("configmap", "default-ingress-cert", "openshift-config-managed") or {}
    except UserError:  # not every user may read it, and the system's authorities may do
        return ""
    return str(published.get("data", {}).get("ca-bundle.crt", ""))
