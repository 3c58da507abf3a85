"""Verifies deliveries, applies each event once and, given an API key, sends receipts.

pip install -r requirements.txt
WEBHOOK_SECRET=whsec_... POSTERN_KEY=... python receiver.py
"""

import base64
import hashlib
import hmac
import json
import os
import sys
import urllib.request
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

from standardwebhooks.webhooks import Webhook, WebhookVerificationError

SECRET = base64.b64decode(os.environ["WEBHOOK_SECRET"].rpartition("_")[2] + "==")
GATEWAY = os.environ.get("POSTERN_URL", "http://127.0.0.1:8420")
API_KEY = os.environ.get("POSTERN_KEY")

# In production, insert the id into a table in the transaction that applies the event.
applied: set[str] = set()


def send_receipt(headers: dict[str, str], body: bytes) -> None:
    # In the order in which they are signed.
    receipt = {
        "deliveryId": headers["webhook-delivery-id"],
        "endpointId": headers["webhook-endpoint-id"],
        "evtId": headers["webhook-id"],
        "innerEventHash": "sha256:" + hashlib.sha256(body).hexdigest(),
    }
    signed = "\n".join(["dalp.whr.v1", *receipt.values()]).encode()
    receipt["consumerSignature"] = hmac.digest(SECRET, signed, "sha256").hex()
    request = urllib.request.Request(
        f"{GATEWAY}/api/v2/webhook-receipts",
        data=json.dumps(receipt).encode(),
        headers={"Authorization": f"Bearer {API_KEY}"},
    )
    try:
        urllib.request.urlopen(request, timeout=5).close()
    except OSError as error:
        print("the receipt was not taken:", error, file=sys.stderr)


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.send_response(self.receive())
        self.end_headers()

    def receive(self) -> HTTPStatus:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            Webhook(SECRET).verify(body, headers, json_parse=False)
        except WebhookVerificationError:
            return HTTPStatus.UNAUTHORIZED
        event_id = headers["webhook-id"]
        if event_id in applied:
            print("repeat", event_id, flush=True)
        else:
            print("applied", event_id, flush=True)  # Your work goes here.
            applied.add(event_id)
        # A repeat needs its receipt too: the gateway may have missed the first.
        if API_KEY:
            send_receipt(headers, body)
        return HTTPStatus.NO_CONTENT


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(os.environ.get("PORT", "8421"))), Receiver)
    print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
