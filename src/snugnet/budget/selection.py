"""Choose among each layer's offers, by the fewest cycles lost for each byte saved.

Layers share functions and constants, so a piece is saved only when its last user gives it up, and
paid for only by its first. That is why a change may be one of several layers together.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from snugnet.budget.limit import Footprint
from snugnet.budget.offers import FlashPiece, KernelOffer

_Change = tuple[tuple[int, KernelOffer], ...]
"""New offers, by the number of the layer."""


class Selection:
    def __init__(self, offers: Sequence[Sequence[KernelOffer]], size: Footprint) -> None:
        """Each layer starts with its first offer, and the whole build then has this `size`."""
        self._offers, self.size = offers, size
        self.chosen = [own[0] for own in offers]
        self._users = Counter(piece for offer in self.chosen for piece in offer.pieces)
        self._bytes = {p: n for own in offers for offer in own for p, n in offer.pieces.items()}

    def shrink(self, excess: Callable[[Footprint], float]) -> None:
        """Until nothing is in excess, or no change helps. Bytes beyond the need do not count."""
        while (over := excess(self.size)) > 0:
            prices = {
                change: self._lost_cycles(change) / saved
                for change in self._changes()
                if (saved := over - max(excess(self._size_after(change)), 0)) > 0
            }
            if not prices:
                return
            self._apply(min(prices, key=prices.__getitem__))

        # The last change may have saved enough for earlier ones to be taken back.
        while gains := [
            change
            for change in self._changes()
            if self._lost_cycles(change) < 0 and excess(self._size_after(change)) <= 0
        ]:
            self._apply(min(gains, key=self._lost_cycles))

    def _changes(self) -> list[_Change]:
        singles = [
            (layer, offer)
            for layer, own in enumerate(self._offers)
            for offer in own
            if offer is not self.chosen[layer]
        ]
        groups: dict[tuple[FlashPiece, bool, int], dict[int, KernelOffer]] = defaultdict(dict)
        for layer, offer in singles:
            for key in self._group_keys(layer, offer):
                groups[key].setdefault(layer, offer)
        several = (tuple(group.items()) for group in groups.values() if len(group) > 1)
        return [*((single,) for single in singles), *dict.fromkeys(several)]

    def _group_keys(self, layer: int, offer: KernelOffer) -> Iterator[tuple[FlashPiece, bool, int]]:
        """Layers that would bring in one piece, and those that leave one for their nth offers."""
        now, number = self.chosen[layer].pieces, self._offers[layer].index(offer)
        from_end = number - len(self._offers[layer])
        yield from ((piece, True, 0) for piece in offer.pieces if not self._users[piece])
        for piece in now:
            if self._users[piece] > 1 and piece not in offer.pieces:
                yield from ((piece, False, number), (piece, False, from_end))

    def _lost_cycles(self, change: _Change) -> float:
        return sum(offer.cycles - self.chosen[layer].cycles for layer, offer in change)

    def _size_after(self, change: _Change) -> Footprint:
        sizes = list(self.size)
        sizes[1] += sum(offer.call_bytes - self.chosen[at].call_bytes for at, offer in change)
        for piece, more in self._more_users(change).items():
            users = self._users[piece]
            sizes[piece.is_code] += self._bytes[piece] * (bool(users + more) - bool(users))
        return Footprint(*sizes)

    def _more_users(self, change: _Change) -> Mapping[FlashPiece, int]:
        more: dict[FlashPiece, int] = defaultdict(int)
        for layer, offer in change:
            for piece in offer.pieces:
                more[piece] += 1
            for piece in self.chosen[layer].pieces:
                more[piece] -= 1
        return more

    def _apply(self, change: _Change) -> None:
        self.size = self._size_after(change)
        self._users.update(self._more_users(change))
        for layer, offer in change:
            self.chosen[layer] = offer
