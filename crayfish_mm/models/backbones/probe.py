"""Finding out, from the autograd graph of one forward pass, how the layers of another library's network connect."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn


@dataclass(frozen=True)
class Wiring:
    """What a forward pass showed.

    Attributes:
        unused: Parameters that no output depends on.
        folds: The names of a convolution and a BN, for each BN that can be folded: nothing else reads that convolution.
    """

    unused: list[nn.Parameter]
    folds: list[tuple[str, str]]


def probe(network: nn.Module, run: Callable[[], Sequence[Tensor]]) -> Wiring:
    """`run` calls `network` with gradients on. The order in which modules are declared says nothing reliable."""
    names = {module: name for name, module in network.named_modules()}
    calls: Counter[nn.Module] = Counter()
    made_by: dict[Any, nn.Module] = {}
    read_by: dict[Any, nn.Module] = {}

    def note(module: nn.Module, inputs: Sequence[Tensor], output: Tensor) -> None:
        calls[module] += 1
        if isinstance(module, nn.Conv2d):
            made_by[output.grad_fn] = module
        else:
            read_by[inputs[0].grad_fn] = module

    # Subclasses of Conv2d may change their weights as they run, and a hook on either module may be collecting features.
    watched = [m for m in names if (type(m) is nn.Conv2d or isinstance(m, nn.BatchNorm2d)) and not m._forward_hooks]
    hooks = [module.register_forward_hook(note) for module in watched]
    pending: list[Any] = [output.grad_fn for output in run()]
    for hook in hooks:
        hook.remove()

    readers: Counter[Any] = Counter()
    while pending:
        node = pending.pop()
        readers[node] += 1
        if node is not None and readers[node] == 1:
            pending.extend(source for source, _ in node.next_functions)
    used = {id(node.variable) for node in readers if hasattr(node, "variable")}
    pairs = [(conv, read_by[node]) for node, conv in made_by.items() if node in read_by and readers[node] == 1]
    return Wiring(
        [parameter for parameter in network.parameters() if id(parameter) not in used],
        [(names[conv], names[norm]) for conv, norm in pairs if calls[conv] == calls[norm] == 1],
    )
