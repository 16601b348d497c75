"""Which kind of endpoint serves each URL."""

from guidance.server.config import RoomConfig
from guidance.server.endpoint import Endpoint, Host
from guidance.server.igtl import IgtlPort
from guidance.server.zeromq import ZeroMqPublisher, ZeroMqSource
from guidance.server.zeromq_curve import CurvePublisher, CurveSource
from guidance.wire.urls import Url

QUICKEST_FIRST = ("zmq", "igtl", "igtl-listen", "mqtt", "mqtts", "http", "https")


def shares_connection(source: Url, publish: Url) -> bool:
    """An OpenIGTLink address given both ways is one connection that carries frames in and overlays out."""
    return source.scheme.startswith("igtl") and source.port != 0 and str(source) == str(publish)


def source_at(url: Url, config: RoomConfig, host: Host) -> Endpoint:
    if url.scheme == "zmq":
        return CurveSource(url, host, config.zmq) if config.zmq else ZeroMqSource(url, host)
    return IgtlPort(url, host, config.igtl, takes_frames=True, has_displays=False)


def publisher_at(url: Url, config: RoomConfig, host: Host) -> Endpoint:
    # MQTT and HTTP are imported only by a room that uses them, so that the others are ready sooner.
    match url.scheme:
        case "zmq":
            return CurvePublisher(url, host, config.zmq) if config.zmq else ZeroMqPublisher(url, host)
        case "mqtt" | "mqtts":
            from guidance.server.mqtt import MqttPublisher

            return MqttPublisher(url, host, config.mqtt)
        case "http" | "https":
            from guidance.server.http import HttpPort

            return HttpPort(url, host, config.http)
    takes_frames = any(shares_connection(source, url) for source in config.source)
    return IgtlPort(url, host, config.igtl, takes_frames, has_displays=True)
