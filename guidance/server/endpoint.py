"""What a room and each of its addresses ask of one another. All of it happens on the event loop."""

from collections.abc import Awaitable, Sequence
from typing import Any, Protocol

from guidance.display.case import Details
from guidance.messages import Frame, Signal
from guidance.server.intake import Sender
from guidance.wire.commands import Request
from guidance.wire.records import Encoded, Status
from guidance.wire.urls import Url


class Host(Protocol):
    def take(self, item: Frame | Signal, sender: Sender) -> None:
        """Raises Refusal."""

    def command(self, request: Request, sender: Sender | None = None) -> Awaitable[str | None]:
        """It takes its turn among the frames. The result is None, or why it was refused.

        With no `sender`, the caller answers its peer, so a refusal is not published.
        """

    def refuse(self, cause: str, peer: str) -> None: ...

    def status(self) -> Status: ...

    def learnt(self) -> Awaitable[dict[str, Any]]: ...

    def ailment(self) -> str | None:
        """Why the room cannot do its work, if it cannot."""


class Endpoint:
    """No method but `open` and `close` may wait for a peer."""

    def __init__(self, url: Url, host: Host) -> None:
        self.url = url  # with the port that it was given, once open
        self._host = host

    @property
    def clients(self) -> int:
        return 0

    async def open(self) -> None:
        """Raises OSError or Refusal."""

    async def close(self) -> None:
        """Safe whether or not `open` succeeded."""

    def publish(self, news: Encoded, views: Sequence[Frame], latency_s: float) -> None:
        """An overlay comes with its frames, and the time since they arrived."""

    def show_unsolved(self, views: Sequence[Frame], cause: str, live: bool, latency_s: float) -> None:
        """Frames that the tracker refused."""

    def describe(self, details: Details) -> None:
        """The case has changed in some way."""

    def forget_patient(self) -> None:
        """Leave nothing of the last patient on any display."""
