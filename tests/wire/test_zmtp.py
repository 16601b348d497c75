import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guidance.errors import Refusal
from guidance.wire import zeromq, zmtp
from guidance.wire.pixels import Levels

GREETING = b"\xff" + bytes(8) + b"\x7f\3\1NULL" + bytes(48)
READY = b"\4\x1a\5READY\x0bSocket-Type\0\0\0\4PUSH"
LIMIT = 30_000


def pull():
    return zmtp.Peer(zmtp.Role(b"PULL", (b"PUSH",), 2, LIMIT))


def read(peer, stream, piece=2**20):
    messages = []
    while stream:
        count = min(len(stream), len(peer.space()), piece)
        peer.space()[:count], stream = stream[:count], stream[count:]
        messages += [None if isinstance(each, Refusal) else list(map(bytes, each)) for each in peer.received(count)]
    return messages


parts = st.builds(
    lambda size, byte: bytes([byte]) * size, st.sampled_from([0, 1, 255, 256, 9000, 20_000]), st.integers(0, 255)
)


@settings(derandomize=True, deadline=None, max_examples=50, database=None)
@given(st.lists(st.lists(parts, min_size=1, max_size=4), max_size=4), st.sampled_from([7, 100, 8192, 10**6]))
def test_a_stream_reads_the_same_however_it_is_cut_and_loses_only_what_is_over_a_limit(sent, piece):
    peer = pull()
    got = read(peer, GREETING + READY + b"".join(map(zmtp.pack, sent)), piece)
    assert got == [each if len(each) <= 2 and sum(map(len, each)) <= LIMIT else None for each in sent]
    assert not peer.arriving_bytes


def test_a_heartbeat_is_answered_even_between_parts():
    peer = pull()
    assert read(peer, GREETING + READY + b"\1\1a" + b"\4\x09\4PING\0\0hi" + b"\0\1b") == [[b"a", b"b"]]
    assert peer.replies().endswith(b"\4\7\4PONGhi")


BAD = {
    "garbage": b"POST / HTTP/1.1\r\n" * 4,
    "none are set here": GREETING.replace(b"NULL\0", b"CURVE"),
    "takes PUSH sockets": GREETING + READY.replace(b"PUSH", b"PULL"),
    "the limit is 4096": GREETING + b"\6" + (5000).to_bytes(8),
    f"claims {2**60} bytes": GREETING + READY + b"\2" + (2**60).to_bytes(8),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_connection_that_cannot_go_on_is_refused_by_name(cause):
    with pytest.raises(Refusal, match=cause):
        read(pull(), BAD[cause])


def test_a_header_of_lists_that_claim_more_than_they_hold_takes_no_memory():
    tracemalloc.start()
    with pytest.raises(Refusal, match="not a whole msgpack map"):
        zeromq.decode([(b"\xdc\xea\x60" * 1000).ljust(60_000, b"\0")], Levels())
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 2**20
