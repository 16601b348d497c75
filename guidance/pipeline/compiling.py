"""Says why the first run after an install is slow."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from numba.core import event

COMPILING = "compiling for this machine, which takes up to a minute and happens only on the first run"


class CompilationNotice(event.Listener):
    """Speaks at most once. Numba announces only a real compilation, never a load from its cache."""

    def __init__(self, say: Callable[[str], object]) -> None:
        self.given = False
        self._say = say

    def listening(self) -> AbstractContextManager[object]:
        return event.install_listener("numba:compile", self)

    def listen_from_now_on(self) -> None:
        event.register("numba:compile", self)

    def on_start(self, _: event.Event) -> None:
        if not self.given:
            self._say(COMPILING)
        self.given = True

    def on_end(self, _: event.Event) -> None:
        pass
