"""libzmq and aiomqtt ask the event loop to watch sockets of their own, which Windows' loop cannot do."""

import asyncio
import socket
import warnings


def let_loop_watch_sockets() -> None:
    """If the running loop lacks `add_reader` and its kin, give it those of Tornado's selector thread."""
    loop = asyncio.get_running_loop()
    try:
        with socket.socket() as probe:
            loop.add_reader(probe, lambda: None)
            loop.remove_reader(probe)
    except NotImplementedError:
        from tornado.platform.asyncio import SelectorThread

        selector = SelectorThread(loop)  # it ends when `asyncio.run` does
        for name in ("add_reader", "add_writer", "remove_reader", "remove_writer"):
            setattr(loop, name, getattr(selector, name))
        warnings.filterwarnings("ignore", "Proactor event loop does not implement")  # pyzmq, on doing the same
