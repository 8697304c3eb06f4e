"""Texts as a slip of the hand, or a cat on the keyboard, would leave them."""

import re

PIECES = [
    *"()[]{},.:;=+-*/%&|^~<>@!#\\'\"_ \t\n\r\0\x0c\xa0\u2028\u2212\ufeff\ud800",
    *["**", "//", "==", ":=", "+=", "...", "->", "<<", "\n    ", "\\\n", "'''", "()", "[]", "[:]"],
    *["0", "1", "-1", "2", "0.5", "1e999", "1j", "0x", "08", "1_0", "9" * 30, "2 ** 63", "1if"],
    *["for", "in", "if", "else", "not", "and", "is", "lambda", "None", "True", "async", "await"],
    *["range", "sum", "max", "argmin", "pad", "edge", "round", "bool", "uint8", "inf", "nan"],
    *["i", "k", "t", "N", "T0", "X0", "for t in range(N):\n ", "for k in range(K)", "f'{N}'"],
    *["choice", "maybe", "any_order", "split", "fuse", "at=", "parts=", "likely=", "threads", "*i"],
    "__import__('sys').exit(3)",
    "exit(3)",
]


def mangle(text, rng):
    """With a few words or signs dropped, doubled, swapped, replaced or added."""
    tokens = re.findall(r"\w+|\s+|.", text) or [""]
    for _ in range(rng.choice([1, 1, 1, 2, 3, 8])):
        at, other = rng.randrange(len(tokens)), rng.randrange(len(tokens))
        alike = [token for token in tokens if token.isidentifier() == tokens[at].isidentifier()]
        tokens[at] = rng.choice(
            [
                "",
                tokens[at] * 2,
                rng.choice(PIECES),
                f"{tokens[at]}{rng.choice(PIECES)}",
                f"{rng.choice(PIECES)} {tokens[at]}",
                rng.choice(alike),
                rng.choice(alike),
                "".join(tokens[other : other + 6]),
            ]
        )
    return "".join(tokens)
