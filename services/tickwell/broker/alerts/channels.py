"""Sending one alert to one URL.

Anyone who may list alerts sees why one was not delivered, while a channel's URL is for admins and its secrets
for nobody. So an error is made of our own words and the system's, or else has every part of the URL masked.
"""

import asyncio
import logging
import os
import re
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from urllib.parse import unquote

import aiohttp
import orjson

from tickwell.broker.alerts.rules import kind_name
from tickwell.model import limits
from tickwell.model.checks import SECRET
from tickwell.model.codec import to_plain
from tickwell.v1.alert_pb2 import Alert
from tickwell.v1.job_pb2 import ALERT_KIND_FLOW, ALERT_KIND_RECOVERY, ALERT_KIND_TEST

_APPRISE_TYPES = {ALERT_KIND_RECOVERY: "success", ALERT_KIND_TEST: "info", ALERT_KIND_FLOW: "warning"}
_ERROR_LENGTH = 300


class Undelivered(Exception):
    pass


async def send(url: str, alert: Alert, secrets: Path | None) -> None:
    try:
        async with asyncio.timeout(limits.ALERT_SEND_SECONDS):
            if SECRET.search(url):
                url = await asyncio.to_thread(SECRET.sub, lambda match: _read_secret(secrets, match[1]), url)
            if re.match("https?://", url, re.IGNORECASE):
                await _post(url, alert)
            else:
                await _in_own_thread(lambda: _notify(url, alert))
    except TimeoutError:
        raise Undelivered(f"no answer in {limits.ALERT_SEND_SECONDS} s") from None


def _read_secret(folder: Path | None, name: str) -> str:
    if folder is None:
        raise Undelivered(f"its URL needs the secret {name}; start the broker with --secrets DIR")
    try:
        with (folder / name).open(encoding="utf-8") as file:
            return file.read(limits.SECRET_BYTES).strip()
    except (OSError, UnicodeDecodeError):
        raise Undelivered(
            f"the secret {name} cannot be read; put it in the broker's --secrets folder"
        ) from None


async def _post(url: str, alert: Alert) -> None:
    # To whoever reads it, it has been delivered.
    body = orjson.dumps(to_plain(alert, defaults=True) | {"delivered": True})
    headers = {"Content-Type": "application/json", "Idempotency-Key": alert.id, "User-Agent": "tickwell"}
    try:
        async with (
            aiohttp.ClientSession(trust_env=True, max_field_size=limits.HTTP_RESPONSE_BYTES) as session,
            session.post(url, data=body, headers=headers, allow_redirects=False) as response,
        ):
            status = response.status
    except aiohttp.ClientSSLError:
        raise Undelivered("TLS failed; check the server's certificate") from None
    except aiohttp.ClientConnectorDNSError:
        raise Undelivered("its host name cannot be resolved") from None
    except aiohttp.ClientOSError as error:
        raise Undelivered(os.strerror(error.errno) if error.errno else "the connection failed") from None
    except ValueError:
        raise Undelivered("its URL is not valid") from None
    except Exception as error:
        # Not only ClientError: whatever escaped here would stop every other channel too.
        raise Undelivered(f"no valid HTTP response ({type(error).__name__})") from None
    if status // 100 != 2:
        raise Undelivered(f"HTTP {status}")


def _notify(url: str, alert: Alert) -> None:
    import apprise  # it takes a good part of a second, and most brokers never need it

    logging.getLogger("apprise").propagate = False  # its lines may quote the URL
    try:
        service = apprise.Apprise()
        if not service.add(url):
            raise Undelivered("Apprise does not accept its URL; check the scheme and its parts")
        result = service.notify(
            body=alert.message,
            title=f"Tickwell {kind_name(alert.kind).replace('_', ' ')}: {alert.job}".removesuffix(": "),
            notify_type=_APPRISE_TYPES.get(alert.kind, "failure"),
            body_format=apprise.NotifyFormat.TEXT,
            timeout=limits.ALERT_SEND_SECONDS,
        )
    except Undelivered:
        raise
    except Exception as error:
        raise Undelivered(f"Apprise raised {type(error).__name__}") from None
    if not result:
        said = " ".join(entry.message for entry in result.logs())
        raise Undelivered(mask(said, url)[:_ERROR_LENGTH] or "the service did not take it")


def mask(text: str, url: str) -> str:
    address = url.partition("://")[2]
    words = {word for spelled in (address, unquote(address)) for word in re.split(r"[/:@?&=,\s]", spelled)}
    for word in sorted(filter(None, words), key=len, reverse=True):
        text = re.sub(
            re.escape(word) if len(word) > 3 else rf"\b{re.escape(word)}\b", "***", text, flags=re.IGNORECASE
        )
    return "".join(character if character.isprintable() else " " for character in text)


async def _in_own_thread(work: Callable[[], None]) -> None:
    """A service that hangs must take no thread from another channel, nor hold up the broker's exit."""
    outcome: Future[None] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            work()
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="alert", daemon=True).start()
    await asyncio.wrap_future(outcome)
