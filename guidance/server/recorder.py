"""Writes a recording on a thread of its own, so that no disk can hold up a frame."""

import contextlib
import itertools
import queue
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from guidance.formats.packed import pack
from guidance.formats.recording import RecordingWriter, Topic
from guidance.messages import Frame, Message
from guidance.wire.records import Encoded

FLUSH_S = 0.25
MAX_BACKLOG_BYTES = 128 * 2**20
ENTRY_BYTES = 4096  # counted for every entry, besides its pixels
CLOSE_S = 5.0

Entry = Message | Encoded | bytes


def free_path(path: Path) -> Path:
    """`path`, or the first of NAME-2, NAME-3... that does not exist."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(free for free in itertools.chain([path], numbered) if not free.exists())


class Recorder:
    def __init__(self, path: Path, settings: dict[str, Any], on_failure: Callable[["Recorder", str], None]) -> None:
        """Raises OSError if the file cannot be made. Later failures go to `on_failure`, on any thread."""
        self.has_frames = False
        self._writer = RecordingWriter(path, settings)
        self._on_failure = on_failure
        self._queue: queue.SimpleQueue[tuple[Topic, Entry, int] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._backlog_bytes = 0
        self._open = True
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)
        self._thread.start()

    @property
    def writing(self) -> bool:
        return self._thread.is_alive()

    def add(self, topic: Topic, entry: Entry) -> None:
        """Returns at once. When the disk falls behind, skipped frames are the first thing to go."""
        with self._lock:
            if not self._open or (topic == "skipped" and self._backlog_bytes > MAX_BACKLOG_BYTES / 2):
                return
            self._backlog_bytes += _size(entry)
            self.has_frames |= topic == "frames"
            self._queue.put((topic, entry, time.time_ns()))
        if self._backlog_bytes > MAX_BACKLOG_BYTES:
            self.stop()
            self._on_failure(self, "the disk cannot keep up")

    def stop(self) -> None:
        with self._lock:
            self._open = False
            self._queue.put(None)

    def wait(self) -> None:
        self._thread.join(CLOSE_S)

    def _run(self) -> None:
        try:
            self._write_all()
            self._writer.close()
        except OSError as error:
            self.stop()
            with contextlib.suppress(OSError):
                self._writer.close(finish=False)
            self._on_failure(self, error.strerror or "it cannot be written")

    def _write_all(self) -> None:
        flush_at_s = 0.0
        while True:
            if time.monotonic() >= flush_at_s:
                self._writer.flush()
                flush_at_s = time.monotonic() + FLUSH_S
            try:
                item = self._queue.get(timeout=FLUSH_S)
            except queue.Empty:
                continue
            if item is None:
                return
            topic, entry, time_ns = item
            data = entry if isinstance(entry, bytes) else entry.json if isinstance(entry, Encoded) else pack(entry)
            self._writer.write(topic, data, time_ns)
            with self._lock:
                self._backlog_bytes -= _size(entry)


def _size(entry: Entry) -> int:
    return ENTRY_BYTES + (entry.pixels.nbytes if isinstance(entry, Frame) else 0)
