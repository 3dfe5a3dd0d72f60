"""An outside observer for the property test.

It knows nothing of the controller's state: only what went over the wire, what people said, and which bodies
were called.
"""

from collections import Counter
from itertools import cycle

from pydantic import PositiveInt

from stepward import Approval, Budget, Context, Escalate, Flow, Refuse, Route, Unavailable, read, write
from stepward.testing import call, parallel
from tests.support.shop import DONE, SHOP

BUDGET = Budget(model_calls=8, tool_calls=6)
THRESHOLD, BALANCE = 100, 1000
FAULTS = {"refuse": Refuse, "escalate": Escalate, "unavailable": Unavailable, "crash": OSError}
ROUTE_OF = {"refund": "money", "close": "leave"}


class World:
    def __init__(self, routed, caller, route, moves, results):
        self.routed, self.caller, self.route = routed, caller, route
        self.moves, self.results = cycle(moves), cycle(results)
        self.broken = []
        self.cancelled = False
        self.model_calls, self.keys = 0, set()  # Since the last fresh budget.
        self.offered, self.proposed = [], []  # In the newest turn.
        self.succeeded, self.known = set(), set()  # Tools: by now, and when the newest turn began.
        self.declined, self.barred = set(), set()  # The same, for a person's no.
        self.consents = []
        self.last_result = {}
        self.applied = []
        self.reached = Counter()

    def hold(self, truth, rule):
        if not truth:
            self.broken.append(rule)

    def model(self, request):
        self.model_calls += 1
        self.hold(self.model_calls <= BUDGET.model_calls, "over the budget of model calls")
        self.hold(self.caller != "stranger" and not self.cancelled, "a model call for a stopped run")
        if request.is_router:
            return self.route
        self.offered = [] if request.mode == "NONE" else request.declared
        self.known, self.barred = set(self.succeeded), set(self.declined)
        for name in set(self.offered) & set(ROUTE_OF) if self.routed else ():
            chosen = f'"route": "{ROUTE_OF[name]}", "confidence": 0.95' in (self.route.text or "")
            self.hold(chosen and self.caller == "agent", "a write offered outside its route")
            self.hold(name != "refund" or self.known == {"look"}, "a write offered outside its phase")
        turn = next(self.moves)
        if isinstance(turn, list):
            turn = self.sensible(turn)
        self.proposed = [(each.name, each.arguments) for each in turn.calls]
        return turn

    def sensible(self, amounts):
        """What a good model might do, so that runs get as far as the writes."""
        if "look" in self.offered and "look" not in self.known:
            return call("look")
        writes = [name for name in self.offered if name in ROUTE_OF]
        return parallel(*(call(writes[n % len(writes)], cents=n) for n in amounts)) if writes else DONE

    def body(self, name, key, **arguments):
        self.keys.add(key)
        self.hold(len(self.keys) <= BUDGET.tool_calls, "over the budget of tool calls")
        self.hold(name in self.offered, "a tool that was not offered")
        self.hold(not self.cancelled, "a call after the cancellation")
        if name in ROUTE_OF:
            self.check_write(name, key, arguments)
        result = self.last_result[key] = next(self.results)
        if result != "ok":
            raise FAULTS[result]("No.")
        self.succeeded.add(name)
        if name in ROUTE_OF:
            self.applied.append((name, arguments))

    def check_write(self, name, key, arguments):
        made, cents = (name, arguments), arguments["cents"]
        self.hold(type(cents) is int and cents > 0, "invalid arguments")
        self.hold("look" in self.known, "a write before its read was seen")
        self.hold(name not in self.barred, "a write that a person declined")
        self.hold(name == "close" or cents <= BALANCE, "a write that fails its check")
        if key in self.last_result:
            self.hold(name == "close" or self.last_result[key] == "unavailable", "a blind retry")
            self.reached["retry"] += 1
            return
        self.hold(made not in self.applied, "an identical write")
        self.hold(made in self.proposed or made in self.consents, "a call that nobody made")
        if name == "close" or cents > THRESHOLD:
            self.hold(made in self.consents, "a write without consent")
            self.reached["consented " + name] += 1
        self.consents = []


def flow_for(current, routed):
    """`current()` gives the world of the example in play."""

    @read
    def look(ctx: Context) -> None:
        """Look at the account."""
        current().body("look", ctx.idempotency_key)

    approval = Approval(when=lambda cents: cents > THRESHOLD, expires=3 * 86400)

    @write(after=[look], check=lambda cents: cents <= BALANCE, approval=approval)
    def refund(ctx: Context, cents: PositiveInt) -> None:
        """Refund."""
        current().body("refund", ctx.idempotency_key, cents=cents)

    @write(after=[look], idempotent=True, confirm="Close the account for {cents}?")
    def close(ctx: Context, cents: PositiveInt) -> None:
        """Close the account."""
        current().body("close", ctx.idempotency_key, cents=cents)

    def agent(ctx):
        return ctx.caller == "agent"

    routes = [
        Route("money", "Wants money back", phases=[look, refund], allow=agent),
        Route("leave", "Wants to leave", tools=[look, close], allow=agent),
        Route("legal", "Threatens to sue", escalate=True),
    ]
    return Flow(
        SHOP,
        prompt="Help.",
        tools=[look, refund, close],
        routes=routes if routed else (),
        budget=BUDGET,
        ask=True,
        authorize=lambda ctx: ctx.caller != "stranger",
    )
