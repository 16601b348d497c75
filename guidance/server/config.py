"""A room's settings, from TOML and the command line. What would be unsafe is refused here, before anything listens."""

import tomllib
from ipaddress import ip_address
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, IPvAnyNetwork, ValidationError, model_validator

from guidance.errors import Refusal, bad_value
from guidance.formats.reading import Report, read_text
from guidance.pipeline.bones.choices import BoneChoices
from guidance.pipeline.choices import Choices
from guidance.pipeline.grabber import Grabber
from guidance.tracker import Tracker
from guidance.wire.urls import PUBLISH_SCHEMES, SOURCE_SCHEMES, Url


def _urls(schemes: tuple[str, ...]) -> BeforeValidator:
    def parse(texts: Any) -> list[Url]:
        listed = texts if isinstance(texts, list | tuple) else [texts]
        return [text if isinstance(text, Url) else Url.parse(str(text), schemes) for text in listed]

    return BeforeValidator(parse)


# For each table that names another anatomy than the coronaries: what makes a warmed-up tracker from it.
TRACKER_MAKERS = {"bones": "guidance.pipeline.bones.live:open_tracker"}


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class HttpAccess(_Table):
    token_file: Path | None = None
    certificate: Path | None = None
    key: Path | None = None
    hosts: tuple[str, ...] = ()  # names that browsers may use for this room


class ZeroMqAccess(_Table):
    key: Path  # the server's CURVE secret key
    clients: Path  # a folder of the public keys that may connect


class IgtlAccess(_Table):
    allow: tuple[IPvAnyNetwork, ...] = ()

    def admits(self, address: str) -> bool:
        peer = ip_address(address)
        return any(peer in network for network in self.allow) if self.allow else peer.is_loopback


class MqttAccess(_Table):
    user: str | None = None
    password_file: Path | None = None
    ca: Path | None = None  # in place of the system's authorities
    certificate: Path | None = None
    key: Path | None = None


class RoomConfig(Choices):
    room: Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w-]{0,39}$")] = "room"
    source: Annotated[tuple[Url, ...], _urls(SOURCE_SCHEMES)] = ()
    publish: Annotated[tuple[Url, ...], _urls(PUBLISH_SCHEMES)] = ()
    record: Path | None = None  # a new file, or a folder for one named by the time
    recordings: Path | None = None  # where the start_recording command puts its files
    state: Path | None = None  # a folder that keeps the case across a crash
    bones: BoneChoices | None = None  # tracked in place of coronaries
    grabber: Grabber | None = None
    http: HttpAccess = HttpAccess()
    zmq: ZeroMqAccess | None = None
    igtl: IgtlAccess = IgtlAccess()
    mqtt: MqttAccess = MqttAccess()

    @property
    def anatomy(self) -> str:
        return next((table for table in TRACKER_MAKERS if getattr(self, table)), "coronaries")

    def make_tracker(self, report: Report) -> Tracker | None:
        """None for coronaries, where a session makes one for each patient."""
        maker = TRACKER_MAKERS.get(self.anatomy)
        return resolve_name(maker)(getattr(self, self.anatomy), report) if maker else None

    @model_validator(mode="after")
    def _safe(self) -> Self:
        if self.anatomy in TRACKER_MAKERS and self.patient:
            raise ValueError(f"a room tracks {self.anatomy} or a patient's coronaries, not both")
        if self.fps or self.biplane:
            raise ValueError("fps and biplane are for files; live frames state their own time and view")
        if self.smooth:
            raise ValueError("smooth is for files; a live room has no later frames")
        for url in (*self.source, *self.publish):
            if lack := self._lack(url):
                raise ValueError(f"{url} needs {lack} in a --config file; see docs/operations.md")
        return self

    def _lack(self, url: Url) -> str | None:
        if url.scheme == "https" and not (self.http.certificate and self.http.key):
            return "[http] certificate and key"
        if url.on_loopback:
            return None
        match url.scheme:
            case "http" | "https" if url.scheme == "http" or not self.http.token_file:
                return "to be on loopback, or https:// with [http] token_file, certificate and key"
            case "zmq" if not self.zmq:
                return "to be on loopback, or CURVE keys, [zmq] key and clients,"
            case "igtl-listen" if not self.igtl.allow:
                return "to be on loopback, or the peers that may connect, [igtl] allow,"
            case "mqtt" if self.mqtt.password_file:
                return "to be mqtts://, since there is a password"
        return None


def configure(values: dict[str, Any], origin: str = "options") -> RoomConfig:
    try:
        return RoomConfig.model_validate(values)
    except ValidationError as error:
        raise bad_value(error, origin) from None


def read_rooms(path: Path) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The top-level values of a TOML file, and each [rooms.NAME] table laid over them."""
    try:
        common = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise Refusal(f"{path}: {error}") from None
    rooms = common.pop("rooms", {})
    if not (isinstance(rooms, dict) and all(isinstance(room, dict) for room in rooms.values())):
        raise Refusal(f"{path}: give each room a table, like [rooms.lab1]")
    return common, {name: laid_over(common, room) | {"room": name} for name, room in rooms.items()}


def laid_over(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """A table that both have is merged, key by key."""
    tables = {key for key in over if isinstance(over[key], dict) and isinstance(under.get(key), dict)}
    return under | over | {key: under[key] | over[key] for key in tables}
