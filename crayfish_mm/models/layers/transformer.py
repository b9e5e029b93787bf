"""Transformer parts (Vaswani et al., 2017) as DETR uses them: the position code joins queries and keys, not values.

SelfAttention(x) = LN(x + MHA(q = k = x + position, v = x))        FeedForward(x) = LN(x + W2 act(W1 x))
"""

import itertools
import math
from contextlib import nullcontext

from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

# cuDNN's attention compiles a kernel for each new length, and the number of masked queries changes with the batch.
_ANY_LENGTH = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def as_tokens(x: Tensor) -> Tensor:
    """A (batch, channels, height, width) map as (batch, cells, channels), row by row. Free if it is channels-last."""
    return x.permute(0, 2, 3, 1).flatten(1, 2)


def xavier_linear(inputs: int, outputs: int) -> nn.Linear:
    linear = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(linear.weight)
    nn.init.zeros_(linear.bias)
    return linear


def mlp(*widths: int, act: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    """Linear layers through the given widths, with `act` between them."""
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), act())]
    return nn.Sequential(*layers[:-1])


class SelfAttention(nn.Module):
    """Starts as `nn.MultiheadAttention` does, but projects queries and keys in one product and stays batch-first."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        if heads < 1 or width % heads:
            raise ValueError(f"a width of {width} cannot be shared among {heads} heads")
        self.heads = heads
        self.query_key, self.value, self.output = (nn.Linear(width, out) for out in (2 * width, width, width))
        self.norm = nn.LayerNorm(width)
        bound = math.sqrt(6 / (width + 3 * width))  # Xavier's, for the three projections as one matrix
        for linear in (self.query_key, self.value):
            nn.init.uniform_(linear.weight, -bound, bound)
        for linear in (self.query_key, self.value, self.output):
            nn.init.zeros_(linear.bias)

    def forward(self, x: Tensor, position: Tensor, visible: Tensor | None = None) -> Tensor:
        """`x` is (batch, tokens, width). `visible[i, j]` says whether token i may attend to token j."""
        projected = *self.query_key(x + position).chunk(2, -1), self.value(x)
        query, key, value = (each.unflatten(-1, (self.heads, -1)).transpose(1, 2) for each in projected)
        with nullcontext() if visible is None else sdpa_kernel(_ANY_LENGTH):
            attended = functional.scaled_dot_product_attention(query, key, value, visible)
        return self.norm(x + self.output(attended.transpose(1, 2).flatten(2)))


class FeedForward(nn.Module):
    def __init__(self, width: int, hidden: int, act: type[nn.Module]) -> None:
        super().__init__()
        self.mlp = mlp(width, hidden, width, act=act)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x + self.mlp(x))
