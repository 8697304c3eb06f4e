"""The two ways to give einsum its subscripts: as text, or as a list after each operand."""

import operator
import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from string import ascii_letters
from typing import Any

from space.errors import InputError

# One for each axis: a letter, or for an axis of the ellipsis its place from the right.
Labels = Sequence[Hashable]

_LETTERS = sorted(ascii_letters)
_TERM = re.compile(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*")


def text_and_operands(arguments: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    if arguments and isinstance(arguments[0], str):
        return arguments[0], arguments[1:]
    try:
        text = ",".join(map(_spell, arguments[1::2]))
        if len(arguments) % 2:
            return f"{text}->{_spell(arguments[-1])}", arguments[:-1:2]
    except (TypeError, KeyError):
        raise InputError(
            'einsum takes subscripts such as "ij,jk->ik" and then the operands, or else each '
            "operand followed by a list of numbers from 0 to 51."
        ) from None
    return text, arguments[::2]


def read_subscripts(
    arguments: Sequence[Any], rank: Callable[[Any], int]
) -> tuple[Sequence[Any], list[Labels], Labels]:
    """The operands, their labels and the output's."""
    text, operands = text_and_operands(arguments)
    left, arrow, right = "".join(text.split()).partition("->")
    terms = left.split(",")
    try:
        if bad := [term for term in (*terms, right) if not _TERM.fullmatch(term)]:
            raise InputError(f'"{bad[0]}" is not letters with at most one "...".')
        if len(terms) != len(operands):
            raise InputError(f"They are for {len(terms)} operand(s), and {len(operands)} came.")
        labels = [_labels(term, rank(each)) for term, each in zip(terms, operands, strict=True)]
        counts = Counter(left.replace(",", "").replace(".", ""))
        if not arrow:
            right = "..." + "".join(sorted(letter for letter in counts if counts[letter] == 1))
        spare = max(sum(isinstance(label, int) for label in own) for own in labels)
        return operands, labels, _output(right, counts, spare)
    except InputError as error:
        raise InputError(f"The subscripts {text!r} do not fit. {error}") from None


def _spell(numbers: Sequence[Any]) -> str:
    letters = dict(enumerate(_LETTERS))
    return "".join("..." if n is Ellipsis else letters[operator.index(n)] for n in numbers)


def _labels(term: str, rank: int) -> Labels:
    before, ellipsis, after = term.partition("...")
    spare = rank - len(before + after)
    if spare < 0 or (spare and not ellipsis):
        raise InputError(f'"{term}" is for an operand of rank {rank}. Give each axis a letter.')
    return [*before, *range(-spare, 0), *after]


def _output(term: str, counts: Counter[str], spare: int) -> Labels:
    letters = term.replace(".", "")
    for letter in letters:
        if letter not in counts:
            raise InputError(f"The output has {letter}, which no operand has.")
        if letters.count(letter) > 1:
            raise InputError(f"The output has {letter} twice.")
    if spare and "..." not in term:
        raise InputError('The operands have axes under "...", so the output needs one too.')
    return _labels(term, len(letters) + spare)
