"""TokenService."""

from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError

from tickwell.broker import paging
from tickwell.broker.context import Broker
from tickwell.broker.edits import masks
from tickwell.broker.settle import settle
from tickwell.internal.v1.stored_pb2 import StoredToken
from tickwell.model import checks, limits
from tickwell.model.errors import AlreadyExists, FailedPrecondition, InvalidArgument, LimitExceeded, NotFound
from tickwell.model.names import check_name
from tickwell.rpc.access import caller, new_token
from tickwell.store import keys
from tickwell.store.base import Delete, Item, Put
from tickwell.store.mirror import pages
from tickwell.v1 import token_pb2 as pb
from tickwell.v1.token_pb2_grpc import TokenServiceServicer


class TokenServicer(TokenServiceServicer):
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._store = broker.store

    async def CreateToken(self, request: pb.CreateTokenRequest, context: Any) -> pb.CreateTokenResponse:
        token = masks.strip(request.token)
        check_name(token.name, "name")
        checks.names(token.apps, "apps")
        if token.role not in (pb.ROLE_VIEWER, pb.ROLE_OPERATOR, pb.ROLE_AGENT, pb.ROLE_ADMIN):
            raise InvalidArgument(
                "a role is required; use viewer, operator, agent or admin", reason="BAD_ROLE", field="role"
            )
        if len(await self._stored()) >= limits.TOKENS:
            raise LimitExceeded(
                f"there are {limits.TOKENS:,} tokens already; revoke one that is not in use",
                reason="TOO_MANY_TOKENS",
            )
        secret, stored = new_token(token)
        put = Put(keys.TOKENS + token.name, stored.SerializeToString())
        revision, _ = await settle(self._store, {put.key: 0}, [put], put)
        if not revision:
            raise AlreadyExists(
                f"token {token.name} exists already; revoke it first, or choose another name",
                reason="TOKEN_EXISTS",
                field="name",
            )
        return pb.CreateTokenResponse(token=stored.token, secret=secret)

    async def ListTokens(self, request: pb.ListTokensRequest, context: Any) -> pb.ListTokensResponse:
        stored = await self._stored()
        shown, token = paging.page_of_messages(
            stored, lambda name: _token(stored[name]), request.page_size, request.page_token
        )
        return pb.ListTokensResponse(tokens=shown, next_page_token=token)

    async def RevokeToken(self, request: pb.RevokeTokenRequest, context: Any) -> Empty:
        check_name(request.name, "name")
        while True:
            stored = await self._stored()
            item = stored.pop(request.name, None)
            if item is None:
                raise NotFound(
                    f"there is no token {request.name}; `tickwell token list` shows those that exist",
                    reason="TOKEN_NOT_FOUND",
                    field="name",
                )
            expect = {item.key: item.revision}
            if _is_admin(item):
                heir = next(filter(_is_admin, stored.values()), None)
                if heir is None:
                    raise FailedPrecondition(
                        f"{request.name} is the last admin token; create another before you revoke it",
                        reason="LAST_ADMIN",
                        field="name",
                    )
                expect[heir.key] = heir.revision
            outcome = await self._store.txn(expect, [Delete(item.key)])
            if outcome.succeeded:
                await self._broker.tokens.reached(outcome.revision)
                return Empty()

    async def GetCaller(self, request: pb.GetCallerRequest, context: Any) -> pb.Token:
        who = caller()
        return pb.Token(name=who.name, role=who.role, apps=sorted(who.apps))

    async def ListAuditEvents(
        self, request: pb.ListAuditEventsRequest, context: Any
    ) -> pb.ListAuditEventsResponse:
        return await self._broker.history.audit.page(request.page_size, request.page_token)

    async def _stored(self) -> dict[str, Item]:
        return {
            item.key.removeprefix(keys.TOKENS): item
            async for page in pages(self._store, keys.TOKENS)
            for item in page.items
        }


def _token(item: Item) -> pb.Token:
    try:
        return StoredToken.FromString(item.value or b"").token
    except DecodeError:
        return pb.Token(name=item.key.removeprefix(keys.TOKENS))  # listed with no role, so it can be revoked


def _is_admin(item: Item) -> bool:
    token = _token(item)
    return token.role == pb.ROLE_ADMIN and not token.apps
