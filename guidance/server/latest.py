"""The newest record of each type, for a display that joins late or has not been reading."""

import time

from guidance.records import VALID_FOR_S
from guidance.wire.records import Encoded

TYPES = ("anatomy", "status", "overlay")  # in the order that brings a display up to date
STANDING = TYPES[:2]


class Latest:
    def __init__(self) -> None:
        self._records: dict[str, Encoded] = {}
        self._overlay_expires_s = 0.0

    def put(self, news: Encoded, latency_s: float = 0.0) -> None:
        self._records[news.type] = news
        if news.type == "overlay":
            self._overlay_expires_s = time.monotonic() - latency_s + VALID_FOR_S
        elif news.type == "anatomy" or not news.record.get("receiving"):
            self._records.pop("overlay", None)

    def get(self, kind: str) -> Encoded | None:
        """An overlay is not given once it has expired or been withdrawn."""
        return None if kind == "overlay" and time.monotonic() >= self._overlay_expires_s else self._records.get(kind)
