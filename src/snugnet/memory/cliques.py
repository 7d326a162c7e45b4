"""Turns explicit conflicts into moments in time, so that one packer serves both."""

from collections.abc import Iterator, Mapping, Sequence


def covering_cliques(
    conflicts: Mapping[int, set[int]], sizes: Sequence[int]
) -> Iterator[list[int]]:
    """Groups of buffers that all conflict, such that every conflict lies within some group.

    Each group is grown from the largest buffers, since the heaviest is the lower bound.
    """
    uncovered = {buffer: set(others) for buffer, others in conflicts.items()}
    for seed in sorted(conflicts):
        while uncovered[seed]:
            clique = [seed]
            joinable = conflicts[seed]
            ranked = sorted(
                (other not in uncovered[seed], -sizes[other], other) for other in joinable
            )
            for _, _, other in ranked:
                if other in joinable:
                    clique.append(other)
                    joinable = joinable & conflicts[other]

            for member in clique:
                uncovered[member].difference_update(clique)
            yield clique
