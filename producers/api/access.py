"""Who is asking. A route reaches the data only through its `Caller`, whose client is scoped to the tenant."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Query, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from stepward.models.access import Principal, Role, Token
from stepward.models.runs import Outcome
from stepward.producers.api import intake
from stepward.producers.api.grouping import Grouped
from stepward.producers.api.metrics import Metrics
from stepward.producers.client import Client

_CALLER, _RECHECK = "stepward.caller", "stepward.recheck"
_BEARER = HTTPBearer(auto_error=False, scheme_name="token", description="From `stepward tokens create`.")


class Shared:
    """What the requests to one router have in common."""

    def __init__(self, client: Client) -> None:
        self.verify: Grouped[str, Token | None] = Grouped(client.tokens.verify_many)
        self.accept: Grouped[intake.Order, Outcome] = Grouped(partial(intake.accept, client.backend))
        self.metrics = Metrics(client)


@dataclass(frozen=True, slots=True)
class Caller:
    who: Principal
    client: Client
    shared: Shared
    _recheck: Callable[[], Awaitable[Token | None]] | None

    async def revoked(self) -> bool:
        """For a stream, which outlasts the check that let it in."""
        return self._recheck is not None and await self._recheck() is None


def gate(client: Client, authenticate: Callable[..., Any] | None) -> Any:
    """The dependency that comes before every route."""
    shared = Shared(client)

    async def bearer(
        request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_BEARER)]
    ) -> Principal:
        # Nothing is cached, so that revoking acts at once.
        if given and (token := await shared.verify(given.credentials)):
            request.scope[_RECHECK] = partial(shared.verify, given.credentials)
            return token
        raise _unknown("The token is not valid" if given else "Send a token: Authorization: Bearer stw_...")

    async def admit(
        request: Request,
        who: Annotated[Any, Depends(authenticate or bearer)],
        tenant: Annotated[str | None, Query(description="Act for this tenant alone.")] = None,
    ) -> None:
        if not isinstance(who, Principal):
            raise _unknown("You are not signed in")
        own = client.backend.tenant
        tenants = {who.tenant, own, tenant} - {None}
        if len(tenants) > 1:
            raise HTTPException(403, "You cannot act for that tenant")
        scope = next(iter(tenants), None)
        if scope != who.tenant:
            who = who.model_copy(update={"tenant": scope})
        scoped = client if scope == own else client.for_tenant(scope)
        request.scope[_CALLER] = Caller(who, scoped, shared, request.scope.get(_RECHECK))

    return Depends(admit)


def _unknown(detail: str) -> HTTPException:
    return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


def _needs(*roles: Role, every_tenant: bool = False) -> Any:
    async def check(request: Request) -> Caller:
        caller: Caller = request.scope[_CALLER]
        if not caller.who.has(*roles):
            raise HTTPException(403, f"This needs the role {' or '.join((*roles, Role.ADMIN))}")
        if every_tenant and caller.who.tenant is not None:
            raise HTTPException(403, "This concerns every tenant, so it is not open to one tenant's token")
        return caller

    return Depends(check)


Producer = Annotated[Caller, _needs(Role.PRODUCER)]
Reviewer = Annotated[Caller, _needs(Role.REVIEWER)]
Reader = Annotated[Caller, _needs(Role.PRODUCER, Role.REVIEWER)]
Analyst = Annotated[Caller, _needs(Role.REVIEWER, Role.MONITOR)]
Admin = Annotated[Caller, _needs()]
Monitor = Annotated[Caller, _needs(Role.MONITOR, every_tenant=True)]
Operator = Annotated[Caller, _needs(every_tenant=True)]
