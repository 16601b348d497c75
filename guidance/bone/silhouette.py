"""Where rays graze a surface. An X-ray shows all such lines, the hidden ones too."""

from dataclasses import dataclass

import numpy as np

from guidance.arrays import Floats, Ints, Mask
from guidance.compiled import kernel
from guidance.geometry.camera import Camera
from guidance.geometry.mesh import Mesh

CREASE_COSINE = 0.9  # an edge whose ends' normals differ by more has a sharp ridge at one end


@dataclass(frozen=True, eq=False)
class Silhouette:
    """Points in order along lines. Each lies on a mesh edge, `share` of the way from its first end to its second."""

    ends: Ints  # (n, 2)
    share: Floats  # (n,)
    points_mm: Floats  # (n, 3), in the bone's coordinates
    normals: Floats  # (n, 3), outward and square to the ray
    points_px: Floats  # (n, 2)
    normals_px: Floats  # (n, 2), unit
    line: Ints  # (n,)
    convex: Mask  # (n,): the ray passes outside the bone here, not through the floor of a groove


def trace(topology: Mesh, vertices_mm: Floats, normals: Floats, camera: Camera, step_mm: float) -> Silhouette:
    """Points about `step_mm` apart in the picture, for a camera given in the bone's own coordinates."""
    tables = topology.faces, topology.edges, topology.face_edges, topology.rim
    count, *columns = _trace(*tables, vertices_mm, normals, camera.projection, camera.source_mm, step_mm)
    return Silhouette(*(column[:count] for column in columns))


@kernel
def vertex_normals(vertices: Floats, faces: Ints) -> Floats:
    normals = np.zeros_like(vertices)
    for face in range(len(faces)):
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        for i in range(3):
            j, k = (i + 1) % 3, (i + 2) % 3
            part = (vertices[b, j] - vertices[a, j]) * (vertices[c, k] - vertices[a, k])
            part -= (vertices[b, k] - vertices[a, k]) * (vertices[c, j] - vertices[a, j])
            normals[a, i] += part
            normals[b, i] += part
            normals[c, i] += part
    for v in range(len(normals)):
        scale = 1 / np.sqrt(normals[v, 0] ** 2 + normals[v, 1] ** 2 + normals[v, 2] ** 2 + 1e-30)
        for i in range(3):
            normals[v, i] *= scale
    return normals


@kernel
def _crossings(faces: Ints, face_edges: Ints, edges: int, front: Mask) -> tuple[Ints, Ints]:
    """The edges along which `front` changes, in order along each line, and the number of each one's line."""
    crossed, count = np.empty(len(faces), np.int64), 0
    for face in range(len(faces)):  # the only pass over the whole mesh; unsigned indices spare a test each
        a, b, c = np.uint64(faces[face, 0]), np.uint64(faces[face, 1]), np.uint64(faces[face, 2])
        if (front[a] ^ front[b]) | (front[a] ^ front[c]):
            crossed[count] = face
            count += 1
    enters, leaves, entering = np.empty(count, np.int64), np.empty(count, np.int64), np.full(edges, count, np.int32)
    for index, face in enumerate(crossed[:count]):
        for corner in range(3):
            here, there = front[faces[face, corner]], front[faces[face, (corner + 1) % 3]]
            if here and not there:
                enters[index] = face_edges[face, corner]
            elif there and not here:
                leaves[index] = face_edges[face, corner]
        entering[enters[index]] = index
    following, entered = entering[leaves], np.zeros(count + 1, np.bool_)  # `count` stands for no face
    entered[following] = True
    order, lines, done = np.empty(count, np.int64), np.empty(count, np.int64), np.zeros(count + 1, np.bool_)
    done[count], length = True, 0
    for closed in (False, True):  # lines that begin at a rim first, then the loops
        for first in range(count):
            index = first if entered[first] == closed else count
            while not done[index]:
                order[length], lines[length], done[index] = enters[index], first, True
                index, length = following[index], length + 1
    return order[:length], lines[:length]


@kernel
def _dot(a: Floats, b: Floats) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def _trace(
    faces: Ints,
    edges: Ints,
    face_edges: Ints,
    rim: Mask,
    vertices: Floats,
    normals: Floats,
    projection: Floats,
    source: Floats,
    step: float,
) -> tuple[int, Ints, Floats, Floats, Floats, Floats, Floats, Ints, Mask]:
    """How many points there are, and a `Silhouette`'s arrays, of which the rest is unused."""
    facing = np.zeros(len(vertices))
    for v in range(len(vertices)):
        for i in range(3):
            facing[v] += normals[v, i] * (vertices[v, i] - source[i])
    order, loops = _crossings(faces, face_edges, len(edges), facing > 0)
    size = len(order)
    ends, shares = np.empty((size, 2), np.int64), np.empty(size)
    lines, convex = np.empty(size, np.int64), np.empty(size, np.bool_)
    points, outward, pixels, across = np.empty((size, 3)), np.empty((size, 3)), np.empty((size, 2)), np.empty((size, 2))
    point, normal, ray, last, image = np.zeros(3), np.zeros(3), np.zeros(3), np.zeros(3), np.zeros(3)
    count, line, heading = 0, 0, 0.0
    for index in range(size):
        a, b = edges[order[index], 0], edges[order[index], 1]
        share = facing[a] / (facing[a] - facing[b])
        alike = rise = 0.0
        for i in range(3):
            normal[i] = normals[a, i] + share * (normals[b, i] - normals[a, i])
            alike += normals[a, i] * normals[b, i]
        for i in range(3):
            rise += normal[i] * (vertices[b, i] - vertices[a, i])
        if alike < CREASE_COSINE and heading >= 0:
            share = 1.0 if rise > 0 else 0.0
        for i in range(3):
            point[i] = vertices[a, i] + share * (vertices[b, i] - vertices[a, i])
            ray[i] = point[i] - source[i]
        along = _dot(normal, ray) / _dot(ray, ray)
        for i in range(3):
            normal[i] -= along * ray[i]
        length = np.sqrt(_dot(normal, normal)) + 1e-12
        # Progress along the line as the camera sees it. It runs backwards where the surface is concave.
        progress = 0.0
        for i in range(3):
            j, k = (i + 1) % 3, (i + 2) % 3
            progress -= (point[i] - last[i]) * (normal[j] * ray[k] - normal[k] * ray[j])
            image[i] = _dot(projection[i], point) + projection[i, 3]
        progress /= length * np.sqrt(_dot(ray, ray))
        if index == 0 or loops[index] != loops[index - 1] or rim[a] or rim[b] or image[2] <= 0:
            last[0], last[1], last[2], heading = point[0], point[1], point[2], 0.0
            continue
        if abs(progress) < 0.7 * step:
            continue
        line += progress * heading <= 0
        last[0], last[1], last[2], heading = point[0], point[1], point[2], progress
        ends[count, 0], ends[count, 1], shares[count], lines[count], convex[count] = a, b, share, line, progress > 0
        for i in range(3):
            points[count, i], outward[count, i] = point[i], normal[i] / length
        for i in range(2):
            pixels[count, i], across[count, i] = image[i] / image[2], 0.0
            for j in range(3):
                across[count, i] += (projection[i, j] - pixels[count, i] * projection[2, j]) * normal[j]
        length = np.hypot(across[count, 0], across[count, 1]) + 1e-12
        across[count, 0] /= length
        across[count, 1] /= length
        count += 1
    return count, ends, shares, points, outward, pixels, across, lines, convex
