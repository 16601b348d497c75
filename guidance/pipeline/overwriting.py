"""A slip on the command line must not cost the user an input."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from guidance.errors import Refusal


def refuse_to_overwrite(outputs: Iterable[Path], inputs: Sequence[Path]) -> None:
    for path in outputs:
        if path.is_file() and any(other.exists() and path.samefile(other) for other in inputs):
            raise Refusal(f"{path}: it is one of the inputs; give the results another name")
