import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gmnn_scale.graph import gather, sparse
from gmnn_scale.graph.sparse import Pattern, offsets_of


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    lengths=st.lists(st.sampled_from([0, 0, 1, 3, 70]), max_size=30),
    width=st.integers(16, 150),
    dtype=st.sampled_from([torch.float32, torch.bfloat16]),
)
def test_the_routes_for_large_matrices_equal_the_dense_product(lengths, width, dtype):
    torch.manual_seed(width)
    indptr = offsets_of(torch.tensor(lengths, dtype=torch.int64))
    pattern = Pattern(indptr, torch.randint(9, (sum(lengths),)), 9)
    values = torch.randn(sum(lengths), requires_grad=True)
    table = torch.randn(9, width, dtype=dtype, requires_grad=True)
    upstream = torch.randn(len(lengths), width, dtype=dtype)
    matrix = torch.zeros(len(lengths), 9).index_put((pattern.rows, pattern.columns), values, True)

    def with_gradients(product):
        return product, *torch.autograd.grad(product, (values, table), upstream)

    expected = with_gradients((matrix @ table.float()).to(dtype))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gather, "_BEYOND_CACHES", 0)
        patch.setattr(gather, "_ENTRIES_PER_TASK", 5)
        patch.setattr(sparse, "_COUNTING_SORT_FROM", 1)
        found = with_gradients(pattern.multiply(values, table))
    tolerance = 1e-4 if dtype == torch.float32 else 2**-7
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.dtype == theirs.dtype
        assert (ours - theirs).float().norm() <= tolerance * theirs.float().norm()


def test_bf16_results_are_rounded_as_torch_rounds_them():
    values = torch.cat([torch.randn(500), torch.arange(250, 270), torch.tensor([torch.inf])])
    rows, table = torch.arange(len(values) + 1), torch.ones(1, 16, dtype=torch.bfloat16)
    found = gather.gathered_sums(rows, torch.zeros_like(rows[1:]), values, table)
    assert torch.equal(found[:, 0], values.bfloat16())
