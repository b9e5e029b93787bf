"""The length of a run whose epochs are not given, and what an epoch holds."""

import math

import pytest

from crayfish_mm.config import load_config
from crayfish_mm.data.records import Record
from crayfish_mm.training.scaling import chosen_before, chosen_for, epoch_of
from crayfish_mm.training.settings import Settings


def fast(**changes):
    return Settings.of(load_config("configs/dhbc/dhbc_fast.py", changes))


def records(count, model_made=False):
    return [Record(str(index), b"", 64, 64, [], model_made=model_made) for index in range(count)]


def steps(settings, train):
    return settings.epochs * math.ceil(len(epoch_of(train, settings)) * settings.data.repeat / settings.data.batch_size)


@pytest.mark.parametrize("count", [1, 5, 10, 59, 100, 133])
def test_a_small_set_gets_the_least_number_of_steps_in_about_the_usual_epochs(count):
    chosen = chosen_for(fast(), train := records(count))
    assert 2000 <= steps(chosen, train) <= 2100
    assert 45 <= chosen.epochs <= 90
    assert chosen_before(fast(), chosen) == chosen


def test_a_large_set_gets_the_usual_epochs_and_given_epochs_hold():
    large, given = chosen_for(fast(), records(347)), chosen_for(fast(**{"schedule.epochs": 7}), records(5))
    assert [(each.schedule.epochs, each.data.repeat) for each in (large, given)] == [(60, 1), (7, 1)]


def test_with_a_teacher_the_few_exact_labels_are_a_third_of_an_epoch_and_the_run_is_half_as_long():
    train, settings = records(10) + records(337, model_made=True), fast(teacher="auto")
    exact = [not record.model_made for record in epoch_of(train, settings)]
    assert sum(exact) / len(exact) == pytest.approx(1 / 3, abs=0.02)
    assert steps(chosen_for(settings, train), train) == pytest.approx(347 * 30 / 4, rel=0.03)
    assert epoch_of(train, fast()) == train
