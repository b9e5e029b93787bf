"""pycocotools, as the judge of our scores."""

import copy

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def coco_scorer(truth, results, kind):
    labels = COCO()
    labels.dataset = copy.deepcopy({"info": {}, **truth})
    labels.createIndex()
    scorer = COCOeval(labels, labels.loadRes(copy.deepcopy(results)), kind)
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return scorer


def coco_scores(truth, results, kind):
    """mAP50-95, mAP50, and mAP50-95 of each category, which is None without labels."""
    scorer = coco_scorer(truth, results, kind)
    by_class = scorer.eval["precision"][..., 0, -1].mean((0, 1)).tolist()
    return *scorer.stats[:2].tolist(), [value if value >= 0 else None for value in by_class]
