"""Types and shapes as a kernel file spells them: `float32[M, (H - 1) // 2 + 1]`."""

import ast
import keyword
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from math import prod

from space.errors import InputError, suggest
from space.frontend.formula.folding import fold_indices
from space.frontend.formula.syntax import MAX_DEPTH, SizeError
from space.ir.index import Index, constant
from space.ir.program import Tensor
from space.ir.types import PARTS, TYPES, import_type
from space.parsing import ARITHMETIC, parse_statements

MAX_RANK = 32
MAX_SHAPE_CHARACTERS = 2000
MAX_ELEMENTS = 1 << 56  # keeps every byte offset inside 64 bits

_SPELLINGS = {"float": "float32", "double": "float64", "int": "int32", "long": "int64"}
_SPELLINGS |= {"complex": "complex128", "half": "float16"}


@dataclass(frozen=True)
class Parameter:
    """A declared tensor. Each dimension is the text of an expression of sizes."""

    name: str
    type: str
    dimensions: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.type}[{', '.join(self.dimensions)}]" if self.dimensions else self.type

    @property
    def rank(self) -> int:
        return len(self.dimensions)

    @property
    def size_names(self) -> list[str]:
        return [name for text in self.dimensions for name in names_in(text)]

    def tensor(self, sizes: Mapping[str, int]) -> Tensor:
        given = ", ".join(f"{name} = {sizes[name]}" for name in dict.fromkeys(self.size_names))
        place = f"{self.name} is {self}" + (f", and {given}" if given else "")
        try:
            shape = tuple(evaluate(text, sizes) for text in self.dimensions)
        except ZeroDivisionError:
            raise SizeError(f"{place}.\nThat divides by zero. Use a size of 1 or more.") from None
        if any(extent < 0 for extent in shape):
            raise SizeError(f"{place}.\nIts shape would be {shape}. Use larger sizes.")
        if prod(max(1, extent) for extent in shape) > MAX_ELEMENTS:
            raise SizeError(f"{place}.\nNo memory could hold that. Use smaller sizes.")
        return Tensor(self.name, known_type(self.type), shape)


def python_name(name: str) -> str:
    """A name as Python's parser stores it, so that both spellings of `µ` are one name."""
    return unicodedata.normalize("NFKC", name.strip())


def declare(role: str, name: str, text: str) -> Parameter:
    """Read one entry of the inputs, outputs or intermediates. `role` is the singular."""
    try:
        return _declare(name, text)
    except InputError as error:
        raise InputError(f"{role} {name} = {repr(text)[:240]}\n{error}") from None


def known_type(name: str) -> str:
    if name not in (*TYPES, *PARTS):
        raise InputError(unknown_type(name))
    import_type(name)
    return name


def unknown_type(name: str) -> str:
    """Why a name is no type, and what to use."""
    if name in _SPELLINGS:
        return f"{name} does not say how wide it is. Did you mean {_SPELLINGS[name]}?"
    return f"There is no type {name}. {suggest(name, (*TYPES, *PARTS))}"


def _declare(name: str, text: str) -> Parameter:
    if not isinstance(name, str) or not name.strip().isidentifier() or keyword.iskeyword(name):
        raise InputError("A formula cannot use that name. Choose one that Python would accept.")
    if not isinstance(text, str):
        raise InputError('A declaration is text, such as "float32[M, N]".')
    type, bracket, rest = " ".join(text.split()).partition("[")
    type = "".join(type.split()).lower().removeprefix("np.").removeprefix("numpy.")
    if not type.isidentifier():
        raise InputError('Write a type and then a shape in square brackets: "float32[M, N]".')
    known_type(type)
    if len(rest) > MAX_SHAPE_CHARACTERS:
        raise InputError(f"A shape has at most {MAX_SHAPE_CHARACTERS:,} characters.")
    match parse_statements(bracket + rest or "[]", MAX_DEPTH):
        case [ast.Expr(ast.List(dimensions))]:
            pass
        case _:
            raise InputError('A shape is one list of dimensions, as in "float32[M, N]".')
    if len(dimensions) > MAX_RANK:
        raise InputError(f"A tensor has at most {MAX_RANK} dimensions. Merge some.")
    for dimension in dimensions:
        _names(dimension)
    return Parameter(python_name(name), type, tuple(map(ast.unparse, dimensions)))


def dimension_index(text: str, sizes: Mapping[str, Index]) -> Index:
    """A dimension in terms of run-time sizes."""

    def index(node: ast.expr) -> Index:
        if not any(sizes[name].terms for name in _names(node)):
            return constant(_extent(node, {name: size.const for name, size in sizes.items()}))
        match node:
            case ast.Name(name):
                return sizes[name]
            case ast.UnaryOp(_, inner):
                return -index(inner)
            case ast.BinOp(left, op, right):
                name = ARITHMETIC[type(op)].__name__
            case ast.Call(ast.Name(name), [left, right]):
                pass
        if (result := fold_indices(name, [index(left), index(right)])) is None:
            raise SizeError(f"The dimension {text} is too involved to work out at run time.")
        return result

    return index(parsed(text))


def evaluate(dimension: str, sizes: Mapping[str, int]) -> int:
    return _extent(parsed(dimension), sizes)


def names_in(dimension: str) -> list[str]:
    return [dimension] if dimension.isidentifier() else _names(parsed(dimension))


@lru_cache(4096)
def parsed(dimension: str) -> ast.expr:
    return ast.parse(dimension, mode="eval").body


def _names(node: ast.AST) -> list[str]:
    """The sizes in a dimension, from left to right. It refuses what `_extent` cannot compute."""
    match node:
        case ast.UnaryOp(ast.USub(), inner):
            return _names(inner)
        case ast.Name(name):
            return [name]
        case ast.Constant(int(value)) if not isinstance(value, bool):
            return []
        case ast.BinOp(left, op, right) if type(op) in ARITHMETIC:
            return _names(left) + _names(right)
        case ast.Call(ast.Name("min" | "max"), [left, right], []):
            return _names(left) + _names(right)
    raise InputError(
        f"{ast.unparse(node)} is not a dimension. "
        "Build one from sizes' names and integers with + - * // % min max."
    )


def _extent(node: ast.AST, sizes: Mapping[str, int]) -> int:
    match node:
        case ast.UnaryOp(_, inner):
            return -_extent(inner, sizes)
        case ast.Name(name):
            return sizes[name]
        case ast.Constant(int(value)):
            return value
        case ast.BinOp(left, op, right):
            return ARITHMETIC[type(op)](_extent(left, sizes), _extent(right, sizes))
        case ast.Call(ast.Name(name), args):
            return (min if name == "min" else max)(_extent(arg, sizes) for arg in args)
    raise AssertionError(ast.dump(node))
