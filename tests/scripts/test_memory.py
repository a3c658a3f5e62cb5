import torch
from torch import nn

from scripts.benchmark_cases.products import WithoutProducts


def test_a_step_without_products_keeps_the_same_tensors():
    torch.manual_seed(0)
    block, inputs = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), torch.randn(3, 5, 8)

    def kept_for_backward():
        kept = []

        def keep(tensor):
            kept.append((tensor.shape, tensor.dtype, tensor.untyped_storage().nbytes()))
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            block(inputs).sum().backward()
        return kept

    with WithoutProducts():
        assert not block.linear1(inputs).any()
        without = kept_for_backward()
    assert all(parameter.grad.shape == parameter.shape for parameter in block.parameters())
    assert without == kept_for_backward()
