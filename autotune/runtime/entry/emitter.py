"""LLVM IR from the small part of Python in which the entry point is written.

Every value is a signed word. One that is annotated with a ctypes structure is its address, and
`.field` and `[n]` read and write memory as C does. `Structure()` is space on the stack. `api.name`
is a C function, and `symbol.name` an address that the linker supplies. Conditions are words too.
"""

import ast
import ctypes
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

_BINARY = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "sdiv", ast.Mod: "srem"},
    **{ast.BitAnd: "and", ast.BitXor: "xor", ast.RShift: "ashr"},
}
_COMPARE = {
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "slt"},
    **{ast.LtE: "sle", ast.Gt: "sgt", ast.GtE: "sge"},
}
# The instructions of each built-in function: {0} and {1} are its operands, and @@ the last value.
_BUILT_IN = {
    "min": ["call i64 @llvm.smin.i64(i64 {0}, i64 {1})"],
    "max": ["call i64 @llvm.smax.i64(i64 {0}, i64 {1})"],
    "abs": ["call i64 @llvm.abs.i64(i64 {0}, i1 false)"],
    "api.bit_length": ["call i64 @llvm.ctlz.i64(i64 {0}, i1 false)", "sub i64 64, @@"],
    "api.saturated_product": ["call i64 @llvm.smul.fix.sat.i64(i64 {0}, i64 {1}, i32 0)"],
    "api.call": ["inttoptr i64 {0} to ptr", "call i32 @@(i64 {1})", "sext i32 @@ to i64"],
    "api.call_with_two": [
        *("inttoptr i64 {0} to ptr", "call i32 @@(i64 {1}, i64 {2})", "sext i32 @@ to i64"),
    ],
    "api.narrowed": [
        *("bitcast i64 {0} to double", "fptrunc double @@ to float"),
        *("bitcast float @@ to i32", "zext i32 @@ to i64"),
    ],
}
# C functions that return neither a word nor nothing, with what makes a word of their result.
_RETURNS = {"PyFloat_AsDouble": ("double", "bitcast"), "PyType_IsSubtype": ("i32", "sext")}


class _Value(NamedTuple):
    text: str
    target: Any = None  # the ctypes type that it points to


def emit(source: str, names: Mapping[str, Any]) -> str:
    """`names` are the module's globals. Its functions are internal if they start with `_`."""
    declarations: set[str] = set()
    functions = [node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)]
    texts = [_Function(names, declarations).text(node) for node in functions]
    return "\n".join([*sorted(declarations), *texts])


class _Function:
    def __init__(self, names: Mapping[str, Any], declarations: set[str]) -> None:
        self._names, self._declarations = names, declarations
        self._stack: list[str] = []
        self._lines: list[str] = []
        self._locals: dict[str, Any] = {}  # with what each points to
        self._numbers = count()

    def text(self, node: ast.FunctionDef) -> str:
        for each in node.args.args:
            self._set(each.arg, _Value(f"%{each.arg}.given", self._target(each.annotation)))
        self._block(node.body)
        parameters = ", ".join(f"i64 %{each.arg}.given" for each in node.args.args)
        head = f"define {'internal ' * node.name.startswith('_')}i64 @{node.name}({parameters})"
        attributes = "nounwind" + " alwaysinline" * node.name.startswith("_")
        return "\n".join([f"{head} {attributes} {{", *self._stack, *self._lines, "ret i64 0", "}"])

    def _block(self, nodes: Sequence[ast.stmt]) -> None:
        for node in nodes:
            self._statement(node)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(ast.Constant()):
                pass
            case ast.Expr(value):
                self._value(value)
            case ast.AnnAssign(ast.Name(name), annotation, ast.expr() as value):
                self._set(name, _Value(self._value(value).text, self._target(annotation)))
            case ast.Assign([ast.Name(name)], value):
                self._set(name, self._value(value))
            case ast.Assign([target], value):
                word, (address, _) = self._value(value).text, self._place(target)
                self._lines.append(f"store i64 {word}, ptr {self._pointer(address)}")
            case ast.AugAssign(target, op, value):
                self._statement(ast.Assign([target], ast.BinOp(target, op, value)))
            case ast.Return(ast.BoolOp() as test):
                answers = [ast.Return(ast.Constant(answer)) for answer in (True, False)]
                self._statement(ast.If(test, [answers[0]], [answers[1]]))
            case ast.Return(ast.expr() as value):
                self._lines += [f"ret i64 {self._value(value).text}", f"{self._label()}:"]
            case ast.If(test, then, otherwise):
                yes, no, end = self._label(), self._label(), self._label()
                self._branch(test, yes, no)
                self._block(then)
                self._lines += [f"br label %{end}", f"{no}:"]
                self._block(otherwise)
                self._lines += [f"br label %{end}", f"{end}:"]
            case ast.For(ast.Name(name) as counter, ast.Call(ast.Name("range"), [stop]), body):
                head, inside, end = self._label(), self._label(), self._label()
                self._set(name, _Value("0"))
                self._lines += [f"br label %{head}", f"{head}:"]
                self._branch(ast.Compare(counter, [ast.Lt()], [stop]), inside, end)
                self._block([*body, ast.AugAssign(counter, ast.Add(), ast.Constant(1))])
                self._lines += [f"br label %{head}", f"{end}:"]
            case _:
                raise SyntaxError(ast.unparse(node))

    def _branch(self, test: ast.expr, yes: str, no: str) -> None:
        """Go on at `yes`. `and` and `or` evaluate no more than they must."""
        match test:
            case ast.BoolOp(ast.And(), [*firsts, last]):
                for operand in firsts:
                    self._branch(operand, self._label(), no)
                self._branch(last, yes, no)
            case ast.BoolOp(ast.Or(), [*firsts, last]):
                for operand in firsts:
                    self._branch(operand, self._label(), other := self._label())
                    self._lines += [f"br label %{yes}", f"{other}:"]
                self._branch(last, yes, no)
            case _:
                holds = self._do(f"icmp ne i64 {self._value(test).text}, 0")
                self._lines += [f"br i1 {holds}, label %{yes}, label %{no}", f"{yes}:"]

    def _value(self, node: ast.expr) -> _Value:
        match node:
            case ast.Name(name) if name in self._locals:
                return _Value(self._do(f"load i64, ptr %{name}"), self._locals[name])
            case ast.Attribute(ast.Name("symbol"), name):
                self._declarations.add(f"@{name} = external global i8")
                return _Value(self._do(f"ptrtoint ptr @{name} to i64"))
            case _ if self._is_constant(node):
                return _Value(str(int(eval(ast.unparse(node), dict(self._names)))))
            case ast.Attribute() | ast.Subscript():
                return self._read(*self._place(node))
            case ast.BinOp(left, op, right):
                return _Value(self._do(f"{_BINARY[type(op)]} i64 {self._pair(left, right)}"))
            case ast.Compare(left, [op], [right]):
                holds = self._do(f"icmp {_COMPARE[type(op)]} i64 {self._pair(left, right)}")
                return _Value(self._do(f"zext i1 {holds} to i64"))
            case ast.UnaryOp(ast.Not(), operand):
                return self._value(ast.Compare(operand, [ast.Eq()], [ast.Constant(0)]))
            case ast.Call(function, []) if target := self._target(function):
                space, size = self._label(), ctypes.sizeof(target)
                self._stack.append(f"%{space} = alloca i8, i64 {size}, align 16")
                return _Value(self._do(f"ptrtoint ptr %{space} to i64"), target)
            case ast.Call(ast.Attribute(ast.Name("api"), "address_of"), [place]):
                return _Value(self._place(place)[0])
            case ast.Call(function, args):
                return self._call(ast.unparse(function), [self._value(arg).text for arg in args])
        raise SyntaxError(ast.unparse(node))

    def _call(self, function: str, words: Sequence[str]) -> _Value:
        value = ""
        for instruction in _BUILT_IN.get(function, ()):
            value = self._do(instruction.format(*words).replace("@@", value))
        if value:
            return _Value(value)
        name = function.removeprefix("api.")
        type, conversion = _RETURNS.get(name, ("i64", "bitcast"))
        if name != function:
            self._declarations.add(f"declare {type} @{name}({', '.join(['i64'] * len(words))})")
        value = self._do(f"call {type} @{name}({', '.join(f'i64 {word}' for word in words)})")
        return _Value(self._do(f"{conversion} {type} {value} to i64"))

    def _place(self, node: ast.expr) -> tuple[str, Any]:
        """The address of a field or an item, and its ctypes type."""
        assert isinstance(node, ast.Attribute | ast.Subscript)
        base = self._value(node.value)
        if isinstance(node, ast.Attribute):
            type = dict(base.target._fields_)[node.attr]
            offset = getattr(base.target, node.attr).offset
        else:
            type = base.target
            offset = self._do(f"mul i64 {self._value(node.slice).text}, {ctypes.sizeof(type)}")
        return self._do(f"add i64 {base.text}, {offset}"), type

    def _read(self, address: str, type: Any) -> _Value:
        if issubclass(type, ctypes.Structure | ctypes.Array):
            return _Value(address, getattr(type, "_type_", type))
        bits = 8 * ctypes.sizeof(type)
        value = self._do(f"load i{bits}, ptr {self._pointer(address)}")
        if bits < 64:
            return _Value(self._do(f"sext i{bits} {value} to i64"))
        return _Value(value, type._type_ if issubclass(type, ctypes._Pointer) else None)

    def _set(self, name: str, value: _Value) -> None:
        if name not in self._locals:
            self._stack.append(f"%{name} = alloca i64")
            self._locals[name] = value.target
        self._lines.append(f"store i64 {value.text}, ptr %{name}")

    def _is_constant(self, node: ast.expr) -> bool:
        used = {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
        return all(name[0].isupper() for name in used) and not self._target(node)

    def _target(self, node: ast.expr | None) -> Any:
        """The structure that an annotation or a call names."""
        node = node.func if isinstance(node, ast.Call) else node
        found = self._names.get(node.id) if isinstance(node, ast.Name) else None
        return found if isinstance(found, type) and issubclass(found, ctypes.Structure) else None

    def _pair(self, left: ast.expr, right: ast.expr) -> str:
        return f"{self._value(left).text}, {self._value(right).text}"

    def _pointer(self, address: str) -> str:
        return self._do(f"inttoptr i64 {address} to ptr")

    def _do(self, instruction: str) -> str:
        self._lines.append(f"%{(name := self._label())} = {instruction}")
        return f"%{name}"

    def _label(self) -> str:
        return f"t.{next(self._numbers)}"
