"""RT-DETR's decoder (Zhao et al., 2024): each layer looks around a query's box, and then moves the box.

b_i = sigmoid(box_head_i(x_i) + logit(b_(i-1)))
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from crayfish_mm.models.decoders.heads import QueryHeads
from crayfish_mm.models.decoders.selection import QuerySelection
from crayfish_mm.models.layers.deformable import DeformableAttention
from crayfish_mm.models.layers.detr_conv import DetrConv
from crayfish_mm.models.layers.transformer import FeedForward, SelfAttention, as_tokens, mlp
from crayfish_mm.models.sets import DenoisedSets, Sets, SetTargets
from crayfish_mm.registry import MODELS, Spec, build

Shapes = Sequence[Sequence[int]]


class DecoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int, levels: int, points: int) -> None:
        super().__init__()
        self.self_attention = SelfAttention(width, heads)
        self.cross_attention, self.norm = DeformableAttention(width, heads, levels, points), nn.LayerNorm(width)
        self.feed_forward = FeedForward(width, hidden, nn.ReLU)

    def forward(
        self, x: Tensor, position: Tensor, boxes: Tensor, memory: Tensor, shapes: Shapes, visible: Tensor | None
    ) -> Tensor:
        x = self.self_attention(x, position, visible)
        return self.feed_forward(self.norm(x + self.cross_attention(x + position, boxes, memory, shapes)))


@MODELS.register_module()
class DeformableDecoder(nn.Module):
    """Boxes are float32 cx, cy, w, h, as shares of the input's sides.

    Args:
        queries: The most objects that one image can give.
        hidden: The width of the feed-forward layers.
        points: How many points each head samples on each level.
        denoising: Makes extra queries from the labels in training, such as `ContrastiveDenoising`.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: Sequence[int],
        queries: int = 300,
        layers: int = 3,
        width: int = 256,
        heads: int = 8,
        hidden: int = 1024,
        points: int = 4,
        denoising: Spec | None = None,
    ) -> None:
        super().__init__()
        if min(queries, layers, points) < 1:
            raise ValueError("queries, layers and points must each be 1 or more")
        self.projections = nn.ModuleList(DetrConv(channels, width, act=None) for channels in in_channels)
        self.selection = QuerySelection(width, num_classes, queries)
        self.position = mlp(4, 2 * width, width)
        for weight in self.position.parameters():
            if weight.ndim > 1:
                nn.init.xavier_uniform_(weight)
        self.layers = nn.ModuleList(DecoderLayer(width, heads, hidden, len(in_channels), points) for _ in range(layers))
        self.heads = nn.ModuleList(QueryHeads(width, num_classes) for _ in range(layers))
        self.denoising = build(MODELS, denoising, num_classes=num_classes, width=width) if denoising else None

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The last layer's logits (batch, queries, classes) and boxes (batch, queries, 4)."""
        memory, shapes = self._memory(maps)
        queries, _, boxes = self.selection(memory, shapes)
        logits, refined = self._refine(queries, boxes, memory, shapes)
        return logits[-1], refined[-1]

    def training_sets(self, maps: Sequence[Tensor], targets: SetTargets) -> tuple[Sets, DenoisedSets | None]:
        """The predictions of the query selection and of every layer, and every layer's for the denoising queries."""
        memory, shapes = self._memory(maps)
        queries, first_logits, first_boxes = self.selection(memory, shapes)
        queries, boxes, visible, count = queries.detach(), first_boxes.detach(), None, first_boxes.shape[1]
        if noisy := self.denoising and self.denoising(targets):
            queries, boxes = torch.cat([noisy.queries, queries], 1), torch.cat([noisy.boxes, boxes], 1)
            visible = noisy.visible(count)
        (noisy_logits, logits), (noisy_boxes, boxes) = (
            torch.stack(outputs).split([queries.shape[1] - count, count], 2)
            for outputs in self._refine(queries, boxes, memory, shapes, visible)
        )
        matched = Sets(torch.cat([first_logits[None], logits]), torch.cat([first_boxes[None], boxes]))
        return matched, DenoisedSets(noisy_logits, noisy_boxes, noisy.slots) if noisy else None

    def _memory(self, maps: Sequence[Tensor]) -> tuple[Tensor, Shapes]:
        tokens = [as_tokens(project(x)) for project, x in zip(self.projections, maps, strict=True)]
        return torch.cat(tokens, 1), [x.shape[2:] for x in maps]

    def _refine(
        self, queries: Tensor, boxes: Tensor, memory: Tensor, shapes: Shapes, visible: Tensor | None = None
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Every layer's logits and boxes. A box's loss reaches its own layer's head and the one before, no further."""
        all_logits, all_boxes, previous = [], [], boxes
        heads: Sequence[QueryHeads] = self.heads  # type: ignore[assignment]
        for layer, head in zip(self.layers, heads, strict=True):
            boxes = previous.detach()
            queries = layer(queries, self.position(boxes), boxes, memory, shapes, visible)
            shift = head.shift(queries)
            all_logits.append(head.logits(queries))
            all_boxes.append(_shifted(previous, shift))
            previous = _shifted(boxes, shift) if previous.requires_grad else all_boxes[-1]
        return all_logits, all_boxes


def _shifted(boxes: Tensor, shift: Tensor) -> Tensor:
    return (boxes.logit(1e-5) + shift).sigmoid()
