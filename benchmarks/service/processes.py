"""Rooms and brokers as processes of their own, on loopback."""

import contextlib
import getpass
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from guidance.wire.urls import Url

ROOT = Path(__file__).parents[2]
ZMQ, IGTL, HTTP = "zmq://127.0.0.1:0", "igtl-listen://127.0.0.1:0", "http://127.0.0.1:0"


@dataclass
class Served:
    process: subprocess.Popen[str]
    sources: list[Url]
    published: list[Url]
    ready_s: float


@contextlib.contextmanager
def started(command: Sequence[object], **options: Any) -> Iterator[Served]:
    """Runs a command that prints a room's `ready` line."""
    start_s = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *map(str, command)], stdout=subprocess.PIPE, text=True, **options
    ) as process:
        try:
            assert process.stdout
            line = process.stdout.readline()
            assert line.startswith("ready"), f"the room did not start: {line!r}"
            ready_s = time.perf_counter() - start_s
            sources, published = ([Url.parse(w) for w in part.split() if "://" in w] for part in line.split(";"))
            yield Served(process, sources, published, ready_s)
        finally:
            process.terminate()


def serving(*arguments: object, **options: Any) -> contextlib.AbstractContextManager[Served]:
    return started(["-m", "guidance", "serve", *arguments], **{"stderr": subprocess.DEVNULL} | options)


def standing_in(config: dict[str, Any], **options: Any) -> contextlib.AbstractContextManager[Served]:
    command = ["-m", "benchmarks.service.standin", json.dumps(config, default=str)]
    return started(command, **{"stderr": subprocess.DEVNULL, "cwd": ROOT} | options)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Mosquitto:
    def __init__(self, folder: Path, settings: str = "allow_anonymous true") -> None:
        self.port = free_port()
        self._config = folder / f"mosquitto-{self.port}.conf"
        self._config.write_text(
            f"user {getpass.getuser()}\nset_tcp_nodelay true\nlistener {self.port} 127.0.0.1\n{settings}\n"
        )

    def __enter__(self) -> "Mosquitto":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        assert program, "install mosquitto"
        self._process = subprocess.Popen([program, "-c", self._config], stderr=subprocess.DEVNULL)
        while self._process.poll() is None:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.01)
        raise AssertionError("mosquitto did not start")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()


def resident_mb(pid: int, field: str = "VmRSS") -> float:
    """VmHWM gives the peak."""
    line = next(line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6


def descriptors(pid: int) -> int:
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def cpu_s(pid: int) -> float:
    """Of every thread, which other load on the machine hardly changes."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
