import copy
import math

import pytest
import torch
from torch import nn

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.training.ema import MovingAverage
from crayfish_mm.training.optimizers import build_optimizer, lr_multiplier
from crayfish_mm.training.settings import ScheduleSettings


def test_muon_equals_torchs_own_on_flattened_convolutions():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(8, 16, 3), nn.Conv2d(16, 32, 1), nn.Conv2d(32, 16, 1), nn.Conv2d(16, 2, 1))
    model.to(memory_format=torch.channels_last)
    start = [p.detach().clone() for p in model.parameters()]
    twins = [nn.Parameter(p.flatten(1).clone() if p.ndim > 1 else p.clone()) for p in start]
    ours = build_optimizer(model, dict(type="Muon", lr=0.01, weight_decay=0.1), {})
    referees = [
        torch.optim.Muon(twins[:6:2], lr=0.01, weight_decay=0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(
            [{"params": twins[6:7]}, {"params": twins[1::2], "weight_decay": 0}], 0.01, (0.9, 0.99), 1e-8, 0.1
        ),
    ]
    for _ in range(3):
        for parameter, twin in zip(model.parameters(), twins, strict=True):
            twin.grad = torch.randn_like(twin)
            parameter.grad = torch.empty_like(parameter).copy_(twin.grad.view(parameter.shape))
        for optimizer in (ours, *referees):
            optimizer.step()
        ours.load_state_dict(copy.deepcopy(ours.state_dict()))
    for parameter, twin, before in zip(model.parameters(), twins, start, strict=True):
        assert (parameter.flatten() - twin.flatten()).norm() < 0.05 * (twin.flatten() - before.flatten()).norm()


def test_rate_factors_go_by_the_longest_name():
    model = nn.ModuleDict({"a": nn.Sequential(nn.Linear(2, 3), nn.Linear(3, 4)), "ab": nn.Linear(4, 5)})
    optimizer = build_optimizer(model, dict(type="SGD", lr=1.0), {"a": 0.1, "a.1": 0.5})
    assert {len(p): group["factor"] for group in optimizer.param_groups for p in group["params"]} == {
        3: 0.1,
        4: 0.5,
        5: 1,
    }
    with pytest.raises(CrayfishError, match="no 'b'"):
        build_optimizer(model, dict(type="SGD", lr=1.0), {"b": 0.1})


@pytest.mark.parametrize("name", ["Adam", "Adagrad", "Adafactor", "NAdam", "RAdam", "RMSprop", "Adadelta", "Rprop"])
def test_any_of_torchs_optimisers_steps_as_it_does_alone(name):
    model = nn.Linear(3, 2)
    twin = copy.deepcopy(model)
    referee = getattr(torch.optim, name)(twin.parameters(), lr=0.01)
    for network, optimizer in ((model, build_optimizer(model, dict(type=name, lr=0.01), {})), (twin, referee)):
        network(torch.ones(3)).sum().backward()
        optimizer.step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


def test_an_optimiser_that_cannot_train_a_detector_is_refused():
    with pytest.raises(CrayfishError, match="LBFGS cannot train"):
        build_optimizer(nn.Linear(1, 1), dict(type="LBFGS"), {})


def test_rate_rises_holds_and_falls():
    schedule = ScheduleSettings(epochs=1, warmup_share=0.1, decay_share=0.5, final_lr=0.2)
    rates = [lr_multiplier(step, 100, schedule) for step in (0, 4, 9, 50, 75, 100)]
    assert rates == pytest.approx([0.1, 0.5, 1, 1, 0.6, 0.2])


@pytest.mark.parametrize(("ramp", "decay"), [(2000, 1 - math.exp(-0.05)), (None, 0.75)])
def test_average_of_weights_and_statistics(ramp, decay):
    model = nn.BatchNorm1d(1)
    average = MovingAverage(model, ramp)
    model.bias.data += 1
    model.running_mean += 2
    average.update(100)
    moved = 1 - 0.9999 * decay
    assert (average.model.bias.item(), average.model.running_mean.item()) == pytest.approx((moved, 2 * moved))
