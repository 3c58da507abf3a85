"""Sends version 2 of an order in the layout of version 1, for receivers that have not migrated."""

from typing import Any

import postern
from componentize_py_types import Err
from wit_world import exports
from wit_world.exports.family_rules import Facts, Message

# The objects of version 2, with the name that each of their fields had in version 1.
VERSION_1_FIELD_NAMES = {
    "customer": {"id": "customerId", "email": "customerEmail"},
    "total": {"amount": "amount", "currency": "currency"},
}
ADDED_IN_VERSION_2 = {"discounts"}


def downgrade_order(order: dict[str, Any]) -> dict[str, Any]:
    downgraded = {}
    for key, value in order.items():
        if key in VERSION_1_FIELD_NAMES and isinstance(value, dict):
            for field, version_1_name in VERSION_1_FIELD_NAMES[key].items():
                if field in value:
                    downgraded[version_1_name] = value[field]
        elif key not in ADDED_IN_VERSION_2:
            downgraded[key] = value
    return downgraded


class FamilyRules(exports.FamilyRules):
    def check_config(self, config: str) -> None:
        if postern.loads(config) != {}:
            raise Err("this family has no settings")

    def admit(self, message: Message) -> Facts:
        if message.version > 2:
            raise Err(f"version {message.version} cannot be downgraded: only 1 and 2 are known")
        if not message.payload.lstrip().startswith("{"):
            raise Err("an order must be an object")
        key = postern.correlation_key(message.payload, message.identifiers)
        return Facts(source_id=None, correlation_key=key, ordering_key=None, chain=None, fingerprint=None)

    def shape(self, message: Message, withheld: list[str]) -> str:
        # Strip first: under its version 1 name a withheld field would evade the host's check.
        thin_payload = postern.strip(message.payload, withheld)
        return postern.dumps(downgrade_order(postern.loads(thin_payload))) if message.version == 2 else thin_payload

    def retract(self, message: Message) -> str:
        return message.payload
