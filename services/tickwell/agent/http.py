"""The `http` action. It runs on the links' loop, where no handler can hold it up."""

import asyncio
import json
import os
from pathlib import Path

import aiohttp

from tickwell.agent.context import Context
from tickwell.agent.secrets import Secrets
from tickwell.agent.task import TaskFailure
from tickwell.model import limits

ERROR_BODY_LENGTH = 500


class Requests:
    def __init__(self, secrets: Path | None) -> None:
        self._secrets = secrets
        # The pool limits the connections, and the task's timeout the time. Jobs share no cookies.
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None),
            headers={"User-Agent": "tickwell"},
            max_field_size=limits.HTTP_RESPONSE_BYTES,
        )

    async def close(self) -> None:
        await self._session.close()

    async def send(self, ctx: Context) -> dict[str, object]:
        task = ctx._task
        http, fill = task.spec.job.http, Secrets(self._secrets, task).fill
        # Never fill in params: whoever may trigger the job could read any secret of its app that way.
        body = fill(http.body) or task.params
        headers = {"Idempotency-Key": ctx.task_id if task.detail.task or ctx.count > 1 else ctx.run_id}
        if body:
            is_json = not http.body or body.lstrip().startswith(("{", "["))
            headers["Content-Type"] = "application/json" if is_json else "text/plain; charset=utf-8"
        if task.detail.item:
            headers["Tickwell-Item"] = json.dumps(ctx.item)
        if ctx.count > 1:
            headers |= {"Tickwell-Index": str(ctx.index), "Tickwell-Count": str(ctx.count)}
        headers |= {name.title(): fill(value) for name, value in http.headers.items()}
        method = http.method.upper() or ("POST" if body else "GET")
        try:
            # A redirect could take the headers, and the secrets in them, anywhere.
            async with self._session.request(
                method,
                fill(http.url),
                headers=headers,
                data=body.encode(errors="surrogateescape") or None,
                allow_redirects=False,
            ) as response:
                data = await _read(response.content)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise _failure(error) from None
        except asyncio.CancelledError:
            # A traceback of the library's would tell the job's owner nothing.
            raise TaskFailure(task.stop_reason or "the request was cancelled") from None
        cut = len(data) > limits.HTTP_RESPONSE_BYTES
        if mask := task.log and task.log.mask:
            data = mask.feed(data)
            held = mask.flush()
            data += b"" if cut else held
        text = data[: limits.HTTP_RESPONSE_BYTES].decode(errors="replace")
        if not 200 <= response.status < 300:
            reason = f"HTTP {response.status}" + (
                ", a redirect: use its target" if response.status < 400 else ""
            )
            raise TaskFailure(reason, ": ".join(filter(None, (reason, text[:ERROR_BODY_LENGTH].strip()))))
        return {"status": response.status, "body": text, **({"truncated": True} if cut else {})}


async def _read(content: aiohttp.StreamReader) -> bytes:
    data = b""
    while (room := limits.HTTP_RESPONSE_BYTES + 1 - len(data)) and (chunk := await content.read(room)):
        data += chunk
    return data


def _failure(error: Exception) -> TaskFailure:
    """Leaves out the library's own text where that would quote the URL, in a form that no mask expects."""
    reason = f"the request failed: {type(error).__name__}"
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return TaskFailure("cannot verify the server's certificate", str(error.certificate_error))
    if isinstance(error, aiohttp.ClientConnectorError):
        number = error.errno or 0
        plain = number > 0 and not isinstance(error, aiohttp.ClientSSLError)
        reason = f"cannot connect: {os.strerror(number) if plain else error.strerror}"
        return TaskFailure(reason, f"{reason} ({error.host}:{error.port})")
    if isinstance(error, aiohttp.InvalidURL):
        return TaskFailure("the URL is not valid once its secrets are filled in")
    return TaskFailure(
        reason, "" if isinstance(error, aiohttp.ClientError | OSError) else f"{reason}: {error}"
    )
