"""OpenShift AI's two webhooks on Notebooks, as far as they bear on a write to an annotation."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.tools import until

CONNECTIONS, PROFILE = "opendatahub.io/connections", "opendatahub.io/hardware-profile-name"


def _review(request, plane, profiles):
    annotations = request["object"]["metadata"].get("annotations", {})
    if secret := annotations.get(CONNECTIONS):
        wanted = {"verb": "get", "resource": "secrets", "namespace": request["namespace"], "name": secret}
        who = {"user": request["userInfo"]["username"], "groups": request["userInfo"]["groups"]}
        review = {"spec": who | {"resourceAttributes": wanted}}
        if not plane.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"]["allowed"]:
            return {"allowed": False, "status": {"code": 403, "message": f"no permission for secret {secret}"}}
    if PROFILE not in annotations:
        return {"allowed": True}
    patch = [{"op": "add", "path": "/spec/template/nodeSelector", "value": profiles[annotations[PROFILE]]}]
    return {"allowed": True, "patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(patch).encode()).decode()}


@contextmanager
def notebook_webhooks(plane, namespace, profiles):
    """`profiles` has each hardware profile's node selector, and may change."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            body = json.dumps(review | {"response": _review(request, plane, profiles) | {"uid": request["uid"]}})
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(plane.ca, plane.key)  # the API server's own certificate is for loopback
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        rule = {"apiGroups": ["kubeflow.org"], "apiVersions": ["v1"], "resources": ["notebooks"]}
        hook = {
            "name": "notebook.opendatahub.io",
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [rule | {"operations": ["CREATE", "UPDATE"]}],
            "clientConfig": {
                "url": f"https://127.0.0.1:{server.server_port}/",
                "caBundle": base64.b64encode(plane.ca.read_bytes()).decode(),
            },
        }
        plane.create({"kind": "MutatingWebhookConfiguration", "metadata": {"name": namespace}, "webhooks": [hook]})
        metadata = {"name": "probe", "annotations": {PROFILE: next(iter(profiles))}}
        probe = {"apiVersion": "kubeflow.org/v1", "kind": "Notebook", "metadata": metadata, "spec": {"template": {}}}
        path = f"{plane.path('Notebook', namespace=namespace)}?dryRun=All"
        until("the webhook", lambda: plane.call("POST", path, probe)["spec"]["template"])
        try:
            yield
        finally:
            plane.delete("MutatingWebhookConfiguration", namespace)
            server.shutdown()
