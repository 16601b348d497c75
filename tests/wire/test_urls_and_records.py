import json

import msgpack
import numpy as np
import pytest

from guidance.errors import Refusal
from guidance.wire.records import to_json, to_msgpack
from guidance.wire.urls import Url


@pytest.mark.parametrize("text", ["zmq://127.0.0.1:5555", "mqtt://localhost:1883/lab/1", "http://[::1]:80"])
def test_a_url_prints_as_it_was_given(text):
    assert str(Url.parse(text)) == text
    assert Url.parse(text).on_loopback


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("tcp://localhost:1", "one of zmq"),
        ("zmq://localhost", "HOST:PORT"),
        ("zmq://localhost:99999", "out of range"),
        ("http://localhost:1/page", "has a path"),
        ("mqtt://localhost/a/#", "may not hold"),
        ("igtl://localhost?sned=Fused", "unknown option"),
        ("mqtt://me:secret@localhost", "^a URL may not hold a user"),
    ],
)
def test_a_bad_url_is_refused_with_its_cause(text, cause):
    with pytest.raises(Refusal, match=cause):
        Url.parse(text)


def test_both_encodings_take_numpy_values_in_any_layout():
    points = np.arange(6.0).reshape(3, 2)
    record = {"points": points, "column": points[:, 1], "seen": points[0] > 0, "p": np.float32(0.5), "n": np.int64(2)}
    plain = {"points": points.tolist(), "column": [1, 3, 5], "seen": [False, True], "p": 0.5, "n": 2}
    assert json.loads(to_json(record)) == msgpack.unpackb(to_msgpack(record)) == plain
