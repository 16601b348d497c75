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
        xa, xb, xc, ya, yb, yc = x[a], x[b], x[c], y[a], y[b], y[c]
        area = (xb - xa) * (yc - ya) - (xc - xa) * (yb - ya)
        if area == 0:
            continue
        # u and w are the shares of corners a and b, which change linearly across the picture.
        u_by_x, u_by_y, w_by_x, w_by_y = (yb - yc) / area, (xc - xb) / area, (yc - ya) / area, (xa - xc) / area
        side = 1.0 if area > 0 else -1.0
        za, zb, zc = side * (z[a] - z[c]), side * (z[b] - z[c]), side * (z[c] - z[0])
        left, right = max(int(np.ceil(min(xa, xb, xc))), 0), min(int(max(xa, xb, xc) + 1), columns)
        for row in range(max(int(np.ceil(min(ya, yb, yc))), 0), min(int(max(ya, yb, yc) + 1), rows)):
            u = u_by_x * (left - xc) + u_by_y * (row - yc)
            w = w_by_x * (left - xc) + w_by_y * (row - yc)
            for column in range(left, right):
                # A product and not a branch, which the processor could not predict.
                total[np.uint64(row), np.uint64(column)] += ((u >= 0) & (w >= 0) & (u + w <= 1)) * (
                    zc + u * za + w * zb
                )
                u, w = u + u_by_x, w + w_by_x
    return np.abs(total)
