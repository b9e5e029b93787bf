import numpy as np
import pytest
from scipy import stats

from crayfish_mm.data.geometry import rectangle
from crayfish_mm.evaluation.bootstrap import Seeds, draw_resamples, paired_gap, resampled_scores
from crayfish_mm.evaluation.evaluator import Evaluator
from crayfish_mm.evaluation.matching import mistakes
from crayfish_mm.evaluation.objects import Objects
from tests.evaluation.test_evaluator import CLASSES, labelled, predicted, random_scene, record


def rescored(records, found, classes, masks, weights):
    picked = np.repeat(np.arange(len(records)), weights.astype(int))
    return Evaluator([records[i] for i in picked], classes, masks).score([found[i] for i in picked], 0.5).metrics


@pytest.mark.parametrize("seed", range(2))
def test_weights_equal_scoring_the_resample_itself(seed):
    rng = np.random.default_rng(seed)
    # With crowds, empty images, and more predictions of a class than are scored.
    counts = [(0, 3), (0, 0), (6, 130), (1, 0), *rng.integers(1, 7, (6, 2))]
    records, found = zip(*(random_scene(rng, *pair) for pair in counts), strict=True)
    lacks_classes = np.array([2, 1, 0, 7, 0, 0, 0, 0, 0, 0])
    weights = np.vstack([np.ones(10), lacks_classes, draw_resamples(10, seed, 150)])
    quick = resampled_scores(Evaluator(records, CLASSES, True), found, 0.5, weights)
    assert set(quick) == {"bbox_mAP", "bbox_mAP_50", "segm_mAP", "segm_mAP_50"}
    for row in (0, 1, 2, 151):
        slow = rescored(records, found, CLASSES, True, weights[row])
        assert {key: quick[key][row] for key in quick} == pytest.approx({key: slow[key] for key in quick}, abs=1e-9)


def test_sex_accuracy_is_resampled_too():
    classes, body, gonad = ["cray", "female", "male"], [10, 10, 90, 60], [46, 31, 54, 39]
    records = [record(labelled("cray", rectangle(*body)), labelled("female", rectangle(*gonad))) for _ in range(3)]
    found = [
        Objects(np.float32([body, gonad]), np.array([0, sex]), np.float32([0.9, score]), np.zeros(2, bool), [None] * 2)
        for sex, score in ((1, 0.8), (2, 0.8), (1, 0.01))  # right, wrong, undetermined
    ]
    weights = np.array([[1.0, 1, 1], [3, 1, 0], [0, 0, 3]])
    accuracy = resampled_scores(Evaluator(records, classes, False), found, 0.5, weights)["sex_accuracy"]
    np.testing.assert_allclose(accuracy, [0.5, 0.75, np.nan])
    assert rescored(records, found, classes, False, weights[1])["sex_accuracy"] == 0.75


def steady(*scores):
    """Runs whose scores do not depend on the images."""
    return Seeds(np.array(scores), np.repeat(np.array(scores)[:, None], 10, axis=1))


def test_without_noise_from_images_it_is_students_interval():
    model, base = (0.63, 0.66, 0.68), (0.60, 0.59, 0.62, 0.58)
    gap = paired_gap([(steady(*model), steady(*base))])
    assert (gap.low, gap.high) == pytest.approx(stats.ttest_ind(model, base).confidence_interval(), abs=1e-3)
    assert (gap.noise, gap.verdict) == ("images and seeds", "higher")

    by_fold = paired_gap([(steady(a), steady(b)) for a, b in zip(base, (0.5, 0.57, 0.6, 0.5), strict=True)])
    expected = stats.ttest_rel(base, (0.5, 0.57, 0.6, 0.5)).confidence_interval()
    assert (by_fold.low, by_fold.high) == pytest.approx(expected, abs=2e-3)
    assert (by_fold.noise, by_fold.verdict) == ("images and folds", "within noise")


def test_one_run_each_says_so_and_no_predictions_give_no_interval():
    assert paired_gap([(steady(0.5), steady(0.6))]).noise == "images only"
    bare = paired_gap([(Seeds(np.array([0.5]), None), steady(0.75))])
    assert (bare.gap, bare.low, bare.verdict) == (-0.25, None, None)


@pytest.mark.parametrize("seed_noise", [0.0, 0.05])
def test_equal_models_are_seldom_told_apart_and_unequal_ones_are(seed_noise):
    rng, weights = np.random.default_rng(0), draw_resamples(50, 0, 200)

    def verdict(advantage):
        hardness = rng.normal(0, 1, 50)  # It is shared, so only pairing can cancel it.
        runs = [
            hardness + shift + rng.normal(0, 0.1, 50) + rng.normal(0, seed_noise, (3, 1)) for shift in (advantage, 0)
        ]
        return paired_gap([tuple(Seeds(each.mean(axis=1), each @ weights.T / 50) for each in runs)]).verdict

    assert 0.9 <= np.mean([verdict(0) == "within noise" for _ in range(300)]) <= 0.99
    assert np.mean([verdict(0.2) == "higher" for _ in range(50)]) > 0.85


def test_mistakes_on_a_worked_case():
    here, there, heap = rectangle(0, 0, 20, 20), rectangle(50, 50, 70, 70), rectangle(90, 0, 150, 40)
    truth = record(labelled("claw", here), labelled("leg", there), labelled("leg", heap, crowd=True))
    found = predicted(
        ("claw", 0.9, here), ("claw", 0.8, here), ("claw", 0.7, there), ("leg", 0.6, np.add(here, (100, 0)))
    )
    missed, false = mistakes(found, Objects.labelled(truth, CLASSES, False), "bbox")
    assert (missed.tolist(), false.tolist()) == ([False, True, False], [False, True, True, False])
