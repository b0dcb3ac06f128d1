"""A stand-in for a GPU: tensors that claim torch's `meta` device, and keep their values out of sight on the host.

Code under test takes every branch that it takes off the CPU. As on a card, an operation that mixes these tensors
with the host's fails, and so does `.numpy()`. Each read that would make the host wait is counted.
"""

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

CARD, HOST = torch.device("meta"), torch.device("cpu")
TAKE_HOST_INDICES = ("index", "index_put", "index_put_", "_index_put_impl_")
WAIT = ("_local_scalar_dense", "nonzero", "masked_select", "_unique2", "equal", "bincount")


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        with torch.inference_mode(False):
            self = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=CARD, **layout)
        self.held = held
        return self

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return Card().__torch_dispatch__(function, types, args, kwargs)

    def tolist(self):
        return self.cpu().tolist()


class Card(TorchDispatchMode):
    waits = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__.split(".")[0], kwargs or {}
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        there, target = any(isinstance(t, OnCard) for t in tensors), kwargs.get("device")
        if not there and target != CARD:
            return function(*args, **kwargs)
        if torch.is_inference_mode_enabled() and function._can_decompose():  # autograd does this otherwise
            with self:
                return function.decompose(*args, **kwargs)
        if name in TAKE_HOST_INDICES:
            self.waits += any(i is not None and i.dtype == torch.bool for i in args[1])
            tensors = [t for t in (args[0], *args[2:]) if isinstance(t, torch.Tensor)]
        if there and name != "copy_" and any(t.ndim and not isinstance(t, OnCard) for t in tensors):
            raise RuntimeError(f"{function} mixes tensors on the card with tensors on the host")
        leaves = target == HOST or (name == "copy_" and not isinstance(args[0], OnCard))
        self.waits += leaves or name in WAIT
        plain, options = tree_map_only(OnCard, lambda t: t.held, (args, kwargs))
        result = function(*plain, **(options | {"device": HOST} if target else options))
        if leaves:
            return result
        return return_and_correct_aliasing(
            function, args, kwargs, tree_map_only(torch.Tensor, OnCard, result)
        )


class KeepValues(TorchFunctionMode):
    """torch drops the values of a list that is bound for `meta`, so lists become tensors on the host first."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if name == "new_tensor" and isinstance(args[0], OnCard):
            return torch.tensor(args[1], dtype=args[0].dtype).to(CARD)
        if name in ("tensor", "as_tensor") and kwargs.get("device") == CARD:
            return function(*args, **kwargs | {"device": HOST}).to(CARD)
        if name in ("__getitem__", "__setitem__") and isinstance(args[1], list | np.ndarray):
            args = (args[0], torch.as_tensor(args[1]), *args[2:])
        return function(*args, **kwargs)
