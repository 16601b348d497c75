"""Where frames come from and where records go."""

from dataclasses import dataclass, replace
from ipaddress import ip_address
from urllib.parse import parse_qsl, urlsplit

from guidance.errors import Refusal

DEFAULT_PORTS = {"igtl": 18944, "igtl-listen": 18944, "mqtt": 1883, "mqtts": 8883}
SOURCE_SCHEMES = ("zmq", "igtl", "igtl-listen")
PUBLISH_SCHEMES = (*SOURCE_SCHEMES, "mqtt", "mqtts", "http", "https")


@dataclass(frozen=True)
class Url:
    scheme: str
    host: str
    port: int  # 0 lets the system choose, when listening
    prefix: str = ""  # of MQTT topics
    send: tuple[str, ...] = ()  # the streams that an OpenIGTLink display gets unasked

    @classmethod
    def parse(cls, text: str, schemes: tuple[str, ...] = PUBLISH_SCHEMES) -> "Url":
        if "@" in text:
            raise Refusal("a URL may not hold a user or a password; put them in the configuration file")
        try:
            parts = urlsplit(text)
            port = DEFAULT_PORTS.get(parts.scheme) if parts.port is None else parts.port
        except ValueError as error:
            raise Refusal(f"{text}: {error}") from None
        if parts.scheme not in schemes or not parts.hostname or port is None:
            raise Refusal(f"{text}: expected SCHEME://HOST:PORT, where SCHEME is one of {', '.join(schemes)}")
        prefix, options = parts.path.strip("/"), dict(parse_qsl(parts.query))
        send = options.pop("send", "") if parts.scheme.startswith("igtl") else ""
        if parts.scheme.startswith("mqtt"):
            prefix = prefix or "guidance"
            if "+" in text or "#" in text:
                raise Refusal(f"{text}: a topic prefix may not hold + or #")
        elif prefix:
            raise Refusal(f"{text}: only an MQTT address has a path")
        if options:
            raise Refusal(f"{text}: unknown option {next(iter(options))}")
        return cls(parts.scheme, parts.hostname, port, prefix, tuple(filter(None, send.split(","))))

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}{'/' if self.prefix else ''}{self.prefix}"

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def on_loopback(self) -> bool:
        return is_loopback(self.host)

    def at(self, port: int) -> "Url":
        return replace(self, port=port)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
