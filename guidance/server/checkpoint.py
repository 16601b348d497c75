"""The case in progress, kept on disk so that a room that has died can take it up again.

In the state folder, ROOM.case is the present case, and each ROOM.ID.offer is an interrupted one that awaits an answer.
"""

import contextlib
import hashlib
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from guidance.display.case import Details, Offer
from guidance.formats.packed import pack, unpack
from guidance.messages import ChooseTree, Command, LoadPatient, Mark, Restore
from guidance.pipeline.repeats import Fingerprint
from guidance.server.readings import Reading
from guidance.tracker import Tracker

FORMAT = 3  # 1 had only version, commands, label and start
LAYOUT = "0.1.0"  # the release that last changed how what is learnt, or a fingerprint, is laid out
KEPT_DETAILS = ("id", "confirmed", "exposed", "ct_name", "ct_loads", "warning", "remedy")
KEPT_OF_CASE = ("kind", "remedied", "to_be_recorded", "attended_s", "used")
SAME_CASE_S = 120.0  # no patient leaves the table and another takes their place in less
OFFERED_S = 12 * 3600.0
CORONARY = "coronary"

log = logging.getLogger(__name__)


def kind_of(tracker: Tracker | None) -> str:
    """What a room tracks. It takes up only cases of its own kind."""
    return tracker.anatomy["source"] if tracker and tracker.anatomy else CORONARY


@dataclass(frozen=True, eq=False)
class Saved:
    commands: tuple[Command, ...]  # they rebuild the case in a new session
    details: Details
    kind: str | None = None  # of anatomy
    remedied: Reading | None = None
    to_be_recorded: bool | None = None  # False if it was stopped in spite of --record; None leaves it to the room
    attended_s: float = field(default_factory=time.time)
    left_over: dict[int, Fingerprint] = field(default_factory=dict)
    used: bool = True  # False while it holds only what the room was started with
    saved_s: float = field(default_factory=time.time)

    @property
    def age_s(self) -> float:
        return abs(time.time() - self.saved_s)

    def suits(self, kind: str) -> bool:
        """In format 1, the only sign was that a coronary case begins by loading its patient."""
        return self.kind == kind if self.kind else isinstance(self.commands[0], LoadPatient) == (kind == CORONARY)

    @property
    def is_empty(self) -> bool:
        has_ct = isinstance(first := self.commands[0], LoadPatient) and first.tree
        return not (
            self.details.label or has_ct or any(isinstance(command, Restore | Mark) for command in self.commands)
        )

    @property
    def offer(self) -> Offer:
        details = self.details
        return Offer(id=details.id, label=details.label, ct_name=details.ct_name, saved_s=self.saved_s)


class Checkpoint:
    def __init__(self, folder: Path, room: str, opening: Sequence[Command], kind: str = CORONARY) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._folder, self._room, self._kind = folder, room, kind
        self._path, self._partial = folder / f"{room}.case", folder / f"{room}.case.partial"
        self._start = hashlib.sha256(pack(opening)).digest()
        self._offers: dict[Saved, Path] = {}
        self._lock = threading.Lock()  # never held while the disk is being written
        self._endings = 0

    def recover(self) -> Saved | None:
        """The case to take up unasked, if there is one. Any other goes on offer, and what is of no use is deleted."""
        for partial in (self._partial, *self._folder.glob(".partial-*.case")):  # the second is as format 1 named them
            partial.unlink(missing_ok=True)
        for path in self._folder.glob(f"{self._room}.*.offer"):
            if found := _read(path):
                self._offers[found[0]] = path
        if not (found := _read(self._path)):
            return None
        saved, start = found
        if start == self._start and saved.suits(self._kind) and saved.age_s < SAME_CASE_S:
            return saved
        if saved.is_empty or (self.offers() and not saved.used):
            self._path.unlink()
        else:
            self._offers[saved] = self._path.replace(self._folder / f"{self._room}.{saved.details.id}.offer")
        return None

    def offers(self) -> list[Saved]:
        """The likeliest to be wanted first. Those that are too old are deleted."""
        for saved in [saved for saved in self._offers if saved.age_s >= OFFERED_S]:
            self.discard(saved)
        return sorted(self._offers, key=lambda saved: (not saved.details.label, saved.age_s))

    def discard(self, offered: Saved) -> None:
        with _come_what_may():
            self._offers.pop(offered).unlink(missing_ok=True)

    def take_up(self, offered: Saved) -> None:
        """It takes the present case's place."""
        self.remove()
        with _come_what_may():
            self._offers.pop(offered).replace(self._path)

    def prepare(self, saved: Saved) -> Callable[[], None]:
        """Copies the case now, and returns the slow part, which one thread at a time may do later."""
        stored = {
            "format": FORMAT,
            "version": LAYOUT,
            "start": self._start,
            "commands": saved.commands,
            "label": saved.details.label,
            "details": {name: getattr(saved.details, name) for name in KEPT_DETAILS},
            "case": {name: getattr(saved, name) for name in KEPT_OF_CASE},
            "left_over": [(view, asdict(image)) for view, image in saved.left_over.items()],
        }
        packed, endings = pack(stored), self._endings

        def write() -> None:
            """A case that ends meanwhile must not come back."""
            with self._lock:
                if endings != self._endings:
                    return
                descriptor = os.open(self._partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            with os.fdopen(descriptor, "wb") as file:
                file.write(packed)
                file.flush()
                os.fsync(descriptor)
            with self._lock:
                if endings == self._endings:
                    self._partial.replace(self._path)

        return write

    def remove(self) -> None:
        with self._lock, _come_what_may():
            self._endings += 1
            self._path.unlink(missing_ok=True)
            self._partial.unlink(missing_ok=True)


def _read(path: Path) -> tuple[Saved, bytes] | None:
    """With the digest of what its room was started with."""
    try:
        saved_s, stored = path.stat().st_mtime, unpack(path.read_bytes())
        if stored.get("format", 1) > FORMAT:
            raise ValueError("it is of a later release")
        same_layout = stored["version"] == LAYOUT
        commands = tuple(each for each in stored["commands"] if same_layout or not isinstance(each, Restore))
        tree = next((command.side for command in commands if isinstance(command, ChooseTree)), None)
        details = Details(label=stored["label"], tree=tree, **stored.get("details", {}))
        saved = Saved(commands, details, saved_s=saved_s, **stored.get("case", {}))
        left_over = {view: Fingerprint(**image) for view, image in stored.get("left_over", ()) if same_layout}
        return replace(saved, left_over=left_over), stored["start"]
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError, AttributeError):
        log.warning("a checkpoint cannot be read, so it is deleted")
        path.unlink()
        return None


@contextlib.contextmanager
def _come_what_may() -> Iterator[None]:
    """A disk that has failed must not keep a case from ending."""
    try:
        yield
    except OSError as error:
        log.error("a checkpoint cannot be removed: %s", error.strerror)
