"""ONNX Runtime: one small graph per kernel, whose operands are all inputs, bound in place.

The graphs are in ONNX's text syntax and use the kernel file's names.
"""

from collections.abc import Iterator
from functools import partial

import onnx.parser
import onnxruntime as ort

from benchmarks.cases import Operand
from benchmarks.peers import RECIPROCAL, Call, Job, Version

TYPES = {"float32": "float", "float64": "double"}


def _slice(name: str, source: str, starts: tuple[int, ...], borders: tuple[int, ...]) -> str:
    """A window that begins at `starts` and is shorter than its source by `borders`."""
    ends = [start - border or 2**31 for start, border in zip(starts, borders, strict=True)]
    return f"""
        {name}_starts = Constant<value_ints = {list(starts)}>()
        {name}_ends = Constant<value_ints = {ends}>()
        {name} = Slice({source}, {name}_starts, {name}_ends)
    """


NEIGHBOURS = [(1, 1, 1), (0, 1, 1), (2, 1, 1), (1, 0, 1), (1, 2, 1), (1, 1, 0), (1, 1, 2)]

GRAPHS = {
    "gemm": "C = MatMul(A, B)",
    "gemm_f64": "C = MatMul(A, B)",
    "bmm": "C = MatMul(A, B)",
    # MatMul with a vector on the right is tens of times slower than this.
    "gemv": """
        Zero = Constant<value_ints = [0]>()
        Row = Unsqueeze(X, Zero)
        Product = Gemm<transB = 1>(Row, A)
        Y = Squeeze(Product, Zero)
    """,
    "gemm_int8": "C = MatMulInteger(A, B)",
    # Without a dot-product instruction the signed form saturates, and this one does not.
    "gemm_int8_by_unsigned": """
        Offset = Constant<value = uint8 {{128}}>()
        Bits = Cast<to = 2>(B)
        Shifted = Add(Bits, Offset)
        C = MatMulInteger(A, Shifted, "", Offset)
    """,
    "dense_relu": "Sum = Gemm(X, W, Bias)  Y = Relu(Sum)",
    "conv_nchw": "Y = Conv<pads = [1, 1, 1, 1]>(X, F)",
    "conv_nhwc": """
        Image = Transpose<perm = [0, 3, 1, 2]>(X)
        Filters = Transpose<perm = [3, 2, 0, 1]>(F)
        Result = Conv<pads = [1, 1, 1, 1]>(Image, Filters)
        Y = Transpose<perm = [0, 2, 3, 1]>(Result)
    """,
    "depthwise": """
        Image = Transpose<perm = [0, 3, 1, 2]>(X)
        Planes = Transpose<perm = [2, 0, 1]>(F)
        One = Constant<value_ints = [1]>()
        Filters = Unsqueeze(Planes, One)
        Result = Conv<pads = [1, 1, 1, 1], group = {C}>(Image, Filters)
        Y = Transpose<perm = [0, 2, 3, 1]>(Result)
    """,
    "softmax": "Y = Softmax(X)",
    "layernorm": "Y = LayerNormalization(X, Gain, Bias)",
    "gelu": 'Y = Gelu<approximate = "tanh">(X)',
    "attention": """
        Keys = Transpose<perm = [0, 2, 1]>(K)
        Dot = MatMul(Q, Keys)
        Depth = Constant<value_float = {D}.0>()
        Root = Sqrt(Depth)
        Score = Div(Dot, Root)
        Weights = Softmax(Score)
        Y = MatMul(Weights, V)
    """,
    "blur": "".join(_slice(f"X{i}", "X", (0, i), (0, 2)) for i in range(3))
    + "Three = Constant<value_float = 3.0>()  Across = Sum(X0, X1, X2)  Row = Div(Across, Three)"
    + "".join(_slice(f"Row{i}", "Row", (i, 0), (2, 0)) for i in range(3))
    + "Down = Sum(Row0, Row1, Row2)  Y = Div(Down, Three)",
    "jacobi": "".join(_slice(f"U{i}", "U", at, (2, 2, 2)) for i, at in enumerate(NEIGHBOURS))
    + """
        Seven = Constant<value_float = 7.0>()
        All = Sum(U0, U1, U2, U3, U4, U5, U6)
        V = Div(All, Seven)
    """,
    "broadcast_add": "Z = Add(X, Y)",
    "transpose": "Y = Transpose(X)",
    "total": "Total = ReduceSum<keepdims = 0>(X)",
    "distances": """
        One = Constant<value_ints = [1]>()
        Two = Constant<value_ints = [2]>()
        Points = Unsqueeze(P, One)
        Difference = Sub(Points, Q)
        D = ReduceSumSquare<keepdims = 0>(Difference, Two)
    """,
    "minplus": """
        One = Constant<value_ints = [1]>()
        Two = Constant<value_ints = [2]>()
        Left = Unsqueeze(A, Two)
        Paths = Add(Left, B)
        C = ReduceMin<keepdims = 0>(Paths, One)
    """,
}

NOTES = {"softmax": RECIPROCAL, "attention": RECIPROCAL}


def versions(job: Job) -> Iterator[Version]:
    for name, graph in GRAPHS.items():
        if name.split("_by_")[0] == job.case.operation:
            yield Version("ONNX Runtime", name, partial(_build, job, graph), NOTES.get(name))


def _declare(operands: tuple[Operand, ...]) -> str:
    return ", ".join(
        f"{TYPES.get(each.dtype, each.dtype)}{list(each.shape) or ''} {each.name}"
        for each in operands
    )


def _build(job: Job, graph: str) -> Call:
    case = job.case
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        kernel ({_declare(case.inputs)}) => ({_declare(case.outputs)})
        {{ {graph.format(**case.sizes)} }}
    """)
    options = ort.SessionOptions()
    options.intra_op_num_threads = job.setup.threads
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    for operand, array in zip(case.inputs, job.inputs, strict=True):
        binding.bind_input(operand.name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    for operand, array in zip(case.outputs, job.outputs, strict=True):
        binding.bind_output(operand.name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    return partial(session.run_with_iobinding, binding)
