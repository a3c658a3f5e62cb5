"""A second device on a machine that has only a processor, with CUDA's rules.

Inside `DeviceGuard`, what is sent to `DEVICE` stays in main memory, but its storage is marked, and so is all that is
computed from it. A backward pass is not looked into.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

DEVICE, HOST = torch.device("cpu", 1), torch.device("cpu")

MAY_MIX = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as", "reshape_as"}
FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
SYNCS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "__contains__", "equal", "allclose"}
SYNCS |= {"nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"}


class DeviceFault(AssertionError):
    pass


class DeviceGuard(TorchFunctionMode):
    forbids_syncs = False

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        tensors = list(_tensors([args, list(kwargs.values())]))
        on_device = any(map(_is_marked, tensors))
        if on_device and name in ("device", "is_cpu"):
            return DEVICE if name == "device" else False
        if on_device and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise DeviceFault("NumPy cannot read a tensor on the device. Call .cpu() first.")

        target = _target(name, args, kwargs)  # None where the result follows the inputs
        on_host = [tensor for tensor in tensors if tensor.ndim and not _is_marked(tensor)]
        if name in ("__getitem__", "__setitem__") and _is_marked(args[0]):  # indices may come from the host
            on_host = [tensor for tensor in _tensors(args[2:]) if tensor.ndim and not _is_marked(tensor)]
        if on_device and on_host and target is None and name not in MAY_MIX:
            raise DeviceFault(f"{name} mixes devices: a tensor of shape {list(on_host[0].shape)} is on the host.")
        crosses = target is not None and (bool(tensors) and _is_marked(tensors[0])) != target
        copies = crosses and name in {"to", "cpu", "type_as", *FROM_DATA}
        if self.forbids_syncs and (
            (copies and not kwargs.get("non_blocking")) or (on_device and _waits(name, args, kwargs))
        ):
            raise DeviceFault(f"{name} waits for the device inside a step. Avoid it, or set syncs_in_step = True.")

        result = func(*args, **kwargs)
        if copies and tensors and _storage(result) is _storage(tensors[0]):
            result = result.clone()
        if (on_device if target is None else target) and name not in MAY_MIX:
            for tensor in _tensors([result]):
                _storage(tensor).is_on_device = True
        return result


def _target(name, args, kwargs):
    """Whether a call that names a device names ours."""
    named = HOST if name == "cpu" else kwargs.get("device")
    if name in ("to", "type_as") and len(args) > 1 and not isinstance(args[1], torch.dtype):
        named = args[1]
    if name == "new_tensor" and named is None:
        named = args[0]
    return None if named is None else _is_marked(named) if isinstance(named, Tensor) else torch.device(named) == DEVICE


def _waits(name, args, kwargs):
    if name in ("__getitem__", "__setitem__"):
        indices = args[1] if isinstance(args[1], tuple) else (args[1],)
        is_filled = name == "__setitem__" and not isinstance(args[2], Tensor)
        is_sent = any(isinstance(i, list) or (isinstance(i, Tensor) and not _is_marked(i)) for i in indices)
        return is_sent or any((i.dtype == torch.bool and not is_filled) or not i.ndim for i in _tensors(indices))
    if name == "copy_":
        return _is_marked(args[0]) != _is_marked(args[1]) and not kwargs.get("non_blocking")
    if name == "repeat_interleave":
        return isinstance(kwargs.get("repeats", args[:2][-1]), Tensor) and "output_size" not in kwargs
    return name in SYNCS or (name in ("where", "one_hot") and len(args) + len(kwargs) == 1)


def _tensors(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _storage(tensor):
    dense = tensor if tensor.layout == torch.strided else tensor._values() if tensor.is_sparse else tensor.values()
    return dense.untyped_storage()


def _is_marked(tensor):
    return hasattr(_storage(tensor), "is_on_device")
