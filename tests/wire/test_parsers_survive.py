import numpy as np
import pytest

from tests.wire.parsers import EXAMPLES, PARSERS

EXTREMES = [0, 1, 0x7F, 0x80, 0xFF]


@pytest.mark.parametrize("name", PARSERS)
def test_a_damaged_message_gives_a_usable_value_or_a_refusal(name):
    """Each parser checks its own result; any other exception fails the test."""
    random = np.random.default_rng(0)
    for example in EXAMPLES[name]:
        for length in range(min(len(example), 300)):
            PARSERS[name](example[:length])
        for _ in range(300):
            damaged = np.frombuffer(example, np.uint8).copy()
            for at in random.integers(len(example), size=random.integers(1, 4)):
                damaged[at] = random.choice([*EXTREMES, *random.integers(256, size=5)])
            PARSERS[name](damaged.tobytes())
