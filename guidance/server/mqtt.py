"""Publishes to an MQTT broker, and reconnects to it for as long as the room is open."""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections.abc import Sequence

import aiomqtt

from guidance.errors import Refusal
from guidance.formats.reading import read_text
from guidance.messages import Frame
from guidance.server.config import MqttAccess
from guidance.server.endpoint import Endpoint, Host
from guidance.server.latest import STANDING, TYPES, Latest
from guidance.server.watching import let_loop_watch_sockets
from guidance.wire.records import NO_ANATOMY, Encoded, Status, to_json
from guidance.wire.urls import Url

RECONNECT_S = 0.5
TIMEOUT_S = 3
KEEPALIVE_S = 2  # the broker sends the last will after one and a half times this
FIRST_TRY_S = 0.5
FAREWELL_S = 1.0

log = logging.getLogger(__name__)


class MqttPublisher(Endpoint):
    """Holds only the newest record of each type, so a slow or absent broker costs no memory and gets nothing old."""

    def __init__(self, url: Url, host: Host, access: MqttAccess) -> None:
        super().__init__(url, host)
        self._user = access.user
        self._password = read_text(access.password_file).strip() if access.password_file else None
        self._tls = _tls(access) if url.scheme == "mqtts" else None
        self._latest = Latest()
        self._latest.put(NO_ANATOMY)  # replaces whatever an earlier process left
        self._unsent: set[str] = set()
        self._has_news = asyncio.Event()
        self._tried = asyncio.Event()
        self._connected = self._closing = False
        self._task: asyncio.Task[None] | None = None

    @property
    def clients(self) -> int:
        return int(self._connected)

    async def open(self) -> None:
        let_loop_watch_sockets()
        self._task = asyncio.create_task(self._stay_connected())
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._tried.wait(), FIRST_TRY_S)

    async def close(self) -> None:
        if self._task:
            self.publish(NO_ANATOMY, (), 0.0)
            self._closing = True
            await asyncio.wait([self._task], timeout=FAREWELL_S if self._connected else 0)
            self._task.cancel()
            await asyncio.wait([self._task], timeout=FAREWELL_S)

    def publish(self, news: Encoded, views: Sequence[Frame], latency_s: float) -> None:
        self._latest.put(news, latency_s)
        self._unsent.add(news.type)
        self._has_news.set()

    async def _stay_connected(self) -> None:
        reported = False
        while not self._closing:
            try:
                async with self._client() as client:
                    log.info("connected to %s", self.url)
                    self._connected, reported = True, False
                    self._tried.set()
                    await self._send_all(client)
            except aiomqtt.MqttError as error:
                if not reported:
                    log.warning("%s cannot be reached (%s); reconnecting", self.url, error)
                self._connected, reported = False, True
                self._tried.set()
                await asyncio.sleep(RECONNECT_S)

    async def _send_all(self, client: aiomqtt.Client) -> None:
        self._unsent = set(STANDING)  # sent again on every connection, which is all that QoS 1 would add
        while self._unsent or not self._closing:
            if self._unsent:
                self._unsent.remove(kind := min(self._unsent, key=TYPES.index))
                if news := self._latest.get(kind):
                    await client.publish(f"{self.url.prefix}/{kind}", news.json, retain=kind in STANDING)
            elif not self._closing:
                self._has_news.clear()
                await self._has_news.wait()

    def _client(self) -> aiomqtt.Client:
        offline = Status(type="status", online=False, receiving=False, room=self._host.status()["room"])
        return aiomqtt.Client(
            self.url.host,
            self.url.port,
            username=self._user,
            password=self._password,
            tls_context=self._tls,
            will=aiomqtt.Will(f"{self.url.prefix}/status", to_json(offline), qos=1, retain=True),
            timeout=TIMEOUT_S,
            keepalive=KEEPALIVE_S,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1), (socket.SOL_SOCKET, socket.SO_SNDBUF, 2**17)],
        )


def _tls(access: MqttAccess) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=access.ca)
        if access.certificate:
            context.load_cert_chain(access.certificate, access.key)
    except OSError as error:
        raise Refusal(f"[mqtt] ca, certificate or key: {error.strerror}") from None
    return context
