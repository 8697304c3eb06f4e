"""What PTX's arithmetic instructions compute. Each operand comes as a function of its type."""

import numpy as np

PLAIN = {
    **{"add": np.add, "sub": np.subtract, "neg": np.negative, "abs": np.abs, "sqrt": np.sqrt},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert},
    **{"mov": np.asarray, "cvta": np.asarray, "rcp": np.reciprocal, "rem": np.fmod},
    "copysign": lambda sign, size: np.copysign(size, sign),
}
TESTS = {
    **{"eq": np.equal, "ne": lambda a, b: (a < b) | (a > b), "lt": np.less, "le": np.less_equal},
    **{"gt": np.greater, "ge": np.greater_equal},
    **{"nan": lambda a, b: np.isnan(a) | np.isnan(b), "num": lambda a, b: (a == a) & (b == b)},
}
ROUNDINGS = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
U32 = np.dtype("u4")


def dtype_of(word):
    if word == "pred":
        return np.dtype(bool)
    return np.dtype({"b": "u", "s": "i"}.get(word[0], word[0]) + str(int(word[1:]) // 8))


def compute(words, readers):
    name, *options = words
    dtype = dtype_of(
        next(word for word in reversed(options) if word[1:].isdigit() or word == "pred")
    )
    bits = 8 * dtype.itemsize
    args = [read(dtype) for read in readers]
    if dtype.kind == "f" and name in ("add", "sub", "mul", "div", "fma", "sqrt", "rcp"):
        assert options[:-1] == ["rn"], f"{'.'.join(words)} may be fused or approximated"
    match name, args:
        case "cvt", [value]:
            return _convert(value, dtype_of(options[-2]), options)
        case "setp", [a, b]:
            unordered = TESTS["nan"](a, b) if options[0].endswith("u") else False
            return TESTS[options[0].removesuffix("u")](a, b) | unordered
        case "selp", [a, b, _]:
            return np.where(readers[2](bool), a, b)
        case "fma", _:
            a, b, c = (arg.astype(np.longdouble) for arg in args)
            return (a * b + c).astype(dtype)
        case "mul" | "mad", [a, b, *_]:
            product = _multiply(a, b, options[0])
            return product + readers[2](product.dtype) if name == "mad" else product
        case "div", [a, b]:
            return a / b if dtype.kind == "f" else (a - np.fmod(a, b)) // b
        case "min" | "max", _:
            return getattr(np, f"{name}imum" if "NaN" in options else f"f{name}")(*args)
        case "shl" | "shr", [a, _]:
            count = np.minimum(readers[1](U32), bits).astype(dtype)
            return a << count if name == "shl" else a >> count
        case "bfe", [a, _, _]:
            start, length = (read(U32).astype(dtype) for read in readers[1:])
            return a << bits - start - length >> bits - length
        case "bfi", [a, b, start, length]:
            mask = ((dtype.type(1) << length) - 1) << start
            return b & ~mask | a << start & mask
        case "shf", [low, high, count]:
            pair, count = high.astype("u8") << 32 | low, count % 32
            return (pair << count >> 32 if options[0] == "l" else pair >> count).astype(U32)
        case "prmt", [a, b, picks]:
            return _permute(a, b, picks)
    return PLAIN[name](*args)


def _multiply(a, b, part):
    if part == "wide":
        wide = np.dtype(f"{a.dtype.kind}{2 * a.itemsize}")
        return a.astype(wide) * b.astype(wide)
    if part == "hi":
        return (a.astype(object) * b.astype(object) >> 8 * a.itemsize).astype(a.dtype)
    return a * b


def _convert(value, dtype, options):
    if options[0] in ROUNDINGS:
        value = ROUNDINGS[options[0]](value)
    if value.dtype.kind == "f" and dtype.kind != "f":
        limits = np.iinfo(dtype)
        value = np.clip(np.nan_to_num(value.astype(np.longdouble)), limits.min, limits.max)
    return value.astype(dtype)


def _permute(a, b, picks):
    """Each nibble picks one of eight bytes, or with its top bit that byte's sign."""
    pair, result = b.astype("u8") << 32 | a, np.zeros_like(a)
    for place in range(4):
        pick = picks >> 4 * place & 15
        byte = (pair >> 8 * (pick & 7) & 255).astype(U32)
        result |= np.where(pick & 8, (byte >> 7) * 255, byte) << 8 * place
    return result
