"""The arithmetic of derived channels, parsed into a tree of known operations. Nothing is ever executed."""

import ast
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

from agent.errors import InputError

MAX_LENGTH, MAX_DEPTH = 1000, 50

_OPERATORS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}
_ALLOWED = "use channels, numbers, + - * / **, parentheses, abs, min, max and sqrt"
_QUOTING = "a channel's name that is not one plain word goes in quotes, as in 'Total kWh'"


@dataclass(frozen=True, slots=True)
class Operation:
    name: str
    operands: tuple["Expression", ...]


Expression = Operation | str | float  # a str is a channel


def parse_all(texts: Mapping[str, str]) -> dict[str, Expression]:
    """Each derived channel's expression, after those of the derived channels that it uses."""
    parsed = {}
    for name, text in texts.items():
        try:
            parsed[name] = _parse(text)
        except InputError as error:
            raise InputError(f"derived.{name}: {error}") from None
    # A table's order does not survive templates and patches, so it cannot be the order of computing.
    order = TopologicalSorter({name: channels_in(expression) for name, expression in parsed.items()})
    try:
        return {name: parsed[name] for name in order.static_order() if name in parsed}
    except CycleError as error:
        cycle = error.args[1][::-1]
        raise InputError(f"derived.{cycle[0]}: a cycle, in which {' uses '.join(cycle):.300}") from None


def channels_in(expression: Expression) -> list[str]:
    if isinstance(expression, Operation):
        return list(dict.fromkeys(name for operand in expression.operands for name in channels_in(operand)))
    return [expression] if isinstance(expression, str) else []


def _parse(text: str) -> Expression:
    if len(text) > MAX_LENGTH:
        raise InputError(f"an expression is at most {MAX_LENGTH} characters, not {len(text)}")
    text = " ".join(text.splitlines()).strip()
    try:
        source, tree = text.encode(), ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(f"{text!r:.80} is not arithmetic; {_ALLOWED}; {_QUOTING}") from None
    if b"#" in source[tree.end_col_offset :]:  # Python would drop the rest as a comment
        raise InputError(f"# is not allowed; {_QUOTING}")
    expression = _converted(tree, source, 0)
    if not channels_in(expression):
        raise InputError("it uses no channel")
    return expression


def _converted(node: ast.expr, source: bytes, depth: int) -> Expression:
    if depth > MAX_DEPTH:
        raise InputError(f"operations are nested more than {MAX_DEPTH} deep")
    written = source[node.col_offset : node.end_col_offset].decode()
    match node:
        case ast.Name():
            return written  # not `id`, in which Python has turned a micro sign into a Greek mu
        case ast.Constant(str(channel)):
            return channel
        case ast.Constant(int(number) | float(number)) if not isinstance(number, bool):
            if number > sys.float_info.max:
                raise InputError(f"{written:.40} is too large")
            return float(number)
        case ast.UnaryOp(ast.USub(), operand):
            name, operands = "negate", [operand]
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            name, operands = _OPERATORS[type(operator)], [left, right]
        case ast.Call(ast.Name("abs" | "sqrt" as name), operands, []):
            if len(operands) != 1:
                raise InputError(f"{name} takes one value")
        case ast.Call(ast.Name("min" | "max" as name), operands, []):
            if len(operands) < 2:
                raise InputError(f"{name} takes two values or more")
        case _:
            raise InputError(f"{written!r:.80} is not allowed; {_ALLOWED}; {_QUOTING}")
    return Operation(name, tuple(_converted(operand, source, depth + 1) for operand in operands))
