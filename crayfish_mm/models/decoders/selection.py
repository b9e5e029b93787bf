"""RT-DETR's query selection (Zhao et al., 2024): the cells that score highest become the decoder's first queries.

e = LN(W token)        box = sigmoid(box_head(e) + logit(anchor))        anchor = (cell centre, 0.05 * 2^level)
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from crayfish_mm.models.decoders.heads import QueryHeads
from crayfish_mm.models.layers.transformer import xavier_linear

_MARGIN = 0.01
_FAR = 1e4


def anchors(shapes: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    """(cells, 4) cx, cy, w, h, as shares of the input, for levels of these heights and widths."""
    levels = []
    for level, shape in enumerate(shapes):
        y, x = torch.meshgrid(*((torch.arange(side, device=device) + 0.5) / side for side in shape), indexing="ij")
        size = torch.full_like(x, 0.05 * 2**level)
        levels.append(torch.stack([x, y, size, size], -1).flatten(0, 1))
    return torch.cat(levels)


class QuerySelection(nn.Module):
    def __init__(self, width: int, num_classes: int, queries: int) -> None:
        super().__init__()
        self.queries = queries
        self.project = nn.Sequential(xavier_linear(width, width), nn.LayerNorm(width))
        self.heads = QueryHeads(width, num_classes)

    def forward(self, memory: Tensor, shapes: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor, Tensor]:
        """The kept cells' float32 features, class logits and boxes. All are kept where there are too few to choose."""
        priors = anchors(shapes, memory.device)
        valid = ((priors > _MARGIN) & (priors < 1 - _MARGIN)).all(-1, keepdim=True)
        # Scoring every cell needs no gradient, so the backward pass and the box head see the kept cells only.
        # `no_grad` is avoided because autocast would cache the weights' copies without their gradient.
        scores = self.heads.logits(self.project(memory.detach() * valid)).amax(-1)
        kept = scores.topk(min(self.queries, len(priors))).indices
        valid = valid[kept]
        features = self.project(memory.gather(1, kept[..., None].expand(-1, -1, memory.shape[-1])) * valid).float()
        boxes = (self.heads.shift(features) + priors[kept].logit().masked_fill(~valid, _FAR)).sigmoid()
        return features, self.heads.logits(features), boxes
