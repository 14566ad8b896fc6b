"""The backup file: a header, compressed parts each after its length, a zero length, and a checksum."""

import hashlib
import struct
import zlib

from google.protobuf.message import DecodeError

from tickwell.internal.v1.backup_pb2 import BackupPart
from tickwell.model import limits
from tickwell.model.errors import InvalidArgument, LimitExceeded
from tickwell.store.cluster import check_format

MAGIC = b"tickwell backup\n"
FORMAT = 1
PART_BYTES = 2 * limits.MIB  # the most that one part holds, uncompressed

_NUMBER = struct.Struct(">I")
_HEADER_BYTES = len(MAGIC) + _NUMBER.size
_CHECKSUM_BYTES = hashlib.sha256().digest_size


class Encoder:
    def __init__(self) -> None:
        self._checksum = hashlib.sha256()

    def header(self) -> bytes:
        return self._summed(MAGIC + _NUMBER.pack(FORMAT))

    def part(self, part: BackupPart) -> bytes:
        data = zlib.compress(part.SerializeToString(), 3)
        return self._summed(_NUMBER.pack(len(data)) + data)

    def trailer(self) -> bytes:
        return self._summed(_NUMBER.pack(0)) + self._checksum.digest()

    def _summed(self, data: bytes) -> bytes:
        self._checksum.update(data)
        return data


class Decoder:
    """Takes a file in pieces of any size. Its parts are to be trusted only once `finish` has returned."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._checksum = hashlib.sha256()
        self._size = 0
        self._started = False
        self._ended = False

    def feed(self, data: bytes) -> list[BackupPart]:
        self._buffer += data
        parts = []
        if not self._started:
            self._read_header()
        while self._started and not self._ended and len(self._buffer) >= _NUMBER.size:
            (length,) = _NUMBER.unpack_from(self._buffer)
            if length > 2 * PART_BYTES:
                raise damaged("a part has an impossible length")
            if len(self._buffer) < _NUMBER.size + length:
                break
            compressed = self._take(_NUMBER.size + length)[_NUMBER.size :]
            if length:
                parts.append(self._decode(compressed))
            self._ended = not length
        if self._ended and len(self._buffer) > _CHECKSUM_BYTES:
            raise damaged("something follows its end")
        return parts

    def finish(self) -> None:
        if not self._started and not self._buffer:
            raise _foreign()
        if not self._ended or len(self._buffer) < _CHECKSUM_BYTES:
            raise damaged("it is cut short")
        if self._buffer != self._checksum.digest():
            raise damaged("its checksum does not match")

    def _read_header(self) -> None:
        if not MAGIC.startswith(self._buffer[: len(MAGIC)]):
            raise _foreign()
        if len(self._buffer) >= _HEADER_BYTES:
            check_format(_NUMBER.unpack_from(self._take(_HEADER_BYTES), len(MAGIC))[0], FORMAT, "the backup")
            self._started = True

    def _take(self, size: int) -> bytes:
        data = bytes(self._buffer[:size])
        del self._buffer[:size]
        self._checksum.update(data)
        return data

    def _decode(self, compressed: bytes) -> BackupPart:
        inflater = zlib.decompressobj()
        try:
            data = inflater.decompress(compressed, PART_BYTES + 1)
            part = BackupPart.FromString(data)
        except (zlib.error, DecodeError):
            part = None
        if part is None or not inflater.eof:
            raise damaged("a part cannot be read")
        self._size += len(data)
        if self._size > limits.BACKUP_BYTES:
            raise LimitExceeded(
                f"the backup holds over {limits.BACKUP_BYTES // limits.MIB:,} MiB, more than a cluster can",
                reason="BACKUP_TOO_LARGE",
            )
        return part


def damaged(how: str) -> InvalidArgument:
    return InvalidArgument(
        f"the backup is damaged ({how}), so nothing was changed; copy it again, or use another",
        reason="BACKUP_DAMAGED",
        field="data",
    )


def _foreign() -> InvalidArgument:
    return InvalidArgument(
        "this is not a file that `tickwell backup` wrote; for a manifest, use `tickwell apply`",
        reason="NOT_A_BACKUP",
        field="data",
    )
