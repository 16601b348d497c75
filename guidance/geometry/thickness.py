"""How much of a closed mesh each ray passes through."""

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.compiled import kernel


@kernel
def thickness_map(vertices_mm: Floats, faces: Ints, projection: Floats, rows: int, columns: int) -> Floats:
    """(rows, columns) millimetres along the beam. Rays enter by front faces and leave by back ones, so depths sum."""
    x, y, z = np.empty(len(vertices_mm)), np.empty(len(vertices_mm)), np.empty(len(vertices_mm))
    for v in range(len(vertices_mm)):
        p, q, r = vertices_mm[v, 0], vertices_mm[v, 1], vertices_mm[v, 2]
        z[v] = max(projection[2, 0] * p + projection[2, 1] * q + projection[2, 2] * r + projection[2, 3], 1.0)
        # The odd offsets keep mesh edges off pixel centres, where two faces would both count.
        x[v] = (projection[0, 0] * p + projection[0, 1] * q + projection[0, 2] * r + projection[0, 3]) / z[v] + 1.3e-7
        y[v] = (projection[1, 0] * p + projection[1, 1] * q + projection[1, 2] * r + projection[1, 3]) / z[v] + 0.7e-7
    total = np.zeros((rows, columns))
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        area = (x[b] - x[a]) * (y[c] - y[a]) - (x[c] - x[a]) * (y[b] - y[a])
        left, right = max(int(np.ceil(min(x[a], x[b], x[c]))), 0), min(int(max(x[a], x[b], x[c]) + 1), columns)
        for row in range(max(int(np.ceil(min(y[a], y[b], y[c]))), 0), min(int(max(y[a], y[b], y[c]) + 1), rows)):
            for column in range(left, right):
                u = ((x[b] - column) * (y[c] - row) - (x[c] - column) * (y[b] - row)) / area
                w = ((x[a] - column) * (y[b] - row) - (x[b] - column) * (y[a] - row)) / area
                if u >= 0 and w >= 0 and u + w <= 1:
                    total[row, column] += np.sign(area) * (u * z[a] + (1 - u - w) * z[b] + w * z[c] - z[0])
    return np.abs(total)
