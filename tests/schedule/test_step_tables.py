"""The columns of step tables: what they store, and that the driver reads the same back."""

import numpy as np
import pytest

from snugnet.schedule.columns import column_of, table_of
from support.builds import assert_matches_micro
from support.models import Model


def read(column, table, starts, index):
    """A column's number, from the table's bytes alone."""
    rise = 0
    for loop in column.loops:
        trip = max(index - loop.start, 0) // loop.period
        trip = trip if loop.is_last else min(trip, loop.trips - 1)
        index, rise = index - trip * loop.period, rise + trip * loop.stride
    if not column.is_stored:
        return column.entries[0] + rise
    coding = column.coding
    entry = int(np.frombuffer(table.data, str(coding.dtype), index + 1, starts[column])[index])
    return None if entry == coding.padding_mark else coding.base + coding.unit * entry + rise


def random_numbers(rng, depth):
    """Irregular stretches around loops, which may nest."""
    scale = int(rng.choice([1, 96, 70_000]))
    ends = [
        [None if rng.random() < 0.2 else int(x) * scale for x in rng.integers(0, 400, count)]
        for count in (rng.integers(1, 5), rng.integers(0, 4))
    ]
    if not depth:
        return ends[0]
    body, stride = random_numbers(rng, depth - 1), int(rng.choice([0, 3])) * scale
    trips = [x and x + trip * stride for trip in range(rng.integers(2, 40)) for x in body]
    return [*ends[0], *trips, *ends[1]]


def test_columns_give_back_their_numbers():
    rng = np.random.default_rng(0)
    sequences = [random_numbers(rng, depth % 3) for depth in range(45)]
    columns = list(map(column_of, sequences))
    table, starts = table_of(columns)
    for numbers, column in zip(sequences, columns, strict=True):
        assert [read(column, table, starts, at) for at in range(len(numbers))] == numbers
    assert {0, 1, 2} <= {len(column.loops) for column in columns}


def test_a_column_within_another_takes_no_bytes():
    rows = [int(x) * 320 for x in np.random.default_rng(0).integers(0, 99, 40)]
    table, _ = table_of([column_of(rows), column_of([None, *rows, None])])
    assert table.data.nbytes == 42


@pytest.mark.parametrize("stream_input", [False, True])
def test_the_driver_follows_loops(stream_input):
    m = Model()
    x = m.conv(m.input((1, 96, 6, 1)), 8, 3)
    m.mean(m.conv(m.depthwise(x, 3), 8, (5, 1)), (1, 2))
    options = {"optimize": "ram", "stream_input": stream_input}
    phase = assert_matches_micro(m, "generic", samples=m.samples(2), **options).schedule.phases[0]

    assert len(phase.order.layers.entries) < phase.steps / 8
    assert phase.table.data.nbytes < 2 * phase.steps
