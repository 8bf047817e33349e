"""What stands in front of a real Prometheus: a router that checks tokens, and sometimes fails."""

import json
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import urllib3


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.authorizations.add(self.headers["Authorization"])

        def forward():
            headers = {"Content-Type": self.headers["Content-Type"]}
            answer = urllib3.request("POST", self.server.upstream + self.path, body=body, headers=headers)
            return answer.status, answer.json()

        self._send(self.server.rule(dict(parse_qsl(body.decode())), forward))

    def _send(self, answer):
        if answer:
            status, content = answer
            body = content.encode() if isinstance(content, str) else json.dumps(content).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Location", "/login")
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def front(upstream, rule=lambda fields, forward: forward(), certificate=None):
    """`rule` gives a status and a body, or None to drop the connection."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.upstream, server.rule, server.authorizations = upstream, rule, set()
        server.host = f"127.0.0.1:{server.server_port}"
        server.url = f"{'https' if certificate else 'http'}://{server.host}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def self_signed(folder, file="router.crt", signed_by=None):
    certificate = folder / file
    signer = ("-CA", signed_by, "-CAkey", signed_by.with_suffix(".key")) if signed_by else ()
    key = (
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:prime256v1",
        "-nodes",
        "-keyout",
        certificate.with_suffix(".key"),
    )
    name = ("-subj", f"/CN={file}", "-addext", "subjectAltName=IP:127.0.0.1")
    subprocess.run(
        ["openssl", "req", "-x509", *key, *name, *signer, "-out", certificate], check=True, capture_output=True
    )
    return certificate
