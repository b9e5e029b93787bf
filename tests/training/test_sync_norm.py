"""Shared statistics, against one process that sees the whole batch. Threads play the processes."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from timm.layers import BatchNormAct2d
from torch import nn

from crayfish_mm.training.sync_norm import share_batch_statistics


@pytest.fixture
def _two_processes(monkeypatch):
    shared, barrier = {}, threading.Barrier(2, timeout=20)

    def all_reduce(tensor):
        shared[threading.get_ident()] = tensor.clone()
        barrier.wait()
        tensor.copy_(sum(shared.values()))
        barrier.wait()

    monkeypatch.setattr(torch.distributed, "all_reduce", all_reduce)


@pytest.mark.usefixtures("_two_processes")
@pytest.mark.parametrize("sizes", [[2, 2], [1, 3], [0, 4]])
def test_outputs_gradients_and_statistics_are_those_of_the_whole_batch(sizes):
    torch.manual_seed(0)
    frozen = nn.BatchNorm2d(4).eval()
    whole = nn.Sequential(
        nn.Conv2d(3, 4, 1), BatchNormAct2d(4), frozen, nn.Conv2d(4, 4, 1), nn.BatchNorm2d(4, affine=False)
    )
    whole[1].weight.data.uniform_(0.5, 2)
    parts = [copy.deepcopy(whole) for _ in sizes]
    images, weights = torch.randn(4, 3, 5, 5) * 3 + 20, torch.randn(4, 4, 5, 5)

    def step(network, images, weights):
        ((output := network(images)) * weights).sum().backward()
        return output

    for part in parts:
        share_batch_statistics(part)
    with ThreadPoolExecutor(2) as pool:
        outputs = list(pool.map(step, parts, images.split(sizes), weights.split(sizes)))
    close = {"rtol": 1e-3, "atol": 1e-3}
    torch.testing.assert_close(torch.cat(outputs), step(whole, images, weights), **close)
    torch.testing.assert_close(parts[0].state_dict(), whole.state_dict(), **close)
    for expected, *shares in zip(*(network.parameters() for network in (whole, *parts)), strict=True):
        torch.testing.assert_close(sum(share.grad for share in shares), expected.grad, **close)
