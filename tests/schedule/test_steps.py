import pytest

from autotune.compiler.listings import listing
from space.errors import ScheduleError
from space.lower.apply import apply_schedule
from space.schedule.step import STEPS
from space.schedule.text import canonical
from tests.kernels import AVX2, assert_golden, config, fastmath, formula

GEMM = config("gemm", threads=2, M=8, N=32, K=12)
BLUR = config("blur", H=18, W=10)
TOTAL = config("total", threads=2, N=100)
TILE = "mo, mi = split(m, 4)\nno, ni = split(n, 16)\nreorder(mo, no, k, mi, ni)\n"
UPDATE = formula("X[i] = X[i] - X[0]", {"X": "float32[N]"}, {"X": "float32[N]"}, N=8)
ENDS = formula(
    "Low[i] = min(X[i, j] for j in range(N))\nHigh[i] = max(X[i, j] for j in range(N))",
    *({"X": "float32[10, N]"}, {"Low": "float32[10]", "High": "float32[10]"}),
    N=6,
)
LONG = formula(
    "Y[i] = X[i]\nZ[i] = -X[i]", {"X": "int8[N]"}, dict.fromkeys("YZ", "int8[N]"), N=10**6
)
SUMS = formula(
    "S[i] = S[i] + X[i]\nY[i] = S[i] + edge(S)[i + 1]\nZ[i] = Y[7 - i]",
    *({"X": "int32[8]", "S": "int32[8]"}, dict.fromkeys("SYZ", "int32[8]")),
)
STEPPED = formula(
    "for t in range(9):\n    B[i] = edge(A)[i - 1]\n    A[i] = edge(B)[i + 1]",
    *[dict.fromkeys("AB", "int8[50]")] * 2,
)

FAST_GEMM = fastmath(config("gemm", M=4, N=5, K=6))
FILTERED = formula(
    "Y[y, x] = sum(U[r] * V[s] * X[y + r, x + s] for r in range(3) for s in range(3)) / D[y]",
    {"X": "float32[6, 9]", "U": "float32[3]", "V": "float32[3]", "D": "float32[4]"},
    {"Y": "float32[4, 7]"},
)
SIGNAL = formula(
    "Y[y] = sum(X[y + r] * F[r] for r in range(3))",
    *({"X": "float32[10]", "F": "float32[3]"}, {"Y": "float32[8]"}),
)
GRAM = "G[i, j] = sum(X[k, i] * X[k, j] for k in range(5))"
SQUARE = {"X": "float32[5, 12]"}, {"G": "float32[12, 12]"}

EXAMPLES = {
    "plain": (GEMM, ""),
    "split": (GEMM, "mo, mi = split(m, 3)\nno, ni = split(n, parts=threads)"),
    "reorder": (GEMM, "reorder(k, m)"),
    "fuse": (GEMM, "f = fuse(m, n)"),
    "unroll": (GEMM, "unroll(k)"),
    "parallel": (GEMM, "parallel(m)"),
    "bind": (GEMM, "bind(block=m, thread=n)"),
    "vectorize": (GEMM, "vectorize(n)"),
    "vectorize_reduction": (TOTAL, "io, ii = split(i, 16)\nvectorize(ii)"),
    "cache_read": (GEMM, TILE + "cache_read(B, at=mo)"),
    "cache_read_border": (config("depthwise", H=4, W=6, C=8), "cache_read(X, at=y, packed=False)"),
    "cache_write": (GEMM, TILE + "cache_write(C, at=no)"),
    "cache_write_resumed": (GEMM, "ko, ki = split(k, 4)\nreorder(ko, m, n)\ncache_write(C, at=n)"),
    "inline": (BLUR, "inline(Row)"),
    "compute_at": (BLUR, "yo, yi = split(Y.y, 4)\ncompute_at(Row, at=yo)"),
    "slide": (BLUR, "slide(Row, at=Y.y)"),
    "tile_time": (STEPPED, "tile_time(2, steps=3)"),
    "compute_with": (ENDS, "io, ii = split(High.i, 4)\ncompute_with(Low, X, at=io)"),
    "rfactor": (TOTAL, "io, ii = split(i, 32)\nP = rfactor(io)\nparallel(P.io)"),
    "stream": (config("transpose", M=8, N=8), "stream(Y)"),
    "align": (BLUR, "align(Y)"),
    "shift_loads": (BLUR, "shift_loads(Row)"),
    "spare_divider": (BLUR, "spare_divider(Y)"),
    "pack": (BLUR, "xo, xi = split(Y.x, 4)\nreorder(xo, Y.y)\npack(Row)"),
    "symmetric": (formula(GRAM, *SQUARE), "symmetric(G, i, j)"),
    "triangle": (
        formula(f"{GRAM} if j <= i else 0", *SQUARE),
        "triangle(G.sum)\njo, ji = split(G.sum.j, 4)\nunroll(ji)",
    ),
    "factorize": (fastmath(FILTERED), "factorize(Y.sum, s)"),
    "reciprocal": (fastmath(FILTERED), "reciprocal(Y)"),
    "logistic": (fastmath(config("gelu", M=2, N=3)), "inline(Inner)\nlogistic(Y)"),
    "winograd": (fastmath(SIGNAL), "winograd(Y, r, tile=2)"),
    "strassen": (FAST_GEMM, "strassen(C, m, n, k)"),
    "prefetch": (GEMM, "prefetch(A, at=m, ahead=2)"),
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_step_gives_its_golden_loops(name):
    workload, schedule = EXAMPLES[name]
    assert_golden(f"step_{name}", f"{schedule}\n\n{listing(workload, schedule, AVX2, 'simplify')}")


def test_every_step_has_a_golden_file():
    assert set(STEPS) <= set(EXAMPLES)


def test_text_round_trips_however_it_is_typed():
    typed = "\ufeff# tile\r\n   mo,mi=split( m,\r\n  M//2 )\r\n\r\n\tcache_write(C,at=mo)  # here"
    text = canonical(typed)
    assert text == "mo, mi = split(m, M // 2)\ncache_write(C, at=mo)"
    assert canonical(text) == text
    assert listing(GEMM, typed, AVX2, "loops") == listing(GEMM, text, AVX2, "loops")


def test_a_refusal_names_the_line_the_reason_and_the_choices():
    with pytest.raises(ScheduleError) as refusal:
        apply_schedule(GEMM, TILE + "parallel(k)")
    assert str(refusal.value) == (
        "line 4: parallel(k)\n"
        "k is summed over, so its iterations would race on C[m, n].\n"
        "Run mo or no or mi or ni in parallel, "
        "or split k and give each part its own result with rfactor."
    )


@pytest.mark.parametrize(
    ("workload", "schedule", "reason"),
    [
        (GEMM, "vectorise(n)", "Did you mean vectorize"),
        (GEMM, "unroll(q)", "There is no loop q. Choose from m, n, k"),
        (GEMM, "split(m, 4)", "outer, inner = split"),
        (GEMM, "a, b = split(m, 0)", "cannot be split by 0"),
        (GEMM, "a, b = split(m, 2.5)", "Expected an integer"),
        (GEMM, "a, b = split(m, 4 // 0)", "divides by zero"),
        (GEMM, "a, b = split(m)", "either a factor or parts"),
        (GEMM, "a, b = split(m, choice(2, 4))", "under .spaces."),
        (GEMM, "a, n = split(m, 4)", "The name n is taken"),
        (GEMM, "a, b = split(m, 4)\nunroll(m)", "m has been split into a and b"),
        (GEMM, "import os", "This is not a step"),
        (GEMM, "unroll(m", "line 1: unroll.m\nThis is not Python syntax"),
        (GEMM, "unroll(__import__('os').getpid())", "Expected a name"),
        (GEMM, "reorder(m, m)", "named twice"),
        (GEMM, "f = fuse(m, k)", "n lies between"),
        (GEMM, "f = fuse(n, k)", "reduced over cannot be fused"),
        (GEMM, "vectorize(m)\nvectorize(n)", "already vectorized along m"),
        (GEMM, "vectorize(m, n)", "n is not reduced over"),
        (GEMM, "unroll(m)\nparallel(m)", "m is already unrolled"),
        (GEMM, "parallel(m)\nparallel(n)\nunroll(k)", "line 2: .*\n.*both are parallel"),
        (GEMM, "cache_write(C, at=n)\nvectorize(n)", "nothing can be placed in it"),
        (GEMM, "cache_write(C, at=m)\na, b = split(m, 2)", "Move this line above"),
        (GEMM, "cache_read(C, at=m)", "No stage reads C"),
        (GEMM, "cache_read(A, read=1)", "numbered 0 to 0"),
        (GEMM, "cache_read(A, type=int16)", "float32 keeps its type"),
        (GEMM, "cache_read(A, where=m)", "cache_read takes tensor, at"),
        (GEMM, "inline(C)", "C is an output"),
        (GEMM, "rfactor(m)", "needs no rfactor"),
        (config("gemm", K=10**6), "unroll(k)", "Split the loop and unroll a part"),
        (BLUR, "unroll(x)", "Say Row.x or Y.x"),
        (BLUR, "reorder(Row.x, Y.y)", "Name loops of one stage"),
        (BLUR, "compute_at(Row, at=Row.y)", "a stage that comes after it"),
        (config("softmax"), "inline(Top)", "Top is a reduction"),
        (config("softmax"), "compute_at(E, at=Y.i)", "Total reads E outside Y.i"),
        (ENDS, "compute_with(Low, at=High.i)", "Name a tensor that both stages use"),
        (ENDS, "compute_with(Low, X, at=High.j)", "do not cut Low into separate boxes"),
        (ENDS, "a, b = split(High.i, 2)\nreorder(b, a)\ncompute_with(Low, X, at=b)", "boxes"),
        (LONG, "compute_with(Y, X, at=Z.i)", "over 262,144 boxes"),
        (SUMS, "compute_with(S, at=Y.i)", "do not cut S into separate boxes"),
        (SUMS, "compute_with(S, Y, at=Z.i)", "do not step through Y alike"),
        (SUMS, "compute_with(Z, at=Y.i)", "Z cannot start until Y is done"),
        (SUMS, "compute_with(S, at=Z.i)", "Y reads S before all of it is there"),
        (GEMM, "tile_time(4, steps=2)", "no time loop"),
        (GEMM, "prefetch(A, at=m, of=n)", "m is not in n"),
        (UPDATE, "inline(X.old)", "after parts of it have been overwritten"),
        (UPDATE, "compute_at(X.old, at=X.i)", "after parts of it have been overwritten"),
    ],
)
def test_an_illegal_step_is_refused_with_its_reason(workload, schedule, reason):
    with pytest.raises(ScheduleError, match=reason):
        apply_schedule(workload, schedule)
