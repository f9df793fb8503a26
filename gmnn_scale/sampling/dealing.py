"""Dealing a hop's nodes into equal groups, like cards, so that a group can share a dropout mask.

A node's sampled neighbours are found one after the other, so they go to different groups.
"""

from typing import NamedTuple

import torch
from torch import Tensor

_FEWEST_GROUPS = 80  # fewer masks make the gradient noisier: 16 cost 0.7 points of accuracy
_SMALLEST_GROUP, _FULL_GROUP = 256, 1024  # a small group's product is slow


class Dealt(NamedTuple):
    columns: Tensor
    inputs: Tensor
    groups: int


def deal(columns: Tensor, inputs: Tensor) -> Dealt:
    """A block's columns and inputs, group by group; or as they are, if there are too few.

    The first input comes again to fill the last round. No column names those rows.
    """
    count = len(inputs)
    if count < _FEWEST_GROUPS * _SMALLEST_GROUP:
        return Dealt(columns, inputs, 0)
    groups = max(count // _FULL_GROUP, _FEWEST_GROUPS)
    rounds = -(-count // groups)
    filled = torch.cat([inputs, inputs[:1].expand(groups * rounds - count)])
    places = torch.arange(groups * rounds).view(groups, rounds).T.flatten()
    return Dealt(places.index_select(0, columns), filled.view(rounds, groups).T.flatten(), groups)
