"""Small random problems, and their answers by trying every offset of every buffer."""

import math
from itertools import combinations, count, product
from random import Random

from snugnet.memory import Gap, Request


def random_requests(seed, amount, *features, times=6, largest=5):
    """`features` are among alignment, pins, gaps, windows, conflicts and traffic."""
    random = Random(seed)
    requests = []
    for number in range(amount):
        lower, upper = sorted(random.sample(range(times + 1), 2))
        size = random.randint(0 if random.random() < 0.1 else 1, largest)
        options = {"lifetime": (lower, upper), "alignment": 1}

        if "alignment" in features:
            options["alignment"] = random.choice([1, 2, 3, 4])
        if "pins" in features and number == 0:
            options["offset"] = random.randint(0, 3) * options["alignment"]
        if "gaps" in features and random.random() < 0.5:
            options["gaps"] = [Gap(*sorted(random.sample(range(lower, upper + 1), 2)))]
        if "windows" in features and size and random.random() < 0.5:
            window = tuple(sorted(random.sample(range(size + 1), 2)))
            options["gaps"] = [Gap(*sorted(random.sample(range(lower, upper + 1), 2)), window)]
        if "conflicts" in features:
            options["conflicts"] = [f"b{other}" for other in range(amount) if random.random() < 0.3]
            if random.random() < 0.7:
                options |= {"lifetime": None, "gaps": ()}
        if "traffic" in features:
            options |= {"reads": random.randint(0, 200), "writes": random.randint(0, 50)}
        requests.append(Request(f"b{number}", size, **options))
    return requests


def live_cells(request, offset):
    """Every (time, byte) that a buffer takes."""
    cells = set()
    for time in range(*request.lifetime or (0, 0)):
        gaps = [gap for gap in request.gaps if gap.lower <= time < gap.upper]
        windows = [gap.window or (0, 0) for gap in gaps] or [(0, request.size)]
        cells |= {(time, offset + byte) for window in windows for byte in range(*window)}
    return cells


def collide(first, first_offset, second, second_offset):
    if first.name in (second.conflicts or ()) or second.name in (first.conflicts or ()):
        end = min(first_offset + first.size, second_offset + second.size)
        if max(first_offset, second_offset) < end:
            return True
    return not live_cells(first, first_offset).isdisjoint(live_cells(second, second_offset))


def is_sound(requests, offsets):
    pairs = combinations(zip(requests, offsets, strict=True), 2)
    return not any(collide(*first, *second) for first, second in pairs)


def fits(requests, capacity):
    requests = sorted(requests, key=lambda request: (request.offset is None, -request.size))
    # Whether two buffers collide depends only on the distance between them.
    barred = {
        (first.name, second.name): {
            distance
            for distance in range(-second.size, first.size)
            if collide(first, 0, second, distance)
        }
        for first, second in combinations(requests, 2)
    }

    def extend(offsets):
        if len(offsets) == len(requests):
            return True
        request = requests[len(offsets)]
        return any(
            extend([*offsets, offset])
            for offset in range(0, capacity - request.size + 1, request.alignment)
            if request.offset in (None, offset)
            and not any(
                offset - taken in barred[other.name, request.name]
                for other, taken in zip(requests, offsets, strict=False)
            )
        )

    return extend([])


def least_cost(requests, pools, cost):
    """The least sum of `cost(request, pool)` at which all fits, or infinity."""
    costs = {
        chosen: sum(map(cost, requests, chosen))
        for chosen in product(pools, repeat=len(requests))
        if all(
            not r.pools or pool.name in r.pools for r, pool in zip(requests, chosen, strict=True)
        )
    }
    for chosen in sorted(costs, key=costs.get):
        if all(
            fits(
                [r for r, own in zip(requests, chosen, strict=True) if own is pool], pool.size_bytes
            )
            for pool in pools
        ):
            return costs[chosen]
    return math.inf


def chain(sizes, **options):
    """The tensors of a network without branches."""
    return [
        Request(f"t{step}", size, lifetime=(step, step + 2), **options)
        for step, size in enumerate(sizes)
    ]


def tiling(seed, amount, times=60, height=1024):
    """A rectangle cut into `amount` buffers, so that they are known to fit in `height`."""
    random = Random(seed)
    boxes = [(0, times, height)]
    while len(boxes) < amount:
        boxes.sort(key=lambda box: (box[1] - box[0]) * box[2] * random.random())
        lower, upper, size = boxes.pop()
        if upper - lower > 1 and random.random() < 0.5:
            cut = random.randrange(lower + 1, upper)
            boxes += [(lower, cut, size), (cut, upper, size)]
        else:
            cut = random.randrange(1, size)
            boxes += [(lower, upper, cut), (lower, upper, size - cut)]
    return [Request(f"b{n}", box[2], lifetime=box[:2]) for n, box in enumerate(boxes)]


def streamed_rows(side, layers, channels=3):
    """Square layers of (kernel, stride, channels), each row computed when it is first needed.

    The input is one buffer, and its rows are free once they have been consumed.
    """
    shapes = [(side, channels)]
    for _, stride, depth in layers:
        shapes.append((-(-shapes[-1][0] // stride), depth))
    spans = {(0, row): [0, 1] for row in range(side)}
    clock = count()

    def pull(layer, row):
        if (layer, row) not in spans:
            kernel, stride, _ = layers[layer - 1]
            window = range(row * stride - kernel // 2, row * stride + kernel // 2 + 1)
            sources = [pull(layer - 1, r) for r in window if 0 <= r < shapes[layer - 1][0]]
            now = next(clock)
            spans[layer, row] = [now, now + 1]
            for source in sources:
                source[1] = now + 1
        return spans[layer, row]

    for row in range(shapes[-1][0]):
        pull(len(layers), row)

    width = side * channels
    ends = [spans[0, row][1] for row in range(side)]
    gaps = [Gap(0, end, (row * width, row * width + width)) for row, end in enumerate(ends)]
    return [
        Request("input", side * width, lifetime=(0, max(ends)), gaps=gaps, alignment=4),
        *(
            Request(f"{layer}.{row}", math.prod(shapes[layer]), lifetime=span, alignment=4)
            for (layer, row), span in spans.items()
            if layer
        ),
    ]


def mobile_layers(*blocks):
    """A strided convolution, then depthwise and pointwise pairs of (stride, channels)."""
    layers = [(3, 2, 8)]
    for stride, depth in blocks:
        layers += [(3, stride, layers[-1][2]), (1, 1, depth)]
    return layers
