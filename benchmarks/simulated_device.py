"""A device that is not there, for checking the GPU path without a GPU. Its arithmetic is the CPU's.

It refuses what CUDA does: an operation on tensors of two devices, and `.numpy()`. Like Apple's GPUs, it has no float64.
It says nothing of speed, of memory, or of which kernels a real device has. Creating it changes torch for the process.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

from mil_bench.layers import neighbors

aten = torch.ops.aten
NAME = "simulated"
_MOVES = {aten._to_copy.default, aten.copy_.default}
_TAKE_HOST_INDICES = {aten.index.Tensor, aten.index_put_.default, aten.index_put.default, aten._index_put_impl_.default}
arrivals: list[tuple[torch.Size, int]] = []  # the shape and the bytes of each tensor copied from the CPU
_kept = []  # a library's kernels last as long as it does


class OnDevice(Tensor):
    held: Tensor

    @staticmethod
    def __new__(cls, held: Tensor) -> "OnDevice":
        if held.dtype == torch.float64:
            raise TypeError("the simulated device has no float64")
        tensor = Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=f"{NAME}:0"
        )
        tensor.held = held
        return tensor

    def tolist(self) -> Any:
        return self.held.tolist()

    def __repr__(self) -> str:
        return f"OnDevice({self.held})"

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _compute(function, *args, **(kwargs or {}))


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """An operator's argument or result with each tensor changed. torch's `tree_map` is slower than most operators."""
    if isinstance(value, Tensor):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)([_mapped(change, each) for each in value])
    return value


def _compute(function: Any, *args: Any, **kwargs: Any) -> Any:
    hosted = []

    def plain(tensor: Tensor) -> Tensor:
        if isinstance(tensor, OnDevice):
            return tensor.held
        hosted.append(tensor)
        return tensor

    plain_args = _mapped(plain, args)
    plain_kwargs = {name: _mapped(plain, value) for name, value in kwargs.items()}
    if hosted and function not in _MOVES:
        _refuse_mixing(function, args, hosted)
    if function in _MOVES:
        source = args[1] if function is aten.copy_.default else args[0]
        if not isinstance(source, OnDevice):
            arrivals.append((source.shape, source.nbytes))
    if "device" in plain_kwargs:
        plain_kwargs["device"] = "cpu"
    result = function(*plain_args, **plain_kwargs)
    leaves = kwargs.get("device") is not None and kwargs["device"].type == "cpu"
    if leaves or result is None:
        return result
    if function is aten.copy_.default:
        return args[0]
    return return_and_correct_aliasing(function, args, kwargs, _mapped(OnDevice, result))


def _refuse_mixing(function: Any, args: Any, hosted: list[Tensor]) -> None:
    """As on CUDA, only indices, and single numbers that are not written to, may stay on the CPU."""
    indices = args[1] if function in _TAKE_HOST_INDICES else []
    for tensor in hosted:
        is_written = function._schema.is_mutable and tensor is args[0]
        if is_written or (tensor.ndim and not any(tensor is index for index in indices)):
            raise RuntimeError(f"{function} got tensors on the CPU and on the simulated device")


class _Module(_DummyBackendModule):
    def synchronize(self) -> None:
        pass

    def get_rng_state(self, device: Any = None) -> Tensor:
        return torch.get_rng_state()

    def set_rng_state(self, state: Tensor, device: Any = None) -> None:
        torch.set_rng_state(state)


def create() -> torch.device:
    _setup_privateuseone_for_python_backend(NAME, _Module())
    torch.autograd.set_multithreading_enabled(False)
    _kept.append(library := torch.library.Library("aten", "IMPL"))
    for maker in (aten.empty.memory_format, aten.empty_strided.default, aten.arange.start_step, aten.eye.m):
        library.impl(maker, lambda *args, maker=maker, **kwargs: _compute(maker, *args, **kwargs), "PrivateUse1")
    library.impl(
        "_copy_from", lambda source, target, _=False: _compute(aten.copy_.default, target, source), "PrivateUse1"
    )
    neighbors.WITHOUT_FLOAT64.add(NAME)
    return torch.device(NAME, 0)
