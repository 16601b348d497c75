"""A room's status and latency in Prometheus's form."""

from collections.abc import Callable, Iterator
from typing import get_args

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from guidance.records import State
from guidance.wire.records import Status

BUCKETS_S = (0.001, 0.002, 0.003, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.033, 0.067, 0.133, 0.25, 0.5)
COUNTERS = {
    "frames": ("frames", "Frames accepted"),
    "skipped": ("skipped_frames", "Frames passed over for a newer one, or whose other view never came"),
    "late": ("late_frames", "Frames dropped for being no newer than the last"),
    "refused": ("refusals", "Messages and connections refused"),
    "commands": ("commands", "Commands obeyed"),
}
GAUGES = {
    "receiving": "1 while overlays are being published",
    "live": "1 while the images are neither held nor replayed",
    "recording": "1 while recording",
    "clients": "Open connections",
}


class Metrics(Collector):
    def __init__(self, status: Callable[[], Status]) -> None:
        self._status = status
        self._registry = CollectorRegistry()
        self.latency_s = Histogram(
            "guidance_latency_seconds",
            "From a frame's arrival to its overlay",
            buckets=BUCKETS_S,
            registry=self._registry,
        )
        ProcessCollector(registry=self._registry)
        self._registry.register(self)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        status = self._status()
        numbers = {key: float(value) for key, value in status.items() if isinstance(value, int)}
        for key, (name, description) in COUNTERS.items():
            yield CounterMetricFamily(f"guidance_{name}", description, numbers[key])
        for key, description in GAUGES.items():
            yield GaugeMetricFamily(f"guidance_{key}", description, numbers[key])
        states = GaugeMetricFamily("guidance_state", "1 for the tracker's present state", labels=["state"])
        for state in get_args(State):
            states.add_metric([state], status.get("state") == state)
        yield states
