"""A simulated lab for trying a deployment: python -m simulators.lab zmq://127.0.0.1:5555

It loads a phantom's CT into the room, then plays an endless procedure.
"""

import contextlib
import sys
import tempfile
import threading
from pathlib import Path

import msgpack

from guidance.errors import Refusal
from guidance.formats.centrelines import write_centrelines
from guidance.wire.urls import Url
from simulators.carm import ZeroMqSender, play
from simulators.coronary import endless


def main(address: str) -> None:
    url, procedure = Url.parse(address, ("zmq",)), endless()
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(ZeroMqSender(url, threading.Event())) as sender:
        write_centrelines(procedure.ct, path := Path(folder, "phantom.vtp"))
        command = {"command": "load_patient", "name": path.name, "label": "Simulated patient"}
        sender.connect().send_multipart([msgpack.packb(command), path.read_bytes()])
    play(procedure.messages(), url)


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except Refusal as refusal:
        sys.exit(str(refusal))
