"""Finding what is compressed anywhere inside a file, such as a tar, a jar, a PDF or a git bundle."""

import bz2
import lzma
import re
import struct
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_MOST_BYTES = 100 * 2**20
_CHUNK_BYTES = 1024
"""What came before a damaged chunk is kept."""


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...

    def decompress(self, data: memoryview, /, max_length: int) -> bytes: ...


_PIXELS = b"IDAT"
"""In a PNG it stands before the picture, which holds no text and unpacks to many megabytes."""
_ZIP_ENTRY = b"PK\x03\x04"
_ZIP_HEADER = struct.Struct("<26xHH")
"""It ends with the lengths of the two fields that stand between it and the data."""
_BY_FIRST_BYTES: dict[bytes, Callable[[], _Decompressor]] = {
    **dict.fromkeys((b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"), zlib.decompressobj),
    b"\x1f\x8b\x08": partial(zlib.decompressobj, wbits=31),
    _ZIP_ENTRY: partial(zlib.decompressobj, wbits=-15),
    b"BZh": bz2.BZ2Decompressor,
    b"\xfd7zXZ": lzma.LZMADecompressor,
    b"\x28\xb5\x2f\xfd": zstd.ZstdDecompressor,
}
_START = re.compile(b"|".join(map(re.escape, _BY_FIRST_BYTES)))


def with_contents(data: bytes) -> bytes:
    """Return `data`, and after it the first 100 MiB of what is compressed in it, at any depth."""
    parts, room = [data], _MOST_BYTES
    for part in parts:
        for found in _START.finditer(part):
            if room <= 0:
                break
            if not part.endswith(_PIXELS, 0, found.start()):
                content, read = _decompressed(memoryview(part)[found.start() :], found[0], room)
                parts += [content] if content else []
                room -= max(len(content), read)  # So that false starts come to an end too.
    return b"\n".join(parts)


def _decompressed(data: memoryview, first_bytes: bytes, limit: int) -> tuple[bytes, int]:
    """Return what is compressed at the start of `data`, and about how many bytes were read for it."""
    decompressor, content, start = _BY_FIRST_BYTES[first_bytes](), bytearray(), 0
    with suppress(OSError, struct.error, zlib.error, lzma.LZMAError, zstd.ZstdError):
        first = _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack_from(data)) if first_bytes == _ZIP_ENTRY else 0
        for start in range(first, len(data), _CHUNK_BYTES):
            content += decompressor.decompress(data[start : start + _CHUNK_BYTES], limit - len(content))
            if decompressor.eof or len(content) >= limit:
                break
    return bytes(content), start + _CHUNK_BYTES
