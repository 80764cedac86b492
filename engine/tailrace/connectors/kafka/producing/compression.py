"""Kafka's four codecs, in the forms that Java's brokers and clients read."""

import pyarrow as pa

_NUMBERS = {"gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}
_DEFAULT_LEVELS = {"gzip": 6, "lz4": 1, "zstd": 3}
_LZ4_HEADER = bytes.fromhex("04224d18 60 40 82")  # Independent blocks of 64 KiB, no checksums.
_LZ4_BLOCK_BYTES, _LZ4_STORED_BIT, _LZ4_END = 64 << 10, 1 << 31, bytes(4)


class Compression:
    def __init__(self, name: str = "none", level: int = -1) -> None:
        """As librdkafka takes them."""
        self._name = name = name.lower()
        self._codec: pa.Codec | None = None
        own = "lz4_raw" if name == "lz4" else name
        if name in _DEFAULT_LEVELS:
            level = _DEFAULT_LEVELS[name] if level < 0 else max(1, level)
            self._codec = pa.Codec(own, min(level, pa.Codec.maximum_compression_level(own)))
        elif name in _NUMBERS:
            self._codec = pa.Codec(own)

    def packed(self, records: memoryview) -> tuple[int, bytes]:
        """The codec's number too. Records that would grow stay as they are, to fit their topic."""
        if codec := self._codec:
            is_lz4 = self._name == "lz4"
            body = _lz4_frame(codec, records) if is_lz4 else codec.compress(records, asbytes=True)
            if len(body) < len(records):
                return _NUMBERS[self._name], body
        return 0, bytes(records)


def _lz4_frame(codec: pa.Codec, data: memoryview) -> bytes:
    """In Arrow's own frames each block depends on the one before, which Kafka refuses."""
    pieces: list[bytes | memoryview] = [_LZ4_HEADER]
    for start in range(0, len(data), _LZ4_BLOCK_BYTES):
        block = data[start : start + _LZ4_BLOCK_BYTES]
        if len(packed := codec.compress(block, asbytes=True)) < len(block):
            pieces += len(packed).to_bytes(4, "little"), packed
        else:
            pieces += (len(block) | _LZ4_STORED_BIT).to_bytes(4, "little"), block
    return b"".join([*pieces, _LZ4_END])
