"""Recordings of a room, in MCAP: all that went in and all that came out."""

import errno
import logging
import os
import struct
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, BinaryIO, Literal

import orjson
from mcap.exceptions import McapError
from mcap.reader import SeekingReader
from mcap.writer import MCAP0_MAGIC, Writer
from zstandard import ZstdError

from guidance import __version__
from guidance.errors import Refusal
from guidance.formats.mcap_records import messages_in, metadata_in
from guidance.formats.packed import unpack
from guidance.messages import Frame, Message, NewRun, Signal

FORMAT = 2  # 1 had no marks or corrections among its messages
Topic = Literal["frames", "signals", "control", "skipped", "commands", "anatomy", "overlay", "status"]
HANDLED: tuple[Topic, ...] = ("frames", "signals", "control")
PUBLISHED: tuple[Topic, ...] = ("anatomy", "overlay", "status")
ENCODINGS: dict[Topic, str] = dict.fromkeys((*HANDLED, "skipped"), "msgpack")
ENCODINGS |= dict.fromkeys((*PUBLISHED, "commands"), "json")
DAMAGE = (McapError, ZstdError, struct.error, ValueError, KeyError, OverflowError)

log = logging.getLogger(__name__)


def topic_of(message: Message) -> Topic:
    return "frames" if isinstance(message, Frame) else "signals" if isinstance(message, Signal) else "control"


class RecordingWriter:
    """Raises OSError, and FileExistsError rather than overwrite."""

    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        self._file = os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
        self._writer = Writer(self._file)
        self._writer.start(library=f"guidance {__version__}")
        about = {"format": str(FORMAT), "version": __version__, "settings": orjson.dumps(settings).decode()}
        self._writer.add_metadata("guidance", about)
        self._channels = {
            topic: self._writer.register_channel(topic, encoding, schema_id=0) for topic, encoding in ENCODINGS.items()
        }

    def write(self, topic: Topic, data: bytes, time_ns: int) -> None:
        self._writer.add_message(self._channels[topic], time_ns, data, time_ns)

    def flush(self) -> None:
        """What has been written so far now survives the death of the process."""
        self._writer.flush()
        if not os.fstat(self._file.fileno()).st_nlink:
            raise FileNotFoundError(errno.ENOENT, "its file has been deleted")

    def close(self, finish: bool = True) -> None:
        with self._file:
            if finish:
                self._writer.finish()
                self._file.flush()
                os.fsync(self._file.fileno())


def is_recording(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MCAP0_MAGIC)) == MCAP0_MAGIC


class Recording:
    """One that was cut short, by a crash or a full disk, is read as far as it goes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            try:
                about = metadata_in(file)
                stored_format, self.version = int(about["format"]), about["version"]
                self.settings: dict[str, Any] = orjson.loads(about["settings"])
            except (*DAMAGE, StopIteration):
                raise Refusal(f"{path}: it is not a recording made by guidance, or its start is damaged") from None
            if not 1 <= stored_format <= FORMAT:
                raise Refusal(
                    f"{path}: it is in recording format {stored_format}, and this version reads 1 to {FORMAT}"
                )
            self.frames = _count_frames(file)  # None if it was cut short

    def messages(self) -> Iterator[Message]:
        """Exactly what the live session handled, in order."""
        return self._unpacked(HANDLED)

    def sent(self) -> Iterator[Frame | Signal | NewRun]:
        """What the C-arm sent, with the frames that the live session skipped."""
        for message in self._unpacked((*HANDLED, "skipped")):
            if isinstance(message, Frame | NewRun) or (isinstance(message, Signal) and message.kind != "r_wave"):
                yield message

    def records(self, topics: Collection[Topic] = PUBLISHED) -> Iterator[dict[str, Any]]:
        return map(orjson.loads, self._read(topics))

    def _unpacked(self, topics: Collection[Topic]) -> Iterator[Message]:
        for data in self._read(topics):
            try:
                yield unpack(data)
            except ValueError as error:
                raise Refusal(f"{self.path}: {error}") from None

    def _read(self, topics: Collection[Topic]) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            try:
                yield from messages_in(file, topics)
            except Refusal as refusal:
                raise Refusal(f"{self.path}: {refusal}") from None
            except DAMAGE as error:
                if file.read(1) or self.frames is not None:
                    raise Refusal(f"{self.path}: it is damaged before byte {file.tell()} ({error})") from None
                log.warning("%s was cut short; it is read as far as it goes", self.path)


def _count_frames(file: BinaryIO) -> int | None:
    file.seek(-len(MCAP0_MAGIC), os.SEEK_END)
    if file.read() != MCAP0_MAGIC:
        return None
    file.seek(0)
    try:
        summary = SeekingReader(file).get_summary()
    except DAMAGE:
        return None
    if not (summary and summary.statistics):
        return None
    counts = summary.statistics.channel_message_counts
    return sum(counts.get(channel.id, 0) for channel in summary.channels.values() if channel.topic == "frames")
