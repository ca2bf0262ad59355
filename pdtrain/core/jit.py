"""Kernels: numba functions with one signature, no GIL and an on-disk cache.

`@kernel` marks what Python calls, `@inline` what only kernels call. A kernel's signature comes
from its annotations (`pdtrain.core.arrays`, int, float, bool and numpy's scalar types), so no call
can start a second compilation in the middle of a job.
"""

import contextlib
import functools
import hashlib
import inspect
import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar, cast, get_args

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable

from pdtrain.core.arrays import ArraySpec
from pdtrain.core.host.cache import ensure_writable, user_caches
from pdtrain.core.host.locks import is_locked, locked_if_possible

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}

_kernels: list["Kernel"] = []
_helpers: set[Callable[..., Any]] = set()
_loading = threading.RLock()


class Kernel:
    """A function that is compiled, or loaded from the cache, at its first call or by `load_all`."""

    def __init__(self, py_func: Callable[..., Any]) -> None:
        self.py_func = py_func
        self._compiled: Callable[..., Any] | None = None
        _kernels.append(self)

    def __call__(self, *args: object) -> Any:
        return (self._compiled or self.load())(*args)

    def load(self) -> Callable[..., Any]:
        with _loading:
            if self._compiled is None:
                parameters = inspect.signature(self.py_func, eval_str=True).parameters.values()
                signature = tuple(_numba_type(parameter.annotation) for parameter in parameters)
                with _cache_for(self.py_func) as cache:
                    compiled = numba.njit([signature], cache=cache, **_OPTIONS)(self.py_func)
                # numba keeps the LLVM code to link it into callers, which a kernel never has. All
                # kernels' together would take 8 MiB in every node.
                compiled.overloads[signature].library._shared_module = None
                self._compiled = compiled
        assert self._compiled is not None
        return self._compiled


def kernel(function: Function) -> Function:
    """Mark a kernel. It rounds and orders its arithmetic as written, so every CPU agrees."""
    return cast(Function, Kernel(function))


def inline(function: Function) -> Function:
    """Mark a helper that is compiled into the kernels that call it.

    It does no reference counting, which would cost an atomic operation per array and call. So it
    can neither allocate an array nor return one.
    """
    _helpers.add(function)
    return cast(Function, register_jitable(forceinline=True, _nrt=False, **_OPTIONS)(function))


def load_all() -> None:
    """Compile or load every kernel of the modules imported so far."""
    for each in _not_taken(_kernels):
        each.load()
    for each in _kernels:
        each.load()


def help_to_compile() -> None:
    """Compile into the cache the kernels that no other process is at. Those of data come last."""
    for each in _not_taken(sorted(_kernels, key=lambda each: ".data." in each.py_func.__module__)):
        each.load()


def has_cache() -> bool:
    return _cache_root() is not None


def _not_taken(kernels: list[Kernel]) -> Iterator[Kernel]:
    for each in kernels:
        with contextlib.suppress(OSError):  # a file system without locks
            if (lock := _lock_of(each.py_func)) and is_locked(lock):
                continue
        yield each


def on_first_compilation(notify: Callable[[], None]) -> None:
    """Call `notify` once, when a kernel turns out not to be in the cache."""
    once = functools.cache(notify)
    listener = type(
        "Listener",
        (event.Listener,),
        {"on_start": lambda *_: once() if _compiling else None, "on_end": lambda *_: None},
    )
    event.register("numba:compile", listener())


_compiling: list[str] = []


def _numba_type(annotation: Any) -> Any:
    for spec in get_args(annotation):
        if isinstance(spec, ArraySpec):
            element = numba.from_dtype(np.dtype(spec.dtype))
            order = "A" if spec.strided else "C"
            return numba.types.Array(element, spec.ndim, order, readonly=spec.readonly)
    return numba.from_dtype(np.dtype(annotation))


def _lock_of(function: Callable[..., Any]) -> Path | None:
    """Return the path of a kernel's lock, which lies in its module's cache folder."""
    root, module = _cache_root(), function.__module__
    return root and root / f"{module}-{_source_stamp(module)}" / f"{function.__name__}.lock"


@contextlib.contextmanager
def _cache_for(function: Callable[..., Any]) -> Iterator[bool]:
    """Point numba at a kernel's cache folder, locked: numba's own index has no lock."""
    lock = _lock_of(function)
    with contextlib.ExitStack() as stack:
        _compiling.append(function.__name__)
        stack.callback(_compiling.pop)
        if lock is not None:
            lock.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(locked_if_possible(lock))
            stack.callback(setattr, numba.config, "CACHE_DIR", numba.config.CACHE_DIR)
            numba.config.CACHE_DIR = str(lock.parent)
        yield lock is not None


@functools.cache
def _cache_root() -> Path | None:
    """A chosen folder comes before the package's own, which goes with its container."""
    variables = {"NUMBA_CACHE_DIR": "pdtrain", "PDTRAIN_CACHE_DIR": "kernels"}
    preferred = [
        Path(chosen).absolute() / subfolder
        for variable, subfolder in variables.items()
        if (chosen := os.environ.get(variable))
    ]
    preferred.append(Path(__file__).parents[1] / "__pycache__" / "kernels")
    return next(itertools.chain(filter(ensure_writable, preferred), user_caches("kernels")), None)


@functools.cache
def _source_stamp(module: str) -> str:
    """Hash a module with those whose helpers it calls; numba would miss a change in the latter."""
    modules, queue = {module, __name__}, [module]
    while queue:
        for value in vars(sys.modules[queue.pop()]).values():
            owner = value.__name__ if inspect.ismodule(value) else None
            is_helper = inspect.isfunction(value) and value in _helpers
            if is_helper or type(value).__module__.startswith("numba."):
                owner = getattr(value, "__module__", None)
            if owner and owner.startswith("pdtrain.") and owner not in modules:
                modules.add(owner)
                queue.append(owner)
    digest = hashlib.sha256(str(numba.config.BOUNDSCHECK).encode())
    for name in sorted(modules):
        digest.update(Path(inspect.getfile(sys.modules[name])).read_bytes())
    return digest.hexdigest()[:16]
