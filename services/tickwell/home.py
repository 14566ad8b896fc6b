"""TICKWELL_HOME: where `tickwell up` keeps its data, and how clients and agents find a broker.

The home's token is an admin's, so it is only ever paired with the address that the same `up` wrote,
and only while that `up` holds the home's lock: a stale address may since have become anyone's port.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from tickwell.model.errors import FailedPrecondition, InvalidArgument, Unauthenticated, Unavailable


class Target(NamedTuple):
    """Where to connect, and as whom."""

    brokers: list[str]
    token: str
    # Of a local `up`: the certificate to trust if it serves TLS, and whether it was told to do without.
    ca: str | None = None
    insecure: bool = False


class Home:
    def __init__(self, path: Path | str | None = None) -> None:
        self.path = Path(path or os.environ.get("TICKWELL_HOME") or self.default()).expanduser().absolute()
        self.token_file = self.path / "token"
        self._address_file = self.path / "address"
        self._lock_file = self.path / "lock"

    @staticmethod
    def default() -> Path:
        import platformdirs

        return platformdirs.user_data_path("tickwell")

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Claims the home for one `up`. The kernel lets go of the lock however its holder ends."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._lock_file.open("a+") as file:
            # A client that looks whether `up` runs holds the lock for an instant.
            deadline = time.monotonic() + 0.25
            while not _try_lock(file.fileno(), fcntl.LOCK_EX):
                if time.monotonic() > deadline:
                    raise FailedPrecondition(
                        f"`tickwell up` is already running in {self.path} "
                        f"(pid {self._lock_file.read_text()}); stop it, or give this one another --home",
                        reason="HOME_IN_USE",
                    )
                time.sleep(0.01)
            self._address_file.unlink(missing_ok=True)
            file.truncate(0)
            print(os.getpid(), end="", file=file, flush=True)
            try:
                yield
            finally:
                self._address_file.unlink(missing_ok=True)

    def publish(self, address: str, ca: str | None = None, insecure: bool = False) -> None:
        with private_file(self._address_file) as file:
            file.write(json.dumps({"grpc": address, "ca": ca, "insecure": insecure}).encode())

    def token(self) -> str | None:
        return read_token(self.token_file) if self.token_file.is_file() else None

    def save_token(self, secret: str) -> None:
        with private_file(self.token_file) as file:
            file.write(f"{secret}\n".encode())

    def running(self) -> Target | None:
        """The `up` that is serving from this home now."""
        try:
            with self._lock_file.open() as file:
                if _try_lock(file.fileno(), fcntl.LOCK_SH):
                    return None
            published = json.loads(self._address_file.read_bytes())
        except (OSError, ValueError):
            return None
        return Target([published["grpc"]], self.token() or "", published["ca"], published["insecure"])


def find_broker(
    brokers: str | Sequence[str] | None = None,
    token: str | None = None,
    token_file: Path | str | None = None,
    home: Path | str | None = None,
) -> Target:
    """The brokers and the token, each from the arguments, else the environment, else the local `up`."""
    brokers = brokers or os.environ.get("TICKWELL_BROKER", "")
    listed = brokers if isinstance(brokers, str) else ",".join(brokers)
    addresses = [_address(part.strip()) for part in listed.split(",") if part.strip()]
    if not token and not token_file:
        token, token_file = os.environ.get("TICKWELL_TOKEN"), os.environ.get("TICKWELL_TOKEN_FILE")
    if not token and token_file:
        token = read_token(Path(token_file))
    if addresses and token:
        return Target(addresses, check_token(token))

    place = Home(home)
    local = place.running()
    if local and [address.replace("localhost:", "127.0.0.1:") for address in addresses] in (
        [],
        local.brokers,
    ):
        return local._replace(token=check_token(token or local.token))
    if addresses:
        raise Unauthenticated(
            f"no token for the broker at {', '.join(addresses)}; set TICKWELL_TOKEN or pass --token-file",
            reason="NO_TOKEN",
        )
    raise Unavailable(
        f"no server is running in {place.path}; start one with `tickwell up`, "
        "or name a broker with --broker or TICKWELL_BROKER",
        reason="NO_BROKER",
    )


def read_token(path: Path) -> str:
    try:
        return check_token(path.read_text("utf-8-sig", "replace"))
    except OSError as error:
        raise InvalidArgument(f"cannot read {path}: {error.strerror}", field="token_file") from None


def check_token(token: str) -> str:
    token = token.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise InvalidArgument("a token is the one line that `tickwell token create` prints", field="token")
    return token


@contextmanager
def private_file(path: Path) -> Iterator[BinaryIO]:
    """Writes a file that only its owner can read, and that appears whole or not at all."""
    if path.exists() and not path.is_file():  # Renaming would put the file in a device's or a pipe's place.
        raise InvalidArgument(f"{path} is not an ordinary file; name one")
    target = path.resolve()
    partial = target.with_name(f".{target.name}.{os.urandom(4).hex()}.partial")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            partial.unlink()


def _address(text: str) -> str:
    host, _, port = text.rpartition(":")
    if not host or "/" in host or not (port.isascii() and port.isdigit() and 0 < int(port) < 65536):
        raise InvalidArgument(f"{text!r} is not HOST:PORT, such as 127.0.0.1:7400", field="broker")
    return text


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
