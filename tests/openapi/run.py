"""Sends requests generated from /openapi.json to a fresh gateway, $POSTERN_BIN.

It fails on a 5xx, or on a response that the document does not describe.
"""

import contextlib
import http.client
import http.server
import json
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

KEY = secrets.token_urlsafe(32)
CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
]


@contextlib.contextmanager
def run_gateway(directory):
    # Bound but not listening: as the egress proxy it refuses every delivery.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        settings = {
            "POSTERN_LISTEN": "127.0.0.1:0",
            "POSTERN_DATA_DIR": directory,
            "POSTERN_ADMIN_KEY": KEY,
            "POSTERN_ALLOW_DESTINATIONS": "127.0.0.0/8",
            "POSTERN_EGRESS_PROXY": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "POSTERN_LOG": "error",
        }
        command = [os.environ["POSTERN_BIN"], "serve"]
        with subprocess.Popen(
            command, env=settings, stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                yield re.search(r"127\.0\.0\.1:\d+", process.stdout.readline())[0]
            finally:
                process.kill()


def create_fixtures(address, receiver):
    """Makes one of each resource, and returns its id by the path that takes it."""

    def send_request(method, path, body):
        with contextlib.closing(http.client.HTTPConnection(address)) as connection:
            headers = {"authorization": f"Bearer {KEY}"}
            connection.request(method, f"/api/v2{path}", json.dumps(body), headers)
            response = connection.getresponse()
            result = json.load(response)
        assert response.status < 300, result
        return result

    send_request(
        "PUT", "/catalogue", {"networks": [{"chainId": 1, "finalityDepth": 2}]}
    )
    endpoint = send_request("POST", "/webhooks", {"url": receiver})
    message = send_request("POST", "/messages", {"type": "order.placed", "payload": {}})
    source = {"name": "code", "plugin": "github", "secrets": ["a secret"]}
    return {
        "/webhooks/{id}": endpoint["id"],
        "/events/{evtId}": message["events"][0]["evtId"],
        "/messages/{id}": message["id"],
        "/sources/{id}": send_request("POST", "/sources", source)["id"],
        "/tenants/{slug}": send_request("POST", "/tenants", {"slug": "other"})["id"],
        "/chains/{chainId}": "1",
    }


def main():
    handler = http.server.BaseHTTPRequestHandler
    receiver = http.server.HTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=receiver.serve_forever, daemon=True).start()
    receiver_url = f"http://127.0.0.1:{receiver.server_port}/"
    with tempfile.TemporaryDirectory() as directory, run_gateway(directory) as address:
        environment = {
            "SCHEMATHESIS_HOOKS": str(Path(__file__).resolve().with_name("hooks.py")),
            "PYTHONDONTWRITEBYTECODE": "1",
            "RECEIVER_URL": receiver_url,
            "KNOWN_IDS": json.dumps(create_fixtures(address, receiver_url)),
        }
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"http://{address}/openapi.json",
            f"--header=Authorization: Bearer {KEY}",
            f"--checks={','.join(CHECKS)}",
            "--phases=coverage,fuzzing",
            "--workers=1",
            "--max-examples=40",
            "--max-redirects=0",
            "--seed=1",
            "--no-shrink",
            "--suppress-health-check=all",
            "--warnings=off",
            *sys.argv[1:],
        ]
        return subprocess.call(command, env=environment, cwd=directory)


if __name__ == "__main__":
    sys.exit(main())
