"""How much a peer may ask of a room. Sizes are limited where they are parsed, in `guidance.wire`."""

import time

MAX_CONNECTIONS = 64  # to one address
MAX_IGTL_SENDERS = 8  # fewer, since each may hold most of an image
MESSAGES_PER_S = 10_000  # from a sender; reading pauses beyond it
QUERIES_PER_S = 200  # from a display
COMMANDS_PER_S = 20
MAX_UPLOADS = 4  # being read, or waiting to be
LOGGED_REFUSALS_PER_S = 10
HALF_MESSAGE_S = 5.0  # silence in the middle of a message
DEAF_S = 30.0  # a display that reads nothing for this long is disconnected


class Rate:
    """A token bucket that holds one second's worth."""

    def __init__(self, per_s: float) -> None:
        self._per_s = self._tokens = per_s
        self._checked_s = time.monotonic()

    def allows(self) -> bool:
        now_s = time.monotonic()
        self._tokens = min(self._per_s, self._tokens + (now_s - self._checked_s) * self._per_s)
        self._checked_s = now_s
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True
