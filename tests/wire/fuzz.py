"""Coverage-guided fuzzing with atheris: python -m tests.wire.fuzz PARSER [SECONDS]."""

import sys
import tempfile
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["guidance"]):
    from tests.wire.parsers import EXAMPLES, PARSERS

if __name__ == "__main__":
    name, seconds = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else "600"
    warnings.simplefilter("ignore")
    corpus = Path(tempfile.mkdtemp(prefix=f"fuzz-{name}-"))
    for number, example in enumerate(EXAMPLES[name]):
        (corpus / str(number)).write_bytes(example)
    flags = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1024", f"-artifact_prefix={corpus}/"]
    atheris.Setup([sys.argv[0], str(corpus), *flags], PARSERS[name])
    atheris.Fuzz()
