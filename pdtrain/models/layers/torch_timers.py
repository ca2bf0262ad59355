"""Timers for the parts of a torch module."""

from typing import Any

import torch
from torch import Tensor, nn

from pdtrain.telemetry.timers import Timers


class PartTimer:
    """Times a submodule's forward pass, and the autograd nodes that it made."""

    def __init__(self, name: str, part: nn.Module, timers: Timers, device: torch.device) -> None:
        self._forward, self._backward = (
            timers.timed(f"{way}/{name}") for way in ("forward", "backward")
        )
        self._device = device
        part.register_forward_pre_hook(self._before)
        part.register_forward_hook(self._after)

    def _before(self, part: nn.Module, inputs: Any) -> None:
        if torch.is_grad_enabled():
            self._wait()
            self._forward.__enter__()

    def _after(self, part: nn.Module, inputs: Any, output: Any) -> None:
        if not torch.is_grad_enabled():
            return
        self._wait()
        self._forward.__exit__(None, None, None)
        output = output[0] if isinstance(output, tuple) and output else output
        if not isinstance(output, Tensor) or output.grad_fn is None:
            return
        # Hooks on the graph's own nodes add none to it, so timing changes no bit.
        outside = {getattr(each, "grad_fn", None) for each in inputs}
        if output.grad_fn not in outside:
            output.grad_fn.register_prehook(self._start)
            _earliest(output.grad_fn, outside).register_hook(self._stop)

    def _start(self, *_: object) -> None:
        self._wait()
        self._backward.__enter__()

    def _stop(self, *_: object) -> None:
        self._wait()
        self._backward.__exit__(None, None, None)

    def _wait(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize()


def _earliest(last: Any, outside: set[Any]) -> Any:
    """Return the first-made autograd node after those `outside`: backward runs it last."""
    seen, queue = {last}, [last]
    while queue:
        for node, _ in queue.pop().next_functions:
            if node is not None and node not in outside and node not in seen:
                seen.add(node)
                queue.append(node)
    return min(seen, key=lambda node: node._sequence_nr())
