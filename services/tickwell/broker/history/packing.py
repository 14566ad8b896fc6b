"""Tables of integers as bytes. Each column is stored as offsets from its minimum, in the fewest bytes."""

import struct
import zlib
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

_SHAPE = struct.Struct("<II")
_WIDTHS = np.array([0, 1, 2, 4, 8], np.uint8)
_SPANS = np.array([1, 1 << 8, 1 << 16, 1 << 32], np.uint64)  # the first span too wide for each width


def pack(table: Ints) -> bytes:
    """`table[c]` is column c."""
    columns, length = table.shape
    lows = table.min(axis=1) if length else np.zeros(columns, np.int64)
    offsets = (table - lows[:, None]).view(np.uint64)
    widths = _WIDTHS[np.searchsorted(_SPANS, offsets.max(axis=1, initial=0), side="right")]
    parts = [_SHAPE.pack(columns, length), lows.astype("<i8").tobytes(), widths.tobytes()]
    parts += [offsets[c].astype(f"<u{width}").tobytes() for c, width in enumerate(widths.tolist()) if width]
    return b"".join(parts)


def unpack(data: bytes, start: int = 0) -> tuple[Ints, int]:
    """The table at `start`, and where it ends."""
    columns, length = _SHAPE.unpack_from(data, start)
    start += _SHAPE.size
    table = np.empty((columns, length), np.int64)
    table[:] = np.frombuffer(data, "<i8", columns, start)[:, None]
    end = start + 9 * columns
    for c, width in enumerate(data[start + 8 * columns : end]):
        if width:
            table[c] += np.frombuffer(data, "<i8" if width == 8 else f"<u{width}", length, end)
            end += width * length
    return table, end


def pack_strings(strings: Sequence[bytes]) -> bytes:
    bounds = np.cumsum([0, *map(len, strings)])
    return pack(bounds[None, :]) + zlib.compress(b"".join(strings), 1)


def unpack_strings(data: bytes, start: int) -> list[bytes]:
    bounds, end = unpack(data, start)
    joined = zlib.decompress(data[end:])
    return [joined[low:high] for low, high in pairwise(bounds[0].tolist())]
