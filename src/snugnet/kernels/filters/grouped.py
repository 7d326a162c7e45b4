"""Micro-kernels that pack each group of output channels alike, and take one group after another."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.ir import Builder, Expr
from snugnet.kernels.filters.micro_kernel import FilterMicroKernel, TileSite


class GroupedMicroKernel(FilterMicroKernel):
    """So `kernels.narrow` can write one group's weights to scratch before they are read."""

    takes_expanded_weights = takes_shared_inputs = True
    constant_alignment = 1
    """Beyond what their types need."""
    expanded: Mapping[str, Expr] = {}
    """The array of `pack` that the caller keeps in scratch."""
    expanded_group: Expr | None = None
    """The group that lies there. The caller then loops over the groups itself."""

    @cached_property
    def weights(self) -> NDArray[Any]:
        """Less their zero point. By putting marks here, a caller learns where `pack` puts each."""
        return self.problem.filter.integer.weights

    @property
    def weight_bytes(self) -> NDArray[np.int8]:
        constants = self.problem.filter.integer
        return self.weights if constants.has_byte_weights else constants.weight_bytes

    @abstractmethod
    def pack(self, channels: slice) -> Mapping[str, NDArray[Any]]:
        """The constants of one group's output channels, by name."""

    def pack_groups(self) -> dict[str, NDArray[Any]]:
        """The arrays of `pack`, with a row for each group."""
        groups = [self.pack(self.problem.channels_of(n)) for n in range(self.problem.groups)]
        return {name: np.stack([group[name].ravel() for group in groups]) for name in groups[0]}

    def prepare(self, b: Builder, scratch_bytes: int) -> None:
        self._packed = {
            name: None if name in self.expanded else b.constant(name, rows, self.constant_alignment)
            for name, rows in self.pack_groups().items()
        }

    @contextmanager
    def each_group(self, site: TileSite) -> Iterator[tuple[Expr, TileSite, list[Expr]]]:
        """Gives a group, the site of its inputs and outputs, and pointers to its arrays."""
        b, problem = site.builder, self.problem
        given = self.expanded_group
        with b.serial("group", problem.groups) if given is None else nullcontext(given) as group:
            site = replace(site, output=site.output.advanced(group * problem.group_channels))
            if not problem.shares_inputs:
                site = replace(site, row_offset=site.row_offset + group * problem.depth)
            packed = [
                self.expanded[name] if rows is None else rows.address((group, 0))
                for name, rows in self._packed.items()
            ]
            yield group, site, packed
