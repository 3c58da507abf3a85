"""Keeps generated requests on loopback, and points them at resources that exist."""

import itertools
import json
import os

import schemathesis

RECEIVER = os.environ["RECEIVER_URL"]
KNOWN_IDS = json.loads(os.environ["KNOWN_IDS"])
turns = itertools.count()


def confined(value):
    if isinstance(value, list):
        return [confined(item) for item in value]
    if isinstance(value, dict):
        return {
            key: RECEIVER if key in ("url", "tokenUrl") else confined(item)
            for key, item in value.items()
        }
    return value


@schemathesis.hook
def before_call(context, case, kwargs):
    case.body = confined(case.body)
    if case.path.startswith("/api/v2/webhooks"):
        # A body that is already text could hold a URL that `confined` cannot see.
        if isinstance(case.body, (bytes, str)):
            case.body = b"{"
        elif isinstance(case.body, dict) and case.path == "/api/v2/webhooks":
            case.body["url"] = RECEIVER

    # A random id or tenant only ever gets a 404, so one request in four keeps them.
    if next(turns) % 4 == 0 or case.method.upper() == "DELETE":
        return
    if case.headers:
        case.headers.pop("Postern-Tenant", None)
    for prefix, known in KNOWN_IDS.items():
        if prefix in case.path and case.path_parameters:
            case.path_parameters[prefix.split("{")[1].rstrip("}")] = known


@schemathesis.serializer("application/wasm")
def component(context, value):
    return value if isinstance(value, bytes) else repr(value).encode()
