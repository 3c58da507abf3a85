"""Verify a delivery with the svix library. Usage: verify_svix.py SECRET HEADERS_AS_JSON BODY"""

import json
import sys

from svix.webhooks import Webhook

secret, headers, body = sys.argv[1:]
Webhook(secret).verify(body, json.loads(headers))
