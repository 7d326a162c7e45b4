"""The ready parts for cameras in NumPy, on whole frames and lists."""

import numpy as np

from support import sketch_reference

BYTES = {"rgb": 3, "bgr": 3, "grey": 1}
FORMATS = ("rgb565_be", "rgb565_le", "yuyv", "yvyu", "uyvy", "vyuy", *BYTES)


def pixels(frame, format, to="rgb", video_range=False):
    """Levels from 0 to 255."""
    frame, grey = frame.astype(int), None
    if format.startswith("rgb565"):
        words = frame @ ([256, 1] if format.endswith("be") else [1, 256])
        red, green, blue = words >> 11, words >> 5 & 63, words & 31
        colours = np.stack([red * 33 >> 2, green * 65 >> 4, blue * 33 >> 2], -1)
    elif "u" in format:
        pairs = frame.reshape(*frame.shape[:2], -1, 4)
        u, v = (pairs[..., format.index(letter)].repeat(2, -1) - 128 for letter in "uv")
        y = frame[..., format.index("y")]
        if video_range:
            y, parts = 298 * (y - 16), [409 * v, -100 * u - 208 * v, 516 * u]
        else:
            y, parts = 256 * y, [359 * v, -88 * u - 183 * v, 454 * u]
        colours, grey = (y[..., None] + np.stack(parts, -1) + 128) >> 8, (y + 128) >> 8
    else:
        colours = np.broadcast_to(
            frame[..., :: -1 if format == "bgr" else 1], (*frame.shape[:3], 3)
        )

    if to == "grey":
        colours = ((colours @ [77, 150, 29] + 128) >> 8 if grey is None else grey)[..., None]
    return colours[..., :: -1 if to == "bgr" else 1].clip(0, 255)


def resize(x, size, method):
    """Integers as they are stored."""
    if method == "nearest" or (method == "bilinear" and x.dtype.kind == "f"):
        attributes = {"size": size, "method": method, "sampling": "center", "align_corners": False}
        return sketch_reference.apply("resize", [x], attributes)

    down, across = (_weights(*extents, method) for extents in zip(x.shape[1:3], size, strict=True))
    wide = x.astype(float if x.dtype.kind == "f" else int)
    sums = np.einsum("yi,xj,nijc->nyxc", down, across, wide, optimize=True)
    whole = down[0].sum() * across[0].sum()
    if x.dtype.kind == "f":
        return (sums / whole).astype(x.dtype)
    signs = np.sign(sums) if method == "bilinear" else 1
    return (signs * ((2 * sums * signs + whole) // (2 * whole))).astype(x.dtype)


def _weights(before, after, method):
    if method == "area":
        return np.eye(before, dtype=int).repeat(after, 0).reshape(after, before, before).sum(1)
    step = (before * 1024 + after // 2) // after
    centres = np.clip(np.arange(after) * step + step // 2 - 512, 0, (before - 1) * 1024)
    return np.maximum(1024 - abs(centres[:, None] - np.arange(before) * 1024), 0)


def overlap(one, other):
    sides = np.minimum(one[2:], other[2:]) - np.maximum(one[:2], other[:2])
    shared, areas = sides.clip(0).prod(), [(box[2:] - box[:2]).prod() for box in (one, other)]
    return shared / (sum(areas) - shared) if min(areas) > 0 else 0


def yolo_boxes(head, style, min_score, max_overlap, capacity, by_class):
    rows = head[0] if style == "v5" else head[0].T
    scores = rows[:, 5:] * rows[:, 4:5] if style == "v5" else rows[:, 4:]
    boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
    classes, kept = rows[:, 4 + (style == "v5") :].argmax(1), []

    for at in np.argsort(-scores.max(1), kind="stable"):
        rivals = (box for box, _, label in kept if label == classes[at] or not by_class)
        is_apart = all(overlap(box, boxes[at]) <= max_overlap for box in rivals)
        if is_apart and scores[at].max() >= min_score:
            kept.append((boxes[at], scores[at].max(), classes[at]))
    return _listed(kept, capacity, 4)


def fomo_centroids(head, min_score, capacity):
    scores, classes = head[0, :, :, 1:].max(-1), head[0, :, :, 1:].argmax(-1)
    left, found = set(map(tuple, np.argwhere(scores >= min_score))), []
    while left:
        cells = [min(left, key=lambda cell: (-scores[cell], cell))]
        left.remove(cells[0])
        for cell in cells:
            near = {other for other in left if abs(np.subtract(other, cell)).max() == 1}
            cells += [other for other in near if classes[other] == classes[cell]]
            left.difference_update(cells)
        centroid = (np.mean(cells, 0) + 0.5) / scores.shape
        found.append((centroid[::-1], scores[cells[0]], classes[cells[0]]))
    return _listed(found, capacity, 2)


def _listed(found, capacity, numbers):
    rows = [*found, *[([0] * numbers, 0, 0)] * capacity][:capacity]
    columns = [*zip(*rows, strict=True), [min(len(found), capacity)]]
    return list(map(np.array, columns, ("f4", "f4", "i4", "i4")))
