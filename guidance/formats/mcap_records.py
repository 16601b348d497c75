"""An MCAP file read from its start, one bounded chunk at a time. The library would unpack whatever a chunk claims."""

import io
import struct
import zlib
from collections.abc import Collection, Iterator
from typing import BinaryIO

import zstandard
from mcap.data_stream import ReadDataStream
from mcap.opcode import Opcode
from mcap.records import Channel, Chunk, McapRecord, Message, Metadata
from mcap.stream_reader import StreamReader

from guidance.errors import Refusal

MAX_CHUNK_BYTES = 128 << 20  # a chunk is 1 MB and one message, and the largest frame is 32 MB
MAX_CHUNK_RECORDS = 100_000


def metadata_in(file: BinaryIO) -> dict[str, str]:
    """The first. Raises StopIteration if there is none."""
    return next(record for record in _records(file) if isinstance(record, Metadata)).metadata


def messages_in(file: BinaryIO, topics: Collection[str]) -> Iterator[bytes]:
    topic_of: dict[int, str] = {}
    for outer in _records(file):
        for record in _unchunked(outer) if isinstance(outer, Chunk) else [outer]:
            if isinstance(record, Channel):
                topic_of[record.id] = record.topic
            elif isinstance(record, Message) and topic_of[record.channel_id] in topics:
                yield record.data


def _records(file: BinaryIO) -> Iterator[McapRecord]:
    return StreamReader(file, emit_chunks=True, validate_crcs=True, record_size_limit=2 * MAX_CHUNK_BYTES).records


def _unchunked(chunk: Chunk) -> Iterator[McapRecord]:
    if chunk.compression not in ("zstd", ""):
        raise Refusal(f"its chunks are compressed with {chunk.compression[:20]}; a recording's are zstd or plain")
    # The chunk and the compressed frame in it each state a size.
    size = max(chunk.uncompressed_size, zstandard.frame_content_size(chunk.data) if chunk.compression else 0)
    if size > MAX_CHUNK_BYTES:
        raise Refusal(f"a chunk unpacks to {size >> 20:,} MB; the limit is {MAX_CHUNK_BYTES >> 20} MB")
    data = zstandard.decompress(chunk.data, size) if chunk.compression else chunk.data
    if chunk.uncompressed_crc not in (0, zlib.crc32(data)):
        raise ValueError("a chunk's checksum is wrong")
    stream = io.BytesIO(data)
    for _ in range(MAX_CHUNK_RECORDS):
        if not (head := stream.read(9)):
            return
        opcode, length = struct.unpack("<BQ", head)
        end = stream.tell() + length
        if opcode == Opcode.CHANNEL:
            yield Channel.read(ReadDataStream(stream))
        elif opcode == Opcode.MESSAGE:
            yield Message.read(ReadDataStream(stream), length)
        stream.seek(end)
    raise Refusal(f"a chunk holds more than the limit of {MAX_CHUNK_RECORDS:,} records")
