"""Tells a label mask from a scan."""

import numpy as np

from guidance.geometry.volume import Volume

MAX_LABELS = 150  # a whole-body segmentation has about 120; a scan has thousands of values


def labels_in(volume: Volume) -> list[int] | None:
    """A mask's labels other than 0, or None for a scan. Probabilities from 0 to 1 are label 1 above a half."""
    values = volume.values
    if values.dtype.kind == "f" and not np.isfinite(values.sum()):
        values = np.nan_to_num(values, copy=False)
    if values.min() < 0:
        return None
    if values.dtype.kind == "f" and values.max() <= 1:
        return [1] if values.max() > 0.5 else []
    flat = values.ravel(order="K")
    if len(np.unique(flat[:: len(flat) // 20_011 + 1])) > MAX_LABELS:
        return None
    pieces = np.array_split(flat, len(flat) // (1 << 22) + 1)  # so as to take little memory beside the volume's
    found = np.unique(np.concatenate([np.unique(piece[piece != 0])[: MAX_LABELS + 1] for piece in pieces]))
    return [int(label) for label in found] if len(found) <= MAX_LABELS and (found == found.round()).all() else None
