"""The function behind `kernel(...)`. Python never runs this file: `emitter.py` compiles it.

It runs a call that fits a signature in its table, and hands any other to Python, which checks it,
reports errors and adds its signature. No Python code runs while the table is searched, and a case
is referenced while it runs, so other threads may change the table freely.
"""

from typing import Any

from autotune.runtime.constants import DEEPEST_BASE
from autotune.runtime.entry.structs import (
    BUCKETS,
    CONSTANT_MARK,
    HASH_FACTOR,
    MOST_OPERANDS,
    WRITEABLE,
    ArgumentSpec,
    ArrayObject,
    CallFrame,
    CaseItem,
    Data,
    Header,
    Kind,
    ListObject,
    Object,
    Opcode,
    Signature,
    SizeStep,
    Slot,
    Span,
    Words,
)
from autotune.runtime.entry.tensors import _mark_written, _release, _view_all, _with_tensors

api: Any = None  # C functions, and those that are built into the emitter
symbol: Any = None  # Python objects

BIG_ENDIAN = ord(">")


def autotune_entry(table: ListObject, args: int, count: int, keywords: int) -> Any:
    """METH_FASTCALL | METH_KEYWORDS"""
    frame = CallFrame()
    frame.args = args
    frame.count = count
    case: ListObject = _find(table, frame, keywords)
    if not case:
        return _miss(table, args, count, keywords)
    api.Py_IncRef(case)
    function = case.items[CaseItem.FUNCTION]
    if not _mark_written(_contents(case, CaseItem.SIGNATURE), frame.objects):
        result = 0
    elif function == symbol.none:
        result = _run(_contents(case, CaseItem.SIGNATURE), frame)
    else:
        result = api.PyObject_Vectorcall(function, args, count, keywords)
    api.Py_DecRef(case)
    return result


def _miss(table: ListObject, args: Any, count: int, keywords: int) -> Any:
    """A call with PyTorch's tensors starts again with arrays. Python takes any other."""
    total = count
    if keywords:
        total += api.PyTuple_Size(keywords)
    viewed: Any = Words()
    if total > MOST_OPERANDS or not _view_all(args, total, viewed):
        return api.PyObject_Vectorcall(table.items[Slot.FALLBACK], args, count, keywords)
    result = _with_tensors(autotune_entry(table, viewed, count, keywords), args, total, viewed)
    _release(args, total, viewed)
    return result


def _read_out(frame: CallFrame, keywords: int) -> Any:
    """Whether the call has no other keyword."""
    out: Object = symbol.none
    if keywords:
        if api.PyTuple_Size(keywords) != 1 or api.PyTuple_GetItem(keywords, 0) != symbol.out:
            return False
        out = frame.args[frame.count]
    frame.out = out
    frame.out_style = 0
    if out == symbol.none:
        frame.out_style = -1
    elif out.type == symbol.tuple_type:
        frame.out_style = api.PyTuple_Size(out)  # () passes for an array, and fails as one
    return True


def _find(table: ListObject, frame: CallFrame, keywords: int) -> Any:
    """The case for this call, or 0. Shapes that have exact code never go to a general case."""
    if not _read_out(frame, keywords):
        return 0
    header: Header = _contents(table, Slot.HEADER)
    _hash(frame, header)
    cases: ListObject = table.items[Slot.EXACT + (frame.key >> 32 & BUCKETS - 1)]
    is_reserved = 0
    for n in range(cases.length):
        signature: Signature = _contents(cases.items[n], CaseItem.SIGNATURE)
        is_reserved += signature.key == frame.key
    first = 0
    hint = frame.magnitudes >> 32 & BUCKETS - 1
    if not is_reserved:
        cases = table.items[Slot.GENERAL]
        first = header.hints[hint]
    for n in range(cases.length):
        place = first + n
        if place >= cases.length:
            place = place % cases.length
        signature = _contents(cases.items[place], CaseItem.SIGNATURE)
        if _fits(signature, frame):
            if signature.is_disjoint and not is_reserved:
                header.hints[hint] = place
            return cases.items[place]
    return 0


def _contents(owner: ListObject, item: int) -> Any:
    """The structure that an item of a list holds."""
    data: Data = owner.items[item]
    return data.address


def _hash(frame: CallFrame, header: Header) -> None:
    frame.key = 0
    frame.magnitudes = 0
    for n in range(frame.count):
        array: ArrayObject = frame.args[n]
        kind = array.head.type
        if n < MOST_OPERANDS and header.sizes[n]:
            _mix(frame, api.PyLong_AsLongLong(array))
            api.PyErr_Clear()
        elif kind == symbol.array_type or api.PyType_IsSubtype(kind, symbol.array_type):
            for axis in range(array.rank):
                _mix(frame, array.shape[axis])
            if _is_constant(array):
                _mix(frame, CONSTANT_MARK)


def _is_constant(array: ArrayObject) -> Any:
    """Whether a snapshot owns its memory."""
    if array.flags & WRITEABLE:
        return False
    for _ in range(DEEPEST_BASE):
        if array.head.type != symbol.array_type or not array.base:
            return False
        array = array.base
        if array.head.type == symbol.snapshot_type:
            return True
    return False


def _mix(frame: CallFrame, size: int) -> None:
    frame.key = (frame.key + size + 1) * HASH_FACTOR
    frame.magnitudes = (frame.magnitudes + (api.bit_length(size - 1) + 1) // 3) * HASH_FACTOR


def _fits(signature: Signature, frame: CallFrame) -> Any:
    """If so, every operand but the allocated ones is bound, and every step has its value."""
    if signature.arguments != frame.count or signature.out_style != frame.out_style:
        return False
    for n in range(signature.operand_count):
        if n < frame.count:
            frame.objects[n] = frame.args[n]
        elif frame.out_style > 0:
            frame.objects[n] = api.PyTuple_GetItem(frame.out, n - frame.count)
        else:
            frame.objects[n] = frame.out
        if not _bind(signature.operands[n], frame, n):
            return False
    for n in range(signature.step_count):
        step = signature.steps[n]
        value = _evaluate(step, frame)
        if value < step.low or value > step.high:
            return False
        frame.values[n] = value
    return not signature.writes_given or not _may_overlap(signature, frame)


def _bind(operand: ArgumentSpec, frame: CallFrame, n: int) -> Any:
    array: ArrayObject = frame.objects[n]
    if array.head.type != operand.type:
        return False
    if operand.kind == Kind.ARRAY:
        # Dtypes are compared by content, since an unpickled array has a dtype object of its own.
        if array.dtype.number != operand.dtype.number or array.dtype.byte_order == BIG_ENDIAN:
            return False
        if array.rank != operand.rank or array.data & operand.itemsize - 1:
            return False
        if operand.is_constant >= 0 and operand.is_constant != _is_constant(array):
            return False
        return array.flags & WRITEABLE or not operand.written
    if operand.kind == Kind.ALLOCATED or operand.kind >= Kind.OTHER:
        return True
    if operand.kind == Kind.INTEGER:
        frame.numbers[n] = api.PyLong_AsLongLong(array)  # it reads as any narrower type too
    elif operand.kind == Kind.FLOAT64:
        frame.numbers[n] = api.PyFloat_AsDouble(array)
    else:
        frame.numbers[n] = api.narrowed(api.PyFloat_AsDouble(array))
    if api.PyErr_Occurred():  # an integer that is too large
        api.PyErr_Clear()
        return False
    return True


def _evaluate(step: SizeStep, frame: CallFrame) -> Any:
    if step.op <= Opcode.STRIDE:
        array: ArrayObject = frame.objects[step.a]
        if step.op == Opcode.EXTENT:
            return array.shape[step.b]
        if step.op == Opcode.ADDRESS:
            return array.data
        return array.strides[step.b]
    if step.op == Opcode.NUMBER:
        return frame.numbers[step.a]
    if step.op == Opcode.CONSTANT:
        return step.a
    a = frame.values[step.a]
    b = frame.values[step.b]
    if step.op == Opcode.ADD:
        return a + b
    if step.op == Opcode.SUB:
        return a - b
    if step.op == Opcode.MUL:
        return api.saturated_product(a, b)
    if step.op == Opcode.MIN:
        return min(a, b)
    if step.op == Opcode.MAX:
        return max(a, b)
    if not b:
        return step.high + 1
    if step.op == Opcode.MOD:
        return _modulo(a, b)
    return (a - _modulo(a, b)) // b


def _modulo(a: int, b: int) -> int:
    """With the divisor's sign, as in Python. The instruction gives the dividend's."""
    remainder = a % b
    if remainder and remainder ^ b < 0:
        return remainder + b
    return remainder


def _may_overlap(signature: Signature, frame: CallFrame) -> Any:
    """Whether a written array may share a byte with another. Python decides the hard cases."""
    for n in range(signature.operand_count):
        operand = signature.operands[n]
        array: ArrayObject = frame.objects[n]
        frame.spans[n].start = 0
        frame.spans[n].stop = 0
        if operand.span.stop:
            frame.spans[n].start = array.data + operand.span.start
            frame.spans[n].stop = array.data + operand.span.stop
        elif operand.kind == Kind.ARRAY:
            _measure(frame.spans[n], array, operand, 0)
    for n in range(signature.operand_count):
        if signature.operands[n].written:
            for m in range(signature.operand_count):
                if m != n and not _are_apart(signature, frame, n, m):
                    return True
    return False


def _are_apart(signature: Signature, frame: CallFrame, n: int, m: int) -> Any:
    if frame.spans[n].start >= frame.spans[m].stop or frame.spans[m].start >= frame.spans[n].stop:
        return True
    return _interleave(signature, frame, n, m) or _interleave(signature, frame, m, n)


def _interleave(signature: Signature, frame: CallFrame, n: int, m: int) -> Any:
    """Whether the addresses of two arrays' bytes never agree modulo some stride of the first.

    That holds for two columns of a matrix, or blocks of columns, and for the fields of records.
    """
    array: ArrayObject = frame.objects[n]
    one = Span()
    other = Span()
    for axis in range(array.rank):
        period = abs(array.strides[axis])
        if period:
            _measure(one, array, signature.operands[n], period)
            _measure(other, frame.objects[m], signature.operands[m], period)
            gap = _modulo(other.start - one.start, period)
            if one.stop - one.start <= gap and gap + other.stop - other.start <= period:
                return True
    return False


def _measure(span: Span, array: ArrayObject, operand: ArgumentSpec, period: int) -> Any:
    """The bytes that an array spans, leaving out the axes that step by whole periods."""
    span.start = array.data
    span.stop = array.data + operand.itemsize
    for axis in range(array.rank):
        reach = (array.shape[axis] - 1) * array.strides[axis]
        if not array.shape[axis]:
            span.start = 0
            span.stop = 0
            return 0
        if not period or array.strides[axis] % period:
            span.start += min(reach, 0)
            span.stop += max(reach, 0)
    return 0


def _run(signature: Signature, frame: CallFrame) -> Any:
    """The results, or 0 with an error set."""
    status = 0
    if _own_results(signature, frame):
        _point(signature, frame)
        thread = 0
        if signature.releases_gil:
            thread = api.PyEval_SaveThread()
        status = api.call(signature.kernel, frame.pointers)
        if thread:
            api.PyEval_RestoreThread(thread)
        if not status:
            return _collect(signature, frame)
    _drop_results(signature, frame)
    if status < 0:
        return _raise_out_of_bounds(signature, 0 - status)
    api.PyErr_SetObject(symbol.error_type, symbol.out_of_memory)
    return 0


def _raise_out_of_bounds(signature: Signature, line: int) -> Any:
    number = api.PyLong_FromLongLong(line)
    if number:
        error: Object = api.PyObject_CallOneArg(signature.out_of_bounds, number)
        api.Py_DecRef(number)
        if error:
            api.PyErr_SetObject(error.type, error)
            api.Py_DecRef(error)
    return 0


def _own_results(signature: Signature, frame: CallFrame) -> Any:
    """Take a reference to each result, making the allocated ones. One that fails is 0."""
    all_made = True
    for result in range(signature.result_count):
        n = signature.results[result]
        operand = signature.operands[n]
        if operand.kind == Kind.ARRAY:
            api.Py_IncRef(frame.objects[n])
        else:
            api.Py_IncRef(operand.dtype)  # the new array takes this reference
            shape = api.address_of(frame.values[operand.shape])
            frame.objects[n] = api.PyArray_NewFromDescr(
                symbol.array_type, operand.dtype, operand.rank, shape, 0, 0, 0, 0
            )
            if not frame.objects[n]:
                api.PyErr_Clear()
                all_made = False
    return all_made


def _point(signature: Signature, frame: CallFrame) -> None:
    """Lay out the kernel's arguments: its inputs, its other outputs, and its parameters."""
    place = 0
    for n in range(signature.operand_count):
        if n < signature.inputs or n >= frame.count:
            array: ArrayObject = frame.objects[n]
            if signature.operands[n].kind <= Kind.ALLOCATED:
                frame.pointers[place] = array.data
            elif signature.operands[n].kind == Kind.INLINE:
                frame.pointers[place] = api.address_of(array.data)
            else:
                frame.pointers[place] = api.address_of(frame.numbers[n])
            place += 1
    first = signature.step_count - signature.parameter_count
    for n in range(signature.parameter_count):
        frame.pointers[place + n] = frame.values[first + n]


def _drop_results(signature: Signature, frame: CallFrame) -> None:
    for result in range(signature.result_count):
        api.Py_DecRef(frame.objects[signature.results[result]])  # which accepts 0


def _collect(signature: Signature, frame: CallFrame) -> Any:
    """Hand the references over, as one result or a tuple."""
    if signature.result_count == 1:
        return _result(signature, frame, 0)
    results = api.PyTuple_New(signature.result_count)
    if not results:
        _drop_results(signature, frame)
        return 0
    for result in range(signature.result_count):
        api.PyTuple_SetItem(results, result, _result(signature, frame, result))
    if api.PyErr_Occurred():
        api.Py_DecRef(results)
        return 0
    return results


def _result(signature: Signature, frame: CallFrame, result: int) -> Any:
    """An array that was given comes back as it is. A new one of rank 0 becomes a NumPy scalar."""
    n = signature.results[result]
    if signature.operands[n].kind == Kind.ARRAY:
        return frame.objects[n]
    return api.PyArray_Return(frame.objects[n])
