import json
from pathlib import Path

import pytest

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.detection.card import Fingerprint, ModelCard

CARD = ModelCard(
    ["a"], 64, "letterbox", 0.7, 0.5, {}, {"train": [Fingerprint("p", "n", 1, "l", "s")]}, decoder="filters"
)


def test_the_stated_decoder_counts_whatever_the_tensors_are_called():
    assert ModelCard.from_dict(json.loads(json.dumps(CARD.to_dict())), Path(), ["boxes", "scores"]) == CARD


def test_a_card_with_newer_fields_opens():
    stored = CARD.to_dict() | {"teacher": {"name": "starter"}}
    stored["images"]["train"][0].append("newer")
    assert ModelCard.from_dict(stored, Path()) == CARD


def test_a_newer_decoder_is_refused():
    with pytest.raises(CrayfishError, match="no decoder 'splines'; upgrade"):
        ModelCard.from_dict(CARD.to_dict() | {"decoder": "splines"}, Path())
