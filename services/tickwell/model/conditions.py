"""The conditions of flows, such as `cpu > 80 and not is_running("ops/backup")`.

- Python's parser reads the text, but Python never runs it. One walk checks each node's type and builds a
  closure for it, so whatever that walk does not list cannot be written.
- Every number is a float and there are no powers or loops, so the length limit bounds the work.
- A value that is missing, or a division by zero, is unknown (None). Unknown spreads as in SQL: `unknown or
  true` is true, and `not unknown` is unknown.
"""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tickwell.model import limits
from tickwell.model.errors import InvalidArgument
from tickwell.model.names import nearest, quoted, split_job

# What an agent samples, under the names of tickwell.v1.Load.
SAMPLED = ("cpu", "memory", "disk", "agent_cpu", "agent_memory", "load", "running", "queued", "pool_size")
METRICS = (*SAMPLED, "health", "uptime", "connected")
_FUNCTIONS = {
    "avg": "avg(cpu, 60)",
    "gauge": 'gauge("name")',
    "in_calendar": 'in_calendar("name")',
    "is_running": 'is_running("app/job")',
}
_TRUTHS = {"true": True, "false": False}
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda left, right: left / right if right else None,
}
_COMPARISONS = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_STRING = r"""(?:"[^"]*"|'[^']*')"""
_SLIPS = (
    (r"&&|\|\||!(?!=)|\b(AND|OR|NOT)\b", "write `and`, `or` and `not`"),
    (r"%", "percentages are plain numbers, as in cpu > 80"),
    (r"=>|=<|<>|(?<![<>=!])=(?!=)", "compare with <, <=, >, >=, == or !="),
    (r"\d(ms|[smhd])\b", "times are plain numbers of seconds, as in avg(cpu, 60)"),
)

Values = Mapping[str, float]
_Evaluator = Callable[[Values], Any]


class Term(NamedTuple):
    """A value that a condition reads."""

    kind: str  # a metric, "gauge", "is_running" or "in_calendar"
    name: str = ""  # of the gauge, job or calendar
    seconds: int = 0  # the span of an average

    @property
    def label(self) -> str:
        plain = f'{self.kind}("{self.name}")' if self.name else self.kind
        return f"avg({plain}, {self.seconds})" if self.seconds else plain


@dataclass(frozen=True, slots=True)
class Condition:
    text: str
    # By label, which is also each one's key in the values that `evaluate` takes. Truths are 1 or 0 there.
    terms: Mapping[str, Term]
    evaluate: Callable[[Values], bool | None]

    @property
    def jobs(self) -> frozenset[str]:
        """As APP/NAME."""
        return self._names("is_running")

    @property
    def calendars(self) -> frozenset[str]:
        return self._names("in_calendar")

    def _names(self, kind: str) -> frozenset[str]:
        return frozenset(term.name for term in self.terms.values() if term.kind == kind)


def parse(text: str, field: str) -> Condition:
    """Raises InvalidArgument for `field` unless the text is a condition that is true or false."""
    compiler = _Compiler(field)
    if len(text) > limits.CONDITION_LENGTH:
        raise compiler.fault(f"has {len(text)} characters; shorten it to {limits.CONDITION_LENGTH}")
    text = re.sub(rf"({_STRING})|\s+", lambda found: found[1] or " ", text).strip()
    # Lines have been joined, so Python would pass over all that follow a comment.
    if "#" in re.sub(_STRING, "", text):
        raise compiler.fault("has a comment; remove it, or put it outside the condition")
    if not text:
        raise compiler.fault("is empty; write a condition such as cpu > 80")
    try:
        tree = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError, MemoryError):
        hints = (hint for pattern, hint in _SLIPS if re.search(pattern, text))
        hint = next(hints, "write it like cpu > 80 and running > 0")
        raise compiler.fault(f"cannot read {quoted(text)}; {hint}") from None
    if _depth(tree) > limits.CONDITION_DEPTH:
        raise compiler.fault(f"nests more than {limits.CONDITION_DEPTH} deep; simplify it")
    return Condition(text, compiler.terms, compiler.truth(tree))


def _depth(tree: ast.AST) -> int:
    depth, level = 0, [tree]
    while level:
        depth += 1
        level = [
            child for node in level for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)
        ]
    return depth


class _Compiler:
    def __init__(self, field: str) -> None:
        self.field = field
        self.terms: dict[str, Term] = {}

    def fault(self, message: str, reason: str = "BAD_CONDITION") -> InvalidArgument:
        return InvalidArgument(message, reason=reason, field=self.field)

    def truth(self, node: ast.expr) -> _Evaluator:
        is_truth, evaluator = self._compile(node)
        if not is_truth:
            raise self.fault(
                f"`{ast.unparse(node)}` is a number, not true or false; compare it, as in cpu > 80"
            )
        return evaluator

    def _number(self, node: ast.expr) -> _Evaluator:
        is_truth, evaluator = self._compile(node)
        if is_truth:
            raise self.fault(
                f"`{ast.unparse(node)}` is true or false, not a number; use it alone or after `not`"
            )
        return evaluator

    def _compile(self, node: ast.expr) -> tuple[bool, _Evaluator]:
        """Whether the node is a truth rather than a number, and its evaluator."""
        match node:
            case ast.Constant(bool(truth)):
                return True, lambda values: truth
            case ast.Name(name) if name in _TRUTHS:
                return True, lambda values: _TRUTHS[name]
            case ast.Constant(int(literal) | float(literal)):
                if literal > 1e18:
                    raise self.fault("has a number past 1e18; write a smaller one")
                number = float(literal)
                return False, lambda values: number
            case ast.Constant(str(text)):
                raise self.fault(f"{text!r} is text; write numbers and metrics without quotes")
            case ast.Name() | ast.Call(ast.Name()):
                return self._read(self._term(node))
            case ast.UnaryOp(ast.Not(), operand):
                return True, _apply(operator.eq, self.truth(operand), lambda values: False)
            case ast.UnaryOp(ast.USub(), operand):
                return False, _apply(operator.sub, lambda values: 0.0, self._number(operand))
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return False, _apply(_ARITHMETIC[type(op)], self._number(left), self._number(right))
            case ast.BoolOp(junction, parts):
                return True, _join([self.truth(part) for part in parts], isinstance(junction, ast.Or))
            case ast.Compare(left, ops, rest) if all(type(op) in _COMPARISONS for op in ops):
                links = [self._compare(*link) for link in zip([left, *rest], ops, rest, strict=False)]
                return True, links[0] if len(links) == 1 else _join(links, False)
        raise self.fault(
            f"`{ast.unparse(node)}` is not allowed; "
            "use metrics, numbers, + - * /, comparisons, `and`, `or` and `not`"
        )

    def _compare(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> _Evaluator:
        is_truth, first = self._compile(left)
        if is_truth and isinstance(op, ast.Eq | ast.NotEq):
            if isinstance(right, ast.Constant) and right.value in (0, 1):
                right = ast.Constant(bool(right.value))
            return _apply(_COMPARISONS[type(op)], first, self.truth(right))
        return _apply(_COMPARISONS[type(op)], self._number(left) if is_truth else first, self._number(right))

    def _read(self, term: Term) -> tuple[bool, _Evaluator]:
        label = term.label
        self.terms[label] = term
        if term.kind in ("connected", "is_running", "in_calendar"):
            return True, lambda values: values[label] != 0 if label in values else None
        return False, lambda values: values.get(label)

    def _term(self, node: ast.expr) -> Term:
        match node:
            case ast.Name(name) if name in METRICS:
                return Term(name)
            case ast.Call(ast.Name("avg"), [ast.Name() | ast.Call(ast.Name()) as inner, span], []):
                return self._average(self._term(inner), span)
            case ast.Call(ast.Name("gauge" | "in_calendar" as kind), [ast.Constant(str(name))], []) if name:
                if len(name) > limits.NAME_LENGTH or not name.isprintable():
                    raise self.fault(
                        f"{quoted(name)} is not a name; use at most {limits.NAME_LENGTH} printable characters"
                    )
                return Term(kind, name)
            case ast.Call(ast.Name("is_running"), [ast.Constant(str(job))], []) if job:
                return Term("is_running", "/".join(split_job(job, self.field)))
            case ast.Name(name) | ast.Call(ast.Name(name)) if name in _FUNCTIONS:
                raise self.fault(f"cannot read `{ast.unparse(node)}`; write it like {_FUNCTIONS[name]}")
            case ast.Call(ast.Name(name)) if name in METRICS:
                raise self.fault(f"{name} is a metric, not a function; write it without brackets")
        name = ast.unparse(node.func if isinstance(node, ast.Call) else node)
        match = nearest(name, [*METRICS, *_FUNCTIONS, *_TRUTHS])
        known = ", ".join([*METRICS, *_FUNCTIONS.values()])
        remedy = f"did you mean {_FUNCTIONS.get(match, match)}?" if match else f"use {known}"
        raise self.fault(f"unknown metric {name!r}; {remedy}", "UNKNOWN_METRIC")

    def _average(self, term: Term, span: ast.expr) -> Term:
        if term.seconds or term.kind not in (*SAMPLED, "health", "gauge"):
            raise self.fault(f"cannot average {term.label}; avg takes a gauge, health, {', '.join(SAMPLED)}")
        match span:
            case ast.Constant(int(seconds)) if 1 <= seconds <= limits.LOAD_SERIES_SECONDS:
                return term._replace(seconds=int(seconds))
        raise self.fault(
            f"cannot average over {ast.unparse(span)}; "
            f"give a whole number of seconds from 1 to {limits.LOAD_SERIES_SECONDS}"
        )


def _apply(function: Callable[[Any, Any], Any], left: _Evaluator, right: _Evaluator) -> _Evaluator:
    def evaluate(values: Values) -> Any:
        first, second = left(values), right(values)
        return None if first is None or second is None else function(first, second)

    return evaluate


def _join(parts: list[_Evaluator], decisive: bool) -> _Evaluator:
    """`or` if one true part decides it, `and` if one false part does."""

    def evaluate(values: Values) -> bool | None:
        result: bool | None = not decisive
        for part in parts:
            value = part(values)
            if value is None:
                result = None
            elif value == decisive:
                return decisive
        return result

    return evaluate
