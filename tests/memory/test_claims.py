"""The claim and release planners."""

from itertools import combinations

import pytest

from memory.oracle import random_requests
from snugnet.memory import BumpPlanner, ClaimPlanner, FirstFitPlanner, WICPlanner
from snugnet.support.errors import InputError

KINDS = [BumpPlanner, FirstFitPlanner, WICPlanner]


@pytest.mark.parametrize("kind", KINDS)
def test_live_buffers_never_overlap_past_4_gib(kind):
    requests = random_requests(0, 80, times=30, largest=2**33)
    planner = kind()
    for time in range(31):
        for request in requests:
            if request.lifetime[1] == time:
                planner.release(request)
        for request in requests:
            if request.lifetime[0] == time:
                planner.claim(request, request.size)

    blocks = planner.memory_plans()
    for a, b in combinations(requests, 2):
        if max(a.lifetime[0], b.lifetime[0]) < min(a.lifetime[1], b.lifetime[1]):
            first, second = sorted([blocks[a], blocks[b]])
            assert first.offset + first.size <= second.offset
    assert planner.capacity() == max(map(sum, blocks.values())) > 2**32


@pytest.mark.parametrize("kind", KINDS)
def test_an_id_is_claimed_once_with_a_real_size(kind):
    planner = kind()
    planner.claim(1, 8)
    with pytest.raises(InputError, match="claimed before"):
        planner.claim(1, 8)
    with pytest.raises(InputError, match="0 or more"):
        planner.claim(2, -8)
    assert planner.memory_plans() == {1: (0, 8)}


def test_an_empty_claim_does_not_make_first_fit_forget_a_block():
    planner = FirstFitPlanner()
    planner.claim("live", 10)
    planner.claim("empty", 0)
    planner.release("empty")
    planner.claim("next", 10)

    assert planner.memory_plans()["next"] == (10, 10)


def test_wic_plans_again_after_a_late_claim():
    planner = WICPlanner()
    planner.claim("small", 10)
    assert planner.capacity() == 10
    planner.claim("large", 30)

    assert planner.memory_plans() == {"small": (30, 10), "large": (0, 30)}


def test_planners_are_found_by_name():
    assert [type(ClaimPlanner.named(name)) for name in ("Bump", "FirstFit", "wic")] == KINDS
    with pytest.raises(InputError, match="no planner 'best_fit'"):
        ClaimPlanner.named("best_fit")


class Told(ClaimPlanner):
    """An id is its offset."""

    def place(self, id, size):
        return id


def test_a_subclass_sees_the_holes_between_live_buffers():
    planner = Told()
    for offset, size in ((4, 6), (10, 5), (20, 0), (30, 10), (50, 1)):
        planner.claim(offset, size)
    planner.release(50)
    assert (list(planner.holes()), planner.top()) == ([(0, 4), (15, 15)], 40)
    assert planner.capacity() == 51


@pytest.mark.parametrize(
    ("offset", "size", "fault"),
    [
        (5, 6, "Told.place put the 6 bytes of 5 at 5, but 10 is live from 10 to 20"),
        (19, 1, "10 is live"),
        (0, 99, "10 is live"),
        (-1, 1, "before the arena"),
        (None, 1, "the result of Told.place must be a whole number"),
    ],
)
def test_a_subclass_cannot_place_a_claim_wrongly(offset, size, fault):
    planner = Told()
    planner.claim(10, 10)
    with pytest.raises(InputError, match=fault):
        planner.claim(offset, size)
    assert planner.memory_plans() == {10: (10, 10)}
