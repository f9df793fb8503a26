"""The user's ids, which are opaque: `007` and `7` are two nodes, and `NA` is one."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gmnn_scale.errors import UserError
from gmnn_scale.graph.raw import examples

TEXT = pa.large_string()
EXACT_IN_FLOAT = {16: 2**11, 32: 2**24, 64: 2**53}
MANY_IDS = 200_000  # for fewer, loading numba takes longer than Arrow's look-ups do
_WHOLE = r"^(-?\d+)\.0+$"


def as_ids(values: pa.Array, where: str) -> pa.Array:
    """Integers in 64 bits, or else text. Whole floats, as a gap makes of integers, are integers."""
    if pa.types.is_floating(values.type):
        exact = EXACT_IN_FLOAT[values.type.bit_width]
        values = pa.array(np.asarray(values, np.float64), from_pandas=True)
        if (pc.max(pc.abs(values)).as_py() or 0) >= exact:
            raise UserError(
                f"{where} holds ids as floating-point numbers, too large for them to be exact. "
                "Save the ids as text or integers."
            )
        if pc.all(pc.equal(pc.floor(values), values), min_count=0).as_py():
            return values.cast(pa.int64())
    if pa.types.is_decimal(values.type):  # as databases export whole numbers
        for whole in pa.int64(), pa.decimal128(38):
            with suppress(pa.ArrowInvalid):
                values = values.cast(whole)
                break
    if pa.types.is_integer(values.type):
        return values if values.type == pa.uint64() else values.cast(pa.int64())
    try:
        return values.cast(TEXT)
    except pa.ArrowException as error:
        raise UserError(
            f"{where} holds ids of type {values.type}. Save them as text or integers."
        ) from error


def without_point_zero(ids: pa.Array) -> pa.Array:
    """Whole numbers that a spreadsheet or data frame wrote as floats.

    >>> without_point_zero(pa.array(["12.0", "1.10", "v2.0"])).to_pylist()
    ['12', '1.10', 'v2.0']
    """
    return pc.replace_substring_regex(ids, _WHOLE, r"\1")


class IdIndex:
    """Finds ids among distinct known ones."""

    def __init__(self, known: pa.Array) -> None:
        self.known = known
        self._finders: dict[pa.DataType, Callable[[pa.Array], np.ndarray]] = {}

    def positions(self, ids: pa.Array | pa.ChunkedArray) -> np.ndarray:
        """-1 for an unknown id. `12.0` finds `12`, unless it is known itself."""
        ids = ids if ids.type == self.known.type else ids.cast(TEXT)
        if ids.type not in self._finders:
            self._finders[ids.type] = _finder(self.known.cast(ids.type))
        find = self._finders[ids.type]
        found = find(ids)
        if ids.type == TEXT and len(missed := np.flatnonzero(found < 0)):
            found[missed] = find(without_point_zero(ids.take(missed)))
        return found


def _finder(known: pa.Array) -> Callable[[pa.Array], np.ndarray]:
    if len(known) <= MANY_IDS:
        return lambda ids: np.asarray(pc.index_in(ids, known).fill_null(-1)).copy()

    from gmnn_scale.graph.id_table import IdTable

    return IdTable(known).find


def quoted(values: pa.Array | pa.ChunkedArray) -> str:
    """The first few distinct values, for a message."""
    shown = pc.unique(values[:1000])[:4].to_pylist()
    return examples(repr(str("" if value is None else value)[:60]) for value in shown)


def find_nodes(ids: Any, known: pa.Array, what: str = "nodes of the graph") -> np.ndarray:
    if np.isscalar(ids):
        ids = [ids]
    if not isinstance(ids, pa.Array | pa.ChunkedArray):
        ids = ids.tolist() if hasattr(ids, "tolist") else ids
        ids = pa.array([str(value) for value in ids], TEXT)
    wanted = as_ids(ids, "The list")
    nodes = IdIndex(known).positions(wanted)
    if (unknown := nodes < 0).any():
        raise UserError(
            f"{unknown.sum():,} of the {len(nodes):,} ids are not {what}: "
            f"{quoted(wanted.filter(unknown))}. Its ids look like {quoted(known)}. "
            "Correct or remove the others."
        )
    return nodes.astype(np.int64)
