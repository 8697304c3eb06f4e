"""The entry point's part for PyTorch's tensors. Like `point.py`, it is compiled and never run.

A tensor becomes a NumPy array over its memory, whose base is the tensor. One that needs any more
care is left to Python, which also reports the errors.
"""

from typing import Any

from autotune.runtime.entry.structs import (
    DL_COMPLEX,
    DL_CPU,
    DL_WIDTHS,
    MOST_AXES,
    WRITEABLE,
    ArrayObject,
    Data,
    DLTensor,
    Object,
    Signature,
    Strides,
    Torch,
    Words,
)

api: Any = None
symbol: Any = None


def autotune_view(unused: int, tensor: int) -> Any:
    """METH_O. The array, or None."""
    array = 0
    if _is_tensor(tensor):
        array = _view(tensor)
    if not array:
        api.Py_IncRef(symbol.none)
        return symbol.none
    return array


def _torch() -> Any:
    data: Data = symbol.torch
    return data.address


def _is_tensor(value: Any) -> Any:
    torch: Torch = _torch()
    given: Object = value
    return given.type == torch.tensor_type or given.type == torch.parameter_type


def _may_hold(answer: int) -> Any:
    """Takes a new reference to a bool, or 0 after an error."""
    if not answer:
        api.PyErr_Clear()
    api.Py_DecRef(answer)
    return answer != symbol.false


def _view(tensor: int) -> Any:
    """A new reference, or 0 with no error set."""
    torch: Torch = _torch()
    if _may_hold(api.PyObject_GetAttr(tensor, torch.requires_grad)) and _may_hold(
        api.PyObject_CallNoArgs(torch.is_grad_enabled)
    ):
        return 0
    if _may_hold(api.PyObject_CallOneArg(torch.is_neg, tensor)):
        return 0
    own = DLTensor()
    if api.call_with_two(torch.describe, tensor, own):
        api.PyErr_Clear()
        return 0
    if own.device_type != DL_CPU or not own.data or own.ndim > MOST_AXES or own.lanes != 1:
        return 0
    if own.code == DL_COMPLEX and _may_hold(api.PyObject_CallOneArg(torch.is_conj, tensor)):
        return 0
    item = (own.bits & 255) // 8
    dtype = torch.dtypes[(own.code & 255) * DL_WIDTHS + item]
    if not dtype:
        return 0
    strides = Strides()
    for axis in range(own.ndim):
        strides.items[axis] = own.strides[axis] * item
    api.Py_IncRef(dtype)  # the new array takes this reference, and below the tensor's
    array = api.PyArray_NewFromDescr(
        symbol.array_type,
        dtype,
        own.ndim,
        own.shape,
        strides,
        own.data + own.byte_offset,
        WRITEABLE,
        0,
    )
    if not array:
        api.PyErr_Clear()
        return 0
    api.Py_IncRef(tensor)
    api.PyArray_SetBaseObject(array, tensor)
    return array


def _view_all(given: Words, count: int, viewed: Words) -> Any:
    """Copy the arguments, with arrays for tensors. False if there is none, or one has no array."""
    has_tensors = False
    for n in range(count):
        viewed.items[n] = given.items[n]
        if _is_tensor(given.items[n]):
            has_tensors = True
            viewed.items[n] = _view(given.items[n])
            if not viewed.items[n]:
                _release(given, n, viewed)
                return False
    return has_tensors


def _release(given: Words, count: int, viewed: Words) -> None:
    for n in range(count):
        if viewed.items[n] != given.items[n]:
            api.Py_DecRef(viewed.items[n])


def _with_tensors(result: Object, given: Words, count: int, viewed: Words) -> Any:
    """The result, with each tensor in the place of its array. It takes the reference."""
    if not result:
        return 0
    if result.type != symbol.tuple_type:
        returned = _original(result, given, count, viewed)
    else:
        length = api.PyTuple_Size(result)
        returned = api.PyTuple_New(length)
        for n in range(length * (returned != 0)):
            item = _original(api.PyTuple_GetItem(result, n), given, count, viewed)
            api.PyTuple_SetItem(returned, n, item)
    api.Py_DecRef(result)
    return returned


def _original(value: Any, given: Words, count: int, viewed: Words) -> Any:
    """A new reference."""
    found = value + 0
    for n in range(count):
        if value == viewed.items[n]:
            found = given.items[n]
    api.Py_IncRef(found)
    return found


def _mark_written(signature: Signature, objects: Words) -> Any:
    """Raise the version of each tensor that the call will write. False with an error set."""
    torch: Torch = _torch()
    if not signature.writes_given or not torch.mark_written:
        return True
    for n in range(signature.operand_count):
        if signature.operands[n].written and not _mark(torch, objects.items[n]):
            return False
    return True


def _mark(torch: Torch, array: ArrayObject) -> Any:
    owner: ArrayObject = array.base
    if not owner or (owner.head.type == symbol.array_type and not owner.base):
        return True
    if _is_tensor(owner):
        tensors = api.PyTuple_New(1)
        if not tensors:
            return False
        api.Py_IncRef(owner)
        api.PyTuple_SetItem(tensors, 0, owner)
        answer = api.PyObject_CallOneArg(torch.increment_version, tensors)
        api.Py_DecRef(tensors)
    else:
        answer = api.PyObject_CallOneArg(torch.mark_written, array)  # it follows the bases
    api.Py_DecRef(answer)
    return answer
