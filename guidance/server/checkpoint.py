"""The case in progress, kept on disk so that a room that has died can take it up again."""

import hashlib
import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from guidance.formats.output import atomic_path
from guidance.formats.packed import pack, unpack
from guidance.messages import Command, Restore

LAYOUT = "0.1.0"  # the release that last changed how what is learnt is laid out
SAME_CASE_S = 120.0  # no patient leaves the table and another takes their place in less
OFFERED_S = 12 * 3600.0

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Interrupted:
    commands: tuple[Command, ...]  # they rebuild the case in a new session
    label: str
    age_s: float
    same_start: bool  # the room was started with the same patient then as now


class Checkpoint:
    def __init__(self, folder: Path, room: str, opening: Sequence[Command]) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path = folder / f"{room}.case"
        self._start = hashlib.sha256(pack(opening)).digest()
        self._lock = threading.Lock()
        self._removals = 0

    def read(self) -> Interrupted | None:
        try:
            age_s = time.time() - self._path.stat().st_mtime
            stored = unpack(self._path.read_bytes())
            usable = [c for c in stored["commands"] if stored["version"] == LAYOUT or not isinstance(c, Restore)]
            case = Interrupted(tuple(usable), stored["label"], abs(age_s), stored["start"] == self._start)
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            log.warning("the checkpoint is damaged, so the room starts afresh")
            return None
        return case if case.age_s < OFFERED_S else None

    def prepare(self, commands: list[Command], label: str) -> Callable[[], None]:
        """Copies the case now, and returns the slow part, which any thread may do later."""
        packed = pack({"version": LAYOUT, "commands": commands, "label": label, "start": self._start})
        removals = self._removals

        def write() -> None:
            with self._lock:
                if removals == self._removals:  # or it would bring back a patient who has gone
                    with atomic_path(self._path) as partial:
                        partial.chmod(0o600)
                        partial.write_bytes(packed)

        return write

    def remove(self) -> None:
        with self._lock:
            self._removals += 1
            self._path.unlink(missing_ok=True)
