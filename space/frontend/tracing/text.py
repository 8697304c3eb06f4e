"""Pieces of a formula as text, with placeholders for the names that are chosen last.

`_s0` is a size, `_i0` a free index, `_k0` a reduced index, `_o0` an operand and `_t0` a tensor.
"""

import ast
import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

Terms = dict[str, int]  # a sum: each term's coefficient, with the constant under "1"

_NAME = re.compile(r"\b[A-Za-z_]\w*")


def axes(rank: int) -> tuple[str, ...]:
    return tuple(f"_i{axis}" for axis in range(rank))


def placeholders(kinds: str, *texts: str) -> list[str]:
    """Those whose letter is among `kinds`, in order and with repeats."""
    return re.findall(rf"\b_[{kinds}]\d+", " ".join(texts))


def substitute(text: str, values: Mapping[str, str]) -> str:
    return _NAME.sub(lambda name: f"({values[name[0]]})" if name[0] in values else name[0], text)


def without_spare_brackets(text: str) -> str:
    spelled = ast.unparse(ast.parse(text))
    # `unparse` doubles a generator's. A line has at most one, which ends with the line's brackets.
    return re.sub(r"(\w)\(\((.* for .*)\)\)$", r"\1(\2)", spelled)


@lru_cache(4096)
def simplify(index: str) -> str:
    """An index or a size with its like terms collected: `N - 1 - 1` becomes `N - 2`."""
    return _spell(terms(index))


def terms(index: str) -> Terms:
    return _terms(ast.parse(index, mode="eval").body)


def _terms(node: ast.expr) -> Terms:
    match node:
        case ast.Constant(int(value)):
            return _sum({}, {"1": 1}, value)
        case ast.UnaryOp(ast.USub(), operand):
            return _sum({}, _terms(operand), -1)
        case ast.BinOp(left, op, right):
            return _combine(_terms(left), op, _terms(right))
    return {ast.unparse(node): 1}


def _combine(left: Terms, op: ast.operator, right: Terms) -> Terms:
    a, b = (side.get("1", 0) if side.keys() <= {"1"} else None for side in (left, right))
    match op, a, b:
        case ast.Add() | ast.Sub(), _, _:
            return _sum(left, right, 1 if isinstance(op, ast.Add) else -1)
        case ast.Mult(), int(factor), _:
            return _sum({}, right, factor)
        case (ast.Mult(), _, int(factor)) | (ast.FloorDiv(), _, (1 | -1) as factor):
            return _sum({}, left, factor)
        case ast.FloorDiv() | ast.Mod(), int(dividend), int(divisor) if divisor:
            return _sum({}, {"1": 1}, divmod(dividend, divisor)[isinstance(op, ast.Mod)])
    symbol = {ast.Mult: "*", ast.FloorDiv: "//", ast.Mod: "%"}[type(op)]
    return {without_spare_brackets(f"({_spell(left)}) {symbol} ({_spell(right)})"): 1}


def _sum(left: Terms, right: Terms, factor: int) -> Terms:
    total = Counter(left)
    total.update({term: factor * count for term, count in right.items()})
    return {term: count for term, count in total.items() if count}


def _spell(total: Terms) -> str:
    text = ""
    for term in sorted(total, key=lambda term: (total[term] < 0, term == "1")):
        count = abs(total[term])
        text += " - " if total[term] < 0 else " + "
        text += str(count) if term == "1" else f"({term})" if count == 1 else f"{count} * ({term})"
    return without_spare_brackets(text.removeprefix(" + ").strip() or "0")
