"""`ui`"""

import socket
from contextlib import suppress

import click

from gpu_autoscale.cli import options
from gpu_autoscale.model.errors import UserError


@click.command("ui")
@click.option(
    "--listen", metavar="HOST:PORT", help="An address on loopback.  [default: 127.0.0.1:8790, or a free port]"
)
@click.option("--no-browser", is_flag=True, help="Only print the address.")
@click.option("--demo", is_flag=True, help="Show a simulated cluster, with a week of made-up history.")
@click.option("--behind-proxy", is_flag=True, help="For manifests/ui: use the token that the login proxy passes on.")
@options.source()
def command(source: options.ReadOptions, listen: str | None, no_browser: bool, demo: bool, behind_proxy: bool) -> None:
    """Serve a live page of pools, waiting work and cost.

    It reads with your own login and changes nothing. Only a browser that has opened the printed address can see it.
    """
    import gc
    import threading
    import webbrowser

    from gpu_autoscale.cli.output import say
    from gpu_autoscale.cli.ui.access import BehindProxy, WithToken
    from gpu_autoscale.cli.ui.demo import DemoVisit
    from gpu_autoscale.cli.ui.server import Site
    from gpu_autoscale.cli.ui.visits import ClusterVisit, Visit
    from gpu_autoscale.cluster.credentials import Login

    def visit_with(token: str = "") -> Visit:
        return ClusterVisit(
            Login(kubeconfig=source.kubeconfig or "", context=source.context or "", token=token), source
        )

    if source.snapshot:
        raise UserError("The page is live, so it cannot show a snapshot.", "Use `status --snapshot`, or `ui --demo`.")
    gc.set_threshold(100_000)  # each view of a large cluster makes a million objects
    listener = _listen(listen)
    with suppress(KeyboardInterrupt):
        if behind_proxy:
            say("Serving the login proxy.")
            Site(BehindProxy(visit_with)).serve(listener)
            return
        host, port = listener.getsockname()[:2]
        access = WithToken(
            DemoVisit() if demo else visit_with(), f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        )
        click.echo(access.url())
        say("Open that address. Ctrl-C ends it.", "dim")
        if not no_browser:
            threading.Thread(target=webbrowser.open, args=(access.url_for_one_use(),), daemon=True).start()
        Site(access, made_up=demo).serve(listener)


def _listen(address: str | None) -> socket.socket:
    """The usual port keeps an address that was sent to a colleague good for their own page."""
    host, _, port = (address or "127.0.0.1:8790").rpartition(":")
    host = {"localhost": "127.0.0.1", "[::1]": "::1"}.get(host, host)
    if host not in ("127.0.0.1", "::1") or not port.isdecimal() or int(port) > 65535:
        cure = "Give one like 127.0.0.1:8790. To share the page, use `install --ui`."
        raise UserError(
            f"--listen {address} is not a port on loopback, and the page shows all that your login may.", cure
        )
    try:
        return socket.create_server((host, int(port)), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if address is None:
            return socket.create_server((host, 0))
        raise UserError(f"Cannot listen on {address}: {error.strerror}.", "Choose another port.") from None
