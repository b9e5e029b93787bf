"""The class and box heads of RT-DETR, which query selection and every decoder layer have a copy of."""

import math

from torch import Tensor, nn

from crayfish_mm.models.layers.transformer import mlp

_PRIOR = 0.01


class QueryHeads(nn.Module):
    """At the start every class has a probability of 1% and no box moves. Both outputs are float32."""

    def __init__(self, width: int, num_classes: int) -> None:
        super().__init__()
        self.classes, self.box = nn.Linear(width, num_classes), mlp(width, width, width, 4)
        nn.init.constant_(self.classes.bias, math.log(_PRIOR / (1 - _PRIOR)))
        for parameter in self.box[-1].parameters():
            nn.init.zeros_(parameter)

    def logits(self, queries: Tensor) -> Tensor:
        return self.classes(queries).float()

    def shift(self, queries: Tensor) -> Tensor:
        """What to add to the logits of a box's cx, cy, w and h."""
        return self.box(queries).float()
