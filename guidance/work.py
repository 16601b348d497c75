"""Long work as a generator, so that a live tracker can spread it over frames with a result that no clock decides.

Each piece yields its nominal cost. The unit is about 3 ms.
"""

from collections.abc import Generator
from typing import TypeVar

Result = TypeVar("Result")
Work = Generator[float, None, Result]


def finish(work: Work[Result]) -> Result:
    """Do at once what could be done in pieces."""
    while True:
        try:
            next(work)
        except StopIteration as end:
            return end.value
