"""When a link is encrypted: always beyond loopback, unless someone has said `--insecure`."""

import ipaddress
import re
import ssl
from dataclasses import dataclass
from pathlib import Path

from tickwell.model.errors import InvalidArgument
from tickwell.store.certificates import Certificates

_ADDRESS = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([\w.-]*)):([0-9]{1,5})")


@dataclass(frozen=True)
class Tls:
    cert: Path | str | None = None  # what a server shows
    key: Path | str | None = None
    ca: Path | str | None = None  # what a client checks servers against; default: the public authorities
    insecure: bool = False

    @property
    def certificates(self) -> Certificates:
        return Certificates(self.cert, self.key, self.ca, "--tls")

    def dials_tls(self, address: str) -> bool:
        local = is_loopback(split_address(address)[0])
        return bool(self.ca or self.cert) or not (local or self.insecure)

    def serves_tls(self, address: str, flag: str = "--listen") -> bool:
        """Raises if the address reaches beyond loopback with neither a certificate nor `insecure`."""
        local = is_loopback(split_address(address, flag)[0])
        if not (self.cert or self.key or local or self.insecure):
            raise InvalidArgument(
                f"{address} can be reached from other machines: give --tls-cert and --tls-key, "
                "or --insecure on a network that you trust",
                reason="TLS_REQUIRED",
                field=flag,
            )
        return bool(self.cert or self.key)

    def http_context(self, address: str, flag: str = "--http") -> ssl.SSLContext | None:
        """What an HTTP listener on that address needs, under the same rule."""
        return self.certificates.context(ssl.Purpose.CLIENT_AUTH) if self.serves_tls(address, flag) else None


def split_address(address: str, flag: str = "") -> tuple[str, int]:
    """The host and port of HOST:PORT. No host means every interface."""
    match = _ADDRESS.fullmatch(address)
    if not match or int(match[3]) > 65535:
        raise InvalidArgument(
            f"{address!r} is no address: write HOST:PORT, such as 127.0.0.1:7400", field=flag
        )
    return match[1] or match[2] or "0.0.0.0", int(match[3])


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
