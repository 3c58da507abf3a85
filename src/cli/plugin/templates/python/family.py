import json

import postern
from wit_world import exports
from wit_world.exports.family_rules import Facts, Message


# To reject a message or a config, raise `componentize_py_types.Err("the reason")`.
class FamilyRules(exports.FamilyRules):
    def check_config(self, config: str) -> None:
        pass

    def admit(self, message: Message) -> Facts:
        """Keeps each account's events in order."""
        payload = json.loads(message.payload)
        account = payload.get("account") if isinstance(payload, dict) else None
        return Facts(
            source_id=None,
            correlation_key=postern.correlation_key(message.payload, message.identifiers),
            ordering_key=account if isinstance(account, str) else None,
            chain=None,
            fingerprint=None,
        )

    def shape(self, message: Message, withheld: list[str]) -> str:
        return postern.strip(message.payload, withheld)

    def retract(self, message: Message) -> str:
        return message.payload
