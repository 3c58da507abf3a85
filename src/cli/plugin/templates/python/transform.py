import postern
from wit_world import exports
from wit_world.exports.transform_rules import Event, Outcome, Outcome_Rewrite, Outcome_Skip, Rewritten


# To fail an event or refuse a config, raise `componentize_py_types.Err("the reason")`.
class TransformRules(exports.TransformRules):
    def check_config(self, config: str) -> None:
        pass

    def apply(self, event: Event) -> Outcome:
        """Skips test data and wraps the rest."""
        payload = postern.loads(event.payload)
        if isinstance(payload, dict) and payload.get("test") is True:
            return Outcome_Skip()
        print("wrapping", event.event_type, flush=True)
        body = postern.dumps({"kind": event.event_type, "data": payload})
        return Outcome_Rewrite(Rewritten(body, content_type=None, headers=[]))
