"""The one description of all that the entry point reads. Python fills it in through ctypes, and the
emitter takes its offsets from the same classes."""

from ctypes import (
    POINTER,
    Structure,
    c_char,
    c_int32,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint64,
)
from enum import IntEnum

Word = c_int64
MOST_OPERANDS, MOST_PARAMETERS, MOST_STEPS = 320, 256, 2048  # a frame takes 31 KB of stack
CONSTANT_MARK = -7  # it follows a constant's extents in the hash of a call
BUCKETS = 128
WRITEABLE = 0x400  # among an array's flags
MOST_AXES = 32  # of a tensor
DL_CPU, DL_WIDTHS = 1, 32  # DLPack's number for the device, and how many sizes an element may have
DL_CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "c": 5, "b": 6}  # by NumPy's kind; "V" is bfloat16
DL_COMPLEX = DL_CODES["c"]
HASH_FACTOR = 0x1E37_79B9_7F4A_7C15


class Object(Structure):
    """The head of any Python object."""

    _fields_ = (("references", Word), ("type", Word))


class ListObject(Structure):
    """The head of a Python list."""

    _fields_ = (("head", Object), ("length", Word), ("items", POINTER(Word)))


class Data(Structure):
    """The head of a ctypes object."""

    _fields_ = (("head", Object), ("address", Word))


class Dtype(Structure):
    """The head of NumPy 2's PyArray_Descr."""

    _fields_ = (
        ("head", Object),
        ("scalar_type", Word),
        ("kind", c_char),
        ("code", c_char),
        ("byte_order", c_char),
        ("unused", c_char),
        ("number", c_int32),
    )


class ArrayObject(Structure):
    """The head of NumPy 2's PyArrayObject."""

    _fields_ = (
        ("head", Object),
        ("data", Word),
        ("rank", c_int32),
        ("shape", POINTER(Word)),
        ("strides", POINTER(Word)),
        ("base", Word),
        ("dtype", POINTER(Dtype)),
        ("flags", c_int32),
    )


class Words(Structure):
    _fields_ = (("items", Word * MOST_OPERANDS),)


class Strides(Structure):
    _fields_ = (("items", Word * MOST_AXES),)


class DLTensor(Structure):
    """DLPack's description of a tensor."""

    _fields_ = (
        ("data", c_size_t),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(Word)),
        ("strides", POINTER(Word)),  # in elements
        ("byte_offset", c_uint64),
    )


class ExchangeApi(Structure):
    """The head of DLPack's table of C functions. `describe` fills a `DLTensor` from an object."""

    _fields_ = (("major", c_int32), ("minor", c_int32), ("others", Word * 4), ("describe", Word))


class Torch(Structure):
    """The addresses of PyTorch's objects, or 0 until Python has met a tensor."""

    _fields_ = (
        ("tensor_type", Word),
        ("parameter_type", Word),
        ("describe", Word),
        ("requires_grad", Word),  # the attribute's name
        ("is_grad_enabled", Word),
        ("is_neg", Word),
        ("is_conj", Word),
        ("increment_version", Word),
        ("mark_written", Word),  # ours
        ("dtypes", Word * (256 * DL_WIDTHS)),  # NumPy's, by DLPack's code and then the size
    )


class Kind(IntEnum):
    ARRAY = 0
    ALLOCATED = 1  # an output for the entry point to make. The caller passes None for it
    FLOAT32 = 2
    FLOAT64 = 3
    INTEGER = 4
    OTHER = 5  # only its type matters
    INLINE = 6  # a complex number or a half float, which the kernel reads after the object's head


class Span(Structure):
    _fields_ = (("start", Word), ("stop", Word))


class ArgumentSpec(Structure):
    _fields_ = (
        ("kind", Word),
        ("type", Word),
        ("dtype", POINTER(Dtype)),
        ("itemsize", Word),
        ("rank", Word),
        ("written", Word),
        ("is_constant", Word),  # 1 or 0, or -1 if an array of either kind will do
        ("span", Span),  # an array's bytes, from its first element; empty unless they are constant
        ("shape", Word),  # the step that gives an allocated array's first extent; the rest follow
    )


class Opcode(IntEnum):
    """What a step computes from its `a` and `b`."""

    EXTENT = 0  # of operand a, along axis b
    STRIDE = 1  # the same, in bytes
    NUMBER = 2  # operand a, as an integer or as a float's bits
    CONSTANT = 3  # a itself
    ADD = 4  # this and the rest take the values of steps a and b
    SUB = 5
    MUL = 6
    FLOORDIV = 7
    MOD = 8
    MIN = 9
    MAX = 10
    ADDRESS = -1  # of operand a's first element


class SizeStep(Structure):
    """One value of a call. The call fits the signature only if it is from `low` to `high`."""

    _fields_ = (("op", Word), ("a", Word), ("b", Word), ("low", Word), ("high", Word))


class Signature(Structure):
    """A set of calls, and what to do with them."""

    _fields_ = (
        ("key", Word),  # the hash of the shapes, if it is for exact ones
        ("is_disjoint", Word),  # no call fits both it and another, so it may be tried first
        ("arguments", Word),  # how many come by position
        ("out_style", Word),  # -1 for no `out`, 0 for one array, or the length of a tuple
        ("operand_count", Word),
        ("operands", POINTER(ArgumentSpec)),  # the arguments, and then what comes in `out`
        ("step_count", Word),
        ("steps", POINTER(SizeStep)),
        ("kernel", Word),  # its address
        ("out_of_bounds", Word),  # a Python function from a formula's line to the error
        ("inputs", Word),  # the arguments that the kernel takes. Any after them are sizes
        ("parameter_count", Word),  # the run-time sizes and strides, which the last steps give
        ("writes_given", Word),  # whether any of the caller's arrays is written
        ("releases_gil", Word),
        ("result_count", Word),
        ("results", Word * MOST_OPERANDS),  # the operand that each is
    )


class Header(Structure):
    """What a table holds besides its signatures."""

    _fields_ = (
        ("sizes", c_uint8 * MOST_OPERANDS),  # whether each argument is an integer and a size
        ("hints", Word * BUCKETS),  # by the shapes' orders of magnitude, what last fitted them
    )


class Slot(IntEnum):
    """The items of a table, which is a list. Each from GENERAL on is a list of cases."""

    FALLBACK = 0
    HEADER = 1
    GENERAL = 2
    EXACT = 3  # the first of the buckets


class CaseItem(IntEnum):
    """The items of a case, which is a list."""

    SIGNATURE = 0
    FUNCTION = 1  # takes the call in the kernel's place, unless it is None
    OWNER = 2  # it keeps the code loaded
    PATTERN = 3  # it keeps alive what the signature points to


class CallFrame(Structure):
    """What is known of one call."""

    _fields_ = (
        ("args", POINTER(Word)),
        ("count", Word),
        ("out", Word),
        ("out_style", Word),
        ("key", Word),
        ("magnitudes", Word),
        ("objects", Word * MOST_OPERANDS),
        ("numbers", Word * MOST_OPERANDS),
        ("spans", Span * MOST_OPERANDS),
        ("pointers", Word * (MOST_OPERANDS + MOST_PARAMETERS)),  # the kernel's arguments
        ("values", Word * MOST_STEPS),
    )
