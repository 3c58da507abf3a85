from wit_world import exports
from wit_world.exports.source_rules import Delivery, Request, Verdict, Verdict_Accept, Verdict_Refuse
from wit_world.imports.secrets import Algorithm, KeyFormat, Part_Body, verify_hmac


# To refuse a config, raise `componentize_py_types.Err("the reason")`.
class SourceRules(exports.SourceRules):
    def check_config(self, config: str) -> None:
        pass

    def receive(self, request: Request) -> Verdict:
        """Accepts a body whose HMAC-SHA256 is in `x-signature`, in hex."""
        headers = {header.name: header.value for header in request.headers}
        try:
            signature = bytes.fromhex(headers.get("x-signature", ""))
        except ValueError:
            return Verdict_Refuse("x-signature is not hex")
        if not verify_hmac(Algorithm.SHA256, KeyFormat.TEXT, [Part_Body()], [signature]):
            return Verdict_Refuse("x-signature does not match the body")
        event_type, provider_id = headers.get("x-event", "event"), headers.get("x-id")
        return Verdict_Accept(
            Delivery(event_type, provider_id, payload=None, headers=[], signature_headers=[], reply=None)
        )
