"""Print requests signed by the providers' Python SDKs. Usage: sign.py SECRET URLS_BY_PLUGIN"""

import hashlib
import hmac
import json
import sys
from datetime import UTC, datetime
from types import SimpleNamespace
from urllib.parse import urlencode

import standardwebhooks
import svix.webhooks
from paddle_billing.Notifications import Secret, Verifier
from slack_sdk.signature import SignatureVerifier
from stripe import WebhookSignature
from twilio.request_validator import RequestValidator

secret, urls = sys.argv[1], json.loads(sys.argv[2])
now = datetime.now(UTC)
seconds = str(int(now.timestamp()))
event = '{"id": "1", "event_id": "1", "type": "thing.made", "name": "Zoë 😀"}\n'
form = {"content-type": "application/x-www-form-urlencoded"}
requests = []


def add(plugin, headers, body=event, query=""):
    requests.append({"plugin": plugin, "headers": headers, "body": body, "query": query})


for plugin, family, library in [
    ("standard-webhooks", "webhook", standardwebhooks),
    ("standard-webhooks", "svix", svix.webhooks),
    ("gitlab", "webhook", standardwebhooks),
]:
    signature = library.Webhook(secret).sign(family, now, event)
    add(plugin, {f"{family}-id": family, f"{family}-timestamp": seconds, f"{family}-signature": signature})

add("stripe", {"stripe-signature": WebhookSignature.generate_signature_header(payload=event, secret=secret)})

for headers, body in [({}, event), (form, urlencode({"command": "/greet", "text": "Zoë & co"}))]:
    signature = SignatureVerifier(secret).generate_signature(timestamp=seconds, body=body)
    add("slack", {**headers, "x-slack-request-timestamp": seconds, "x-slack-signature": signature}, body)

twilio = RequestValidator(secret)
fields = {"To": "+15550100", "Body": "Zoë & co\n😀", "a": "", "Z": "1"}
signature = twilio.compute_signature(urls["twilio"] + "?k=a%20b", fields)
add("twilio", {**form, "x-twilio-signature": signature}, urlencode(fields), "?k=a%20b")
query = f"?bodySHA256={twilio.compute_hash(event)}"
add("twilio", {"x-twilio-signature": twilio.compute_signature(urls["twilio"] + query, {})}, query=query)

# Paddle's SDK cannot sign, so it vouches for a signature made here.
digest = hmac.new(secret.encode(), f"{seconds}:{event}".encode(), hashlib.sha256).hexdigest()
headers = {"Paddle-Signature": f"ts={seconds};h1={digest}"}
assert Verifier(0).verify(SimpleNamespace(headers=headers, body=event.encode()), Secret(secret))
add("paddle", headers)

json.dump(requests, sys.stdout)
