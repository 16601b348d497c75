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
STALL_S = 3.0  # with nothing flushed
MAX_BACKLOG_BYTES = 128 * 2**20
ENTRY_BYTES = 4096  # counted for every entry, besides its pixels
CLOSE_S = 5.0

_NAMING = threading.Lock()  # two cases in quick succession must not choose the same free name

Entry = Message | Encoded | bytes


class Recorder:
    def __init__(
        self, choose_path: Callable[[], Path], settings: dict[str, Any], complain: Callable[[str], None]
    ) -> None:
        """A path that is taken becomes NAME-2, NAME-3... Both callables are called on other threads."""
        self.path: Path | None = None  # once the file is on the disk
        self.open = True  # it takes entries
        self.began = threading.Event()  # or failed to
        self._complain = complain
        self._queue: queue.SimpleQueue[tuple[Topic, Entry, int] | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._backlog_bytes = 0
        self._failure: str | None = None
        self._flushed_s = time.monotonic()
        self._thread = threading.Thread(target=self._run, args=(choose_path, settings), name="recorder", daemon=True)
        self._thread.start()

    @property
    def recording(self) -> bool:
        """Whether what it is given does reach the disk."""
        return self.open and self.path is not None and not self.fault

    @property
    def fault(self) -> str | None:
        stalled = self.writing and time.monotonic() - self._flushed_s > STALL_S
        return self._failure or ("the disk does not answer" if stalled else None)

    @property
    def writing(self) -> bool:
        return self._thread.is_alive()

    def add(self, topic: Topic, entry: Entry) -> None:
        """Returns at once. When the disk falls behind, skipped frames are the first thing to go."""
        with self._lock:
            if not self.open or (topic == "skipped" and self._backlog_bytes > MAX_BACKLOG_BYTES / 2):
                return
            self._backlog_bytes += _size(entry)
            self._queue.put((topic, entry, time.time_ns()))
        if self._backlog_bytes > MAX_BACKLOG_BYTES:
            self._fail("the disk cannot keep up")

    def stop(self) -> None:
        with self._lock:
            self.open = False
            self._queue.put(None)

    def wait(self) -> None:
        self._thread.join(CLOSE_S)

    def _fail(self, cause: str) -> None:
        self._failure = cause
        self.stop()
        self._complain(f"the recording {'has stopped' if self.path else 'cannot start'}: {cause}; guidance goes on")

    def _run(self, choose_path: Callable[[], Path], settings: dict[str, Any]) -> None:
        writer = path = None
        try:
            with _NAMING:
                path = _free_path(choose_path())
                writer = RecordingWriter(path, settings)
            writer.flush()
            self.path = path
            self.began.set()
            self._write_all(writer)
            writer.close()
        except Exception as error:  # whatever ends this thread, the room must not go on saying that it records
            with contextlib.suppress(OSError):
                if writer:
                    writer.close(finish=False)
            with contextlib.suppress(OSError):
                if writer and path and not self.path:
                    path.unlink()
            self._fail((isinstance(error, OSError) and error.strerror) or "it cannot be written")
        finally:
            self.began.set()

    def _write_all(self, writer: RecordingWriter) -> None:
        while True:
            if time.monotonic() - self._flushed_s >= FLUSH_S:
                writer.flush()
                self._flushed_s = time.monotonic()
            try:
                item = self._queue.get(timeout=FLUSH_S)
            except queue.Empty:
                continue
            if item is None:
                return
            topic, entry, time_ns = item
            data = entry if isinstance(entry, bytes) else entry.json if isinstance(entry, Encoded) else pack(entry)
            writer.write(topic, data, time_ns)
            with self._lock:
                self._backlog_bytes -= _size(entry)


def _free_path(path: Path) -> Path:
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(free for free in itertools.chain([path], numbered) if not free.exists())


def _size(entry: Entry) -> int:
    return ENTRY_BYTES + (entry.pixels.nbytes if isinstance(entry, Frame) else 0)
