import json

from crayfish_mm.animals.sexing import SexRule
from crayfish_mm.evaluation.sexing import score_sexing


def row(sexes):
    """Boxes and labels of animals side by side: F, M, ? for one without a gonad, and a space for none."""
    boxes, labels = [], []
    for place, sex in enumerate(sexes):
        x = 100 * place
        if sex != " ":
            boxes.append([x, 0, x + 90, 90])
            labels.append("cray")
        if sex in "FM":
            boxes.append([x + 40, 40, x + 50, 50])
            labels.append("female" if sex == "F" else "male")
    return boxes, labels


def image(true, predicted):
    boxes, labels = row(predicted)
    return row(true), (boxes, [0.9] * len(labels), labels)


def test_every_outcome_is_counted():
    images = [image("FFFMM", "FFMM?"), image("F?? ", " M F"), image("M", ""), image("", "?")]
    assert json.loads(json.dumps(score_sexing(images, SexRule()))) == {
        "sex_accuracy": 3 / 4,
        "sex_undetermined": 3 / 7,
        "sex_animals": 9,
        "sex_spurious": 2,
        "sex_confusion": {
            "female": {"female": 2, "male": 1, "undetermined": 0, "missed": 1},
            "male": {"female": 0, "male": 1, "undetermined": 1, "missed": 1},
            "unknown": {"female": 0, "male": 1, "undetermined": 0, "missed": 1},
        },
    }


def test_shares_of_nothing_are_none():
    unanswered, unknown = (score_sexing([image(true, "?")], SexRule()) for true in "F?")
    assert (unanswered["sex_accuracy"], unanswered["sex_undetermined"]) == (None, 1)
    assert (unknown["sex_accuracy"], unknown["sex_undetermined"]) == (None, None)


def test_one_prediction_finds_only_one_of_two_close_animals():
    truth = [[0, 0, 90, 90], [5, 0, 95, 90]], ["cray", "cray"]
    scores = score_sexing([(truth, ([[0, 0, 90, 90]], [0.9], ["cray"]))], SexRule())
    assert scores["sex_confusion"]["unknown"] == {"female": 0, "male": 0, "undetermined": 1, "missed": 1}


def test_a_loose_box_is_spurious_and_its_animal_missed():
    scores = score_sexing([(row("F"), ([[40, 0, 130, 90]], [0.9], ["cray"]))], SexRule())
    assert (scores["sex_spurious"], scores["sex_confusion"]["female"]["missed"]) == (1, 1)
