"""Empties the outbox, on the leading broker.

Each channel has its own task, so one that never answers delays no other. An alert is struck off after the
channel has taken it: a crash between the two sends it again, under the same id.
"""

import asyncio
import logging
import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from tickwell.broker.alerts import outbox, rules
from tickwell.broker.alerts.channels import Undelivered, send
from tickwell.broker.history.database import HistoryDown
from tickwell.broker.history.waits import pause
from tickwell.model.errors import NotFound
from tickwell.model.names import quoted, suggest
from tickwell.model.times import now_ms, timestamp_ms, to_timestamp
from tickwell.rpc.tasks import cancel
from tickwell.rpc.telemetry import meter
from tickwell.store import keys
from tickwell.v1.alert_pb2 import Alert
from tickwell.v1.job_pb2 import ALERT_KIND_TEST

if TYPE_CHECKING:
    from tickwell.broker.context import Broker

log = logging.getLogger(__name__)

_POLL_SECONDS = 1  # for what other brokers put in the outbox

_sends = meter.create_counter("tickwell.alerts.sends", description="Tries to send an alert, by outcome.")


class Alerts:
    def __init__(self, broker: "Broker") -> None:
        self._broker, self._database = broker, broker.history.database
        self._news = asyncio.Event()
        self._resting: dict[str, asyncio.Event] = {}  # by channel; set when its URL is edited
        broker.catalog.listeners.append(self._edited)

    async def run(self) -> None:
        await self._broker.leadership.while_leading(self._lead)

    def wake(self) -> None:
        self._news.set()

    async def notify(self, channels: Sequence[str], alert: Alert, dedupe_key: str) -> None:
        """Returns once the alert is in the outbox. A repeat with the same key does nothing."""
        whole = Alert(count=1, time=None if alert.HasField("time") else to_timestamp(now_ms()))
        whole.MergeFrom(alert)
        whole.id, whole.channels[:] = rules.identify([dedupe_key]), sorted(set(channels))
        await self._database.write(outbox.put, [whole])
        self.wake()

    async def test(self, channel: str) -> Alert:
        """Sends one alert at once, past the outbox, and records how that went."""
        await self._broker.catalog.fresh()
        if channel not in (known := self._broker.catalog.channels):
            remedy = suggest(channel, known, "declare it under `channels` in a manifest")
            raise NotFound(
                f"there is no channel {quoted(channel)}; {remedy}",
                reason="CHANNEL_NOT_FOUND",
                field="channel",
            )
        message = f"a test of channel {channel}"
        alert = Alert(
            id=secrets.token_hex(12), kind=ALERT_KIND_TEST, message=message, count=1, channels=[channel]
        )
        alert.time.CopyFrom(to_timestamp(now_ms()))
        if error := await self._send(channel, alert):
            alert.delivery_error = f"{channel}: {error}"
        elif channel in self._resting:
            self._resting[channel].set()
        alert.delivered = not error
        with suppress(HistoryDown):
            await self._database.write(outbox.put, [alert], to_send=False)
        return alert

    async def _lead(self) -> None:
        workers: dict[str, asyncio.Task[None]] = {}
        try:
            while True:
                self._news.clear()
                alone = self._database.sql.kind == "sqlite"
                try:
                    channels = await self._database.read(outbox.channels_with_work)
                except HistoryDown:
                    channels, alone = [], False
                for channel in [channel for channel, task in workers.items() if task.done()]:
                    workers.pop(channel).result()
                for channel in set(channels) - workers.keys():
                    workers[channel] = asyncio.create_task(self._serve(channel))
                    # It may have found its queue empty just before this wake.
                    workers[channel].add_done_callback(lambda _: self.wake())
                await pause(None if alone else _POLL_SECONDS, self._news)
        finally:
            await cancel(workers.values())

    async def _serve(self, channel: str) -> None:
        """Returns when nothing waits for the channel."""
        failures, taken = 0, list[int]()
        while True:
            try:
                # Kept through an outage of the database, so that they are not sent again and again.
                if taken:
                    await self._database.write(outbox.delivered, channel, taken)
                    taken = []
                ids, first, has_failed = await self._database.read(outbox.waiting, channel)
                if not first:
                    return
                if rules.goes_singly(len(ids), timestamp_ms(first[0].time), has_failed, now_ms()):
                    ids, alert = ids[:1], first[0]
                else:
                    alert = rules.summarize(first, len(ids), channel)
                if not (error := await self._send(channel, alert)):
                    failures, taken = 0, ids
                    continue
                if not failures:
                    log.warning("channel %s did not take an alert: %s", channel, error)
                failures += 1
                await self._database.write(outbox.failed, channel, error, now_ms())
            except HistoryDown:
                pass
            await self._rest(channel, rules.retry_seconds(max(failures, 1)))

    async def _send(self, channel: str, alert: Alert) -> str:
        """Why it was not delivered, or nothing."""
        try:
            if (known := self._broker.catalog.channels.get(channel)) is None:
                raise Undelivered("the channel has been deleted")
            await send(known.url, alert, self._broker.options.secrets)
        except Undelivered as error:
            _sends.add(1, {"outcome": "failed"})
            return str(error)
        _sends.add(1, {"outcome": "delivered"})
        return ""

    async def _rest(self, channel: str, seconds: float) -> None:
        edited = self._resting[channel] = asyncio.Event()
        try:
            await pause(seconds, edited)
        finally:
            del self._resting[channel]

    def _edited(self, key: str, old: object, new: object) -> None:
        if self._resting and (resting := self._resting.get(key.removeprefix(keys.CHANNELS))):
            resting.set()
