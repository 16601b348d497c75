"""Logs as JSON lines on stderr, or as plain lines on a terminal. A reader that stalls loses lines, not frames."""

import contextlib
import logging
import os
import queue
import sys
import threading
from collections.abc import Iterator
from datetime import UTC, datetime

import orjson

MAX_WAITING_LINES = 1000


class _JsonLines(logging.Formatter):
    def __init__(self, room: str) -> None:
        super().__init__()
        self._room = room

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "room": self._room,
            "event": record.getMessage(),
            "peer": getattr(record, "peer", None),
            "traceback": record.exc_info and self.formatException(record.exc_info),
        }
        return orjson.dumps({key: value for key, value in entry.items() if value}).decode()


class _Detached(logging.Handler):
    """The standard QueueListener would do, but it cannot be stopped while its stream is blocked."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: queue.Queue[str | None] = queue.Queue(MAX_WAITING_LINES)
        self._thread = threading.Thread(target=self._write, name="log", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(queue.Full):
            self._lines.put_nowait(self.format(record))

    def close(self) -> None:
        with contextlib.suppress(queue.Full):
            self._lines.put_nowait(None)
        self._thread.join(0.5)
        super().close()

    def _write(self) -> None:
        with contextlib.suppress(OSError):
            for line in iter(self._lines.get, None):
                os.write(sys.stderr.fileno(), f"{line}\n".encode(errors="replace"))


@contextlib.contextmanager
def logging_for(room: str) -> Iterator[None]:
    handler = _Detached()
    plain = logging.Formatter(f"%(asctime)s {room}: %(message)s", "%H:%M:%S")
    handler.setFormatter(plain if sys.stderr.isatty() else _JsonLines(room))
    logging.getLogger().addHandler(handler)
    logging.getLogger("guidance").setLevel(logging.INFO)
    logging.getLogger("mqtt").setLevel(logging.CRITICAL)  # the publisher reports an outage once, itself
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        handler.close()
