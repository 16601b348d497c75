"""The ECG that a C-arm stores with a run: in a retired curve group, or as a waveform."""

from collections.abc import Iterator

import numpy as np
from pydicom import Dataset

from guidance.arrays import Floats
from guidance.formats.dicom import DicomFile, number, words
from guidance.messages import Signal

CURVE_TYPES = ("u2", "i2", "f4", "f8", "i4")  # by Data Value Representation


def read_signals(file: DicomFile, frame_times_s: Floats, notes: list[str]) -> list[Signal]:
    """The first lead, if there is one, on the frames' clock. A damaged trace does not spoil the images."""
    try:
        traces = [*_curves(file, frame_times_s), *_waveforms(file.header)]
    except (ValueError, KeyError, AttributeError, IndexError, TypeError):
        notes.append("its ECG cannot be read, and is not used")
        return []
    leads = [Signal("ecg", times_s, values) for times_s, values in traces if len(values) and np.ptp(values) > 0]
    if traces and not leads:
        notes.append("its ECG is flat, and is not used")
    return leads[:1]


def _curves(file: DicomFile, frame_times_s: Floats) -> Iterator[tuple[Floats, Floats]]:
    header = file.header
    order = "<" if file.syntax.is_little_endian else ">"
    for group in range(0x5000, 0x5020, 2):
        if (group, 0x3000) not in header or words(header[group, 0x0020].value) != ["ECG"]:
            continue
        dtype = np.dtype(order + CURVE_TYPES[header[group, 0x0103].value])
        count = header[group, 0x0010].value
        values = np.frombuffer(header[group, 0x3000].value, dtype).astype(float)
        if len(values) >= 2 * count:  # (time, value) pairs
            values = values[1::2]
        # The step is samples a second in some systems' files and samples a frame in others. A trace spans its run.
        run_s = frame_times_s[-1] * file.count / max(file.count - 1, 1)
        step = number(header[group, 0x0114].value) if (group, 0x0114) in header else None
        rate = step if step and abs(count / step - run_s) < max(1.0, 0.25 * run_s) else run_s and count / run_s
        if rate:
            yield np.arange(len(values[:count])) / rate, values[:count]


def _waveforms(header: Dataset) -> Iterator[tuple[Floats, Floats]]:
    for index, group in enumerate(header.get("WaveformSequence") or []):
        for channel, definition in enumerate(group.ChannelDefinitionSequence):
            source = [item.get("CodeMeaning", "") for item in definition.get("ChannelSourceSequence") or []]
            label = " ".join([*source, definition.get("ChannelLabel") or "", group.get("MultiplexGroupLabel") or ""])
            if "ECG" in label.upper() or "LEAD" in label.upper():
                values = header.waveform_array(index)[:, channel].astype(float)
                start_s = (number(group.get("MultiplexGroupTimeOffset")) or 0) / 1000
                yield start_s + np.arange(len(values)) / float(group.SamplingFrequency), values
