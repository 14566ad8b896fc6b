"""What operators look after: servers, alerts and tokens."""

from collections.abc import Iterable

from tickwell.model.codec import from_plain
from tickwell.sdk.arguments import several
from tickwell.sdk.link import Link
from tickwell.sdk.pages import AsyncListing
from tickwell.v1 import alert_pb2, server_pb2, token_pb2
from tickwell.v1.records import Alert, AuditEvent, NewToken, Role, Server, Token


class AsyncServers:
    def __init__(self, link: Link) -> None:
        self._link = link

    def list(self, *, with_series: bool = False) -> AsyncListing[Server]:
        return AsyncListing(self._link, server_pb2.ListServersRequest(with_series=with_series), Server)

    async def get(self, name: str) -> Server:
        return Server(await self._link.call(from_plain(server_pb2.GetServerRequest, {"name": name})))

    async def drain(self, name: str) -> Server:
        """Moves the role away and stops new tasks, until `resume`. Running tasks finish."""
        return Server(await self._link.call(from_plain(server_pb2.DrainServerRequest, {"name": name})))

    async def resume(self, name: str) -> Server:
        return Server(await self._link.call(from_plain(server_pb2.ResumeServerRequest, {"name": name})))

    async def promote(self, name: str) -> Server:
        """Moves the role to this server, and returns once it holds it."""
        return Server(await self._link.call(from_plain(server_pb2.PromoteServerRequest, {"name": name})))


class AsyncAlerts:
    def __init__(self, link: Link) -> None:
        self._link = link

    def list(self, *, app: str = "", job: str = "", limit: int | None = None) -> AsyncListing[Alert]:
        """Newest first."""
        return AsyncListing(
            self._link, from_plain(alert_pb2.ListAlertsRequest, {"app": app, "job": job}), Alert, limit
        )

    async def test(self, channel: str) -> Alert:
        """Sends a test alert to one channel. See `delivered` and `delivery_error` for the outcome."""
        return Alert(
            await self._link.call(
                from_plain(alert_pb2.TestAlertRequest, {"channel": channel}), repeatable=False
            )
        )


class AsyncTokens:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def create(self, name: str, *, role: Role, apps: str | Iterable[str] = ()) -> NewToken:
        """The result's `secret` is shown this once. With `apps`, the token sees only those."""
        token = from_plain(token_pb2.Token, {"name": name, "role": role, "apps": several(apps)})
        return NewToken(await self._link.call(token_pb2.CreateTokenRequest(token=token), repeatable=False))

    def list(self) -> AsyncListing[Token]:
        return AsyncListing(self._link, token_pb2.ListTokensRequest(), Token)

    async def revoke(self, name: str) -> None:
        """Also ends the token's open streams."""
        await self._link.call(from_plain(token_pb2.RevokeTokenRequest, {"name": name}), deletes=True)

    async def caller(self) -> Token:
        """The token that this client uses."""
        return Token(await self._link.call(token_pb2.GetCallerRequest()))

    def audit(self, *, limit: int | None = None) -> AsyncListing[AuditEvent]:
        """Who changed what, newest first."""
        return AsyncListing(self._link, token_pb2.ListAuditEventsRequest(), AuditEvent, limit)
