"""Optimisers with fused steps, their parameter groups, and the learning rate over a run."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from mmengine.optim import DefaultOptimWrapperConstructor
from torch import Tensor, nn

from crayfish_mm.common.errors import CrayfishError, suggest
from crayfish_mm.models.mmdet_parts import quiet_mmengine
from crayfish_mm.registry import OPTIMIZERS, Spec, build
from crayfish_mm.training.hardware import has_bf16
from crayfish_mm.training.settings import ScheduleSettings

for _name, _class in inspect.getmembers(torch.optim, inspect.isclass):
    if issubclass(_class, torch.optim.Optimizer) and _name not in ("Optimizer", "Muon"):
        OPTIMIZERS.register_module(module=_class)

_UNSUITABLE = {"LBFGS": "it needs the same batch at every step", "SparseAdam": "it takes sparse gradients only"}


@OPTIMIZERS.register_module()
class Muon(torch.optim.AdamW):
    """Muon (Jordan et al., 2024) for the groups marked `matrices`, and AdamW for the rest.

    A matrix moves along its orthogonalised Nesterov momentum, scaled to the size of a typical AdamW step (Liu et al.,
    2025) so that one `lr` serves both. torch's own Muon takes no convolutions and works one matrix at a time.
    """

    def __init__(
        self,
        params: Iterable[dict[str, Any]],
        lr: float,
        weight_decay: float,
        momentum: float = 0.9,
        fused: bool = True,
    ) -> None:
        super().__init__(params, lr, betas=(0.9, 0.99), weight_decay=weight_decay, fused=fused)
        self.momentum = momentum

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            if group["matrices"] and (weights := [weight for weight in group["params"] if weight.grad is not None]):
                self._step_matrices(weights, group["lr"], group["weight_decay"])
        super().step()
        return loss

    @torch.no_grad()
    def _step_matrices(self, weights: list[Any], lr: float, weight_decay: float) -> None:
        for weight in weights:
            if not self.state[weight]:  # AdamW expects a `step` in every state that it loads.
                self.state[weight] = {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}
        directions, momenta = [w.grad for w in weights], [self.state[w]["momentum"] for w in weights]
        torch._foreach_lerp_(momenta, directions, 1 - self.momentum)
        torch._foreach_lerp_(directions, momenta, self.momentum)

        # Viewed in memory order, which only permutes the columns, and lying down. Equal shapes are worked on together.
        by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for weight, direction in zip(weights, directions, strict=True):
            order = sorted(range(1, weight.ndim), key=weight.stride, reverse=True)
            matrix, change = (x.permute(0, *order).flatten(1) for x in (weight, direction))
            if matrix.shape[0] > matrix.shape[1]:
                matrix, change = matrix.T, change.T
            by_shape[matrix.shape].append((matrix, change))
            weight.grad = None  # so that AdamW passes it by
        torch._foreach_mul_(weights, 1 - lr * weight_decay)
        for shape, pairs in by_shape.items():
            steps = orthogonalise(torch.stack([change for _, change in pairs]))
            torch._foreach_add_([matrix for matrix, _ in pairs], steps.unbind(), alpha=-0.2 * lr * shape[1] ** 0.5)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push the singular values of (batch, rows, columns >= rows) towards 1, by five Newton-Schulz rounds."""
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    x = x.bfloat16() if has_bf16(x.device.type) else x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.float()


def build_optimizer(
    model: nn.Module, spec: Spec, lr_factors: Mapping[str, float], paramwise_cfg: Spec | None = None
) -> torch.optim.Optimizer:
    """`lr_factors` scales the rate of submodules, the longest name winning.

    Biases and norms get no weight decay, unless there is a `paramwise_cfg`: then MMEngine's rules apply instead.
    There is one group per kind of parameter rather than per parameter, as MMEngine makes them, or nothing would fuse.
    """
    if (kind := str(spec.get("type"))) in _UNSUITABLE:
        raise CrayfishError(f"optimizer: {kind} cannot train a detector, because {_UNSUITABLE[kind]}")
    modules = dict(model.named_modules())
    for name in lr_factors.keys() - modules.keys():
        raise CrayfishError(
            f"schedule.lr_factors: the model has no {name!r}. {suggest(name, dict(model.named_children()))}"
        )
    rules = None if paramwise_cfg is None else _paramwise_rules(model, spec, paramwise_cfg)
    members = defaultdict(list)
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            prefixes = [prefix for prefix in lr_factors if name.startswith(f"{prefix}.")]
            factor = lr_factors[max(prefixes, key=len)] if prefixes else 1.0
            own_factor, decay = rules[parameter] if rules else (1.0, None if parameter.ndim > 1 else 0.0)
            # Depthwise kernels, the first layer and narrow outputs have too few rows or inputs to orthogonalise.
            members[factor * own_factor, decay, parameter.ndim > 1 and min(parameter.shape[:2]) >= 8].append(parameter)
    groups = [
        {"params": params, "factor": factor, "matrices": matrices, **({} if decay is None else {"weight_decay": decay})}
        for (factor, decay, matrices), params in members.items()
    ]
    # Adagrad's fused step does not exist for GPUs in every release of torch.
    return build(OPTIMIZERS, spec, params=groups, fused=kind != "Adagrad")


def _paramwise_rules(model: nn.Module, spec: Spec, paramwise_cfg: Spec) -> dict[Tensor, tuple[float, float | None]]:
    """Each parameter's factor on the rate, and its weight decay where that is not the optimiser's own."""
    known = {"custom_keys", "bypass_duplicate", "bias_lr_mult", "dcn_offset_lr_mult"}
    known |= {f"{kind}_decay_mult" for kind in ("bias", "norm", "dwconv", "flat")}
    for key in paramwise_cfg.keys() - known:
        raise CrayfishError(f"paramwise_cfg: unknown key {key!r}. {suggest(key, known)}")
    for name, rule in (paramwise_cfg.get("custom_keys") or {}).items():
        if not isinstance(rule, Mapping) or rule.keys() - {"lr_mult", "decay_mult"}:
            raise CrayfishError(f"paramwise_cfg.custom_keys: {name!r} takes only lr_mult and decay_mult, not {rule!r}")
    groups: list[dict[str, Any]] = []
    try:
        constructor = DefaultOptimWrapperConstructor({"optimizer": {**spec, "lr": 1.0}}, dict(paramwise_cfg))
    except (TypeError, ValueError) as error:
        raise CrayfishError(f"paramwise_cfg needs an optimizer with a weight_decay: {error}") from error
    with quiet_mmengine():
        constructor.add_params(groups, as_mmdet() if (as_mmdet := getattr(model, "as_mmdet", None)) else model)
    # A parameter that several layers share follows the first of them.
    return {group["params"][0]: (group.get("lr", 1.0), group.get("weight_decay")) for group in reversed(groups)}


def lr_multiplier(step: int, steps: int, schedule: ScheduleSettings) -> float:
    """Rise linearly, hold, and fall linearly to `final_lr` over the last `decay_share` of the run's `steps`."""
    warmup = max(schedule.warmup_steps, schedule.warmup_share * steps, 1)
    left = min((steps - step) / max(schedule.decay_share * steps, 1), 1)
    return min((step + 1) / warmup, 1) * (schedule.final_lr + (1 - schedule.final_lr) * left)
