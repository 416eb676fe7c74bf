"""Builds z3 terms. A formula whose truth is known stays a Python bool, so that most of them fold away."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from typing import Any

import z3

Term = Any
Formula = Any  # a z3 term, or a bool

BOOL, INT, REAL, STRING = z3.BoolSort(), z3.IntSort(), z3.RealSort(), z3.StringSort()
REF = z3.DeclareSort("Ref")  # any value that the policy does not build itself

# z3's last character. Constants stay below `MAX_CONSTANT_CHARACTER`, so those between can stand for all later ones.
MAX_CHARACTER = 0x2FFFF
MAX_CONSTANT_CHARACTER = 0x1FFFF

_CONTEXT = z3.main_ctx()


class Unsupported(Exception):
    """The translation has no exact model of this operation, so its result must be left unconstrained."""


def term(formula: Formula) -> Term:
    """Return a formula as a z3 term."""
    return z3.BoolVal(formula) if isinstance(formula, bool) else formula


def function(name: str, *sorts: Any) -> Callable[..., Term]:
    """Declare an uninterpreted function, whose last sort is its result's. Like `_connect`, it calls the C API."""
    declaration = z3.Function(name, *sorts)
    wrap = type(z3.Const(name, sorts[-1]))
    array = z3.Ast * (len(sorts) - 1)

    def apply(*args: Term) -> Term:
        return wrap(
            z3.Z3_mk_app(_CONTEXT.ref(), declaration.ast, len(args), array(*[arg.ast for arg in args])), _CONTEXT
        )

    return apply


def all_of(*formulas: Formula) -> Formula:
    """Return the conjunction."""
    return _connect(formulas, False, z3.Z3_mk_and)


def any_of(*formulas: Formula) -> Formula:
    """Return the disjunction."""
    return _connect(formulas, True, z3.Z3_mk_or)


def _connect(formulas: tuple[Formula, ...], decisive: bool, make: Any) -> Formula:
    """Call the C API directly: `z3.And` takes ten times as long, to check its arguments."""
    if any(formula is decisive for formula in formulas):
        return decisive
    parts = [formula for formula in formulas if not isinstance(formula, bool)]
    if len(parts) < 2:
        return parts[0] if parts else not decisive
    array = (z3.Ast * len(parts))(*[part.ast for part in parts])
    return z3.BoolRef(make(_CONTEXT.ref(), len(parts), array), _CONTEXT)


def negate(formula: Formula) -> Formula:
    """Return the negation."""
    if isinstance(formula, bool):
        return not formula
    return z3.BoolRef(z3.Z3_mk_not(_CONTEXT.ref(), formula.ast), _CONTEXT)


def implies(premise: Formula, conclusion: Formula) -> Formula:
    """Return the implication."""
    return any_of(negate(premise), conclusion)


def same(left: Term, right: Term) -> Formula:
    """Return the equality of two formulas, or of two terms of one sort."""
    if isinstance(left, bool):
        return right if left else negate(right)
    if isinstance(right, bool):
        return same(right, left)
    return z3.BoolRef(z3.Z3_mk_eq(_CONTEXT.ref(), left.ast, right.ast), _CONTEXT)


def either(test: Formula, yes: Term, no: Term) -> Term:
    """Return `yes` where `test` holds, and otherwise `no`."""
    if isinstance(test, bool):
        return yes if test else no
    return z3.If(test, term(yes), term(no))


def text(value: str) -> Term:
    """Return a string constant. Every other character is escaped, since z3 reads escapes in what it is given."""
    escaped = "".join(char if char.isascii() and char.isalnum() else f"\\u{{{ord(char):x}}}" for char in value)
    return z3.SeqRef(z3.Z3_mk_string(_CONTEXT.ref(), escaped), _CONTEXT)


def real(value: float | Fraction) -> Term:
    """Return a number's exact value as a real constant."""
    return z3.RealVal(str(Fraction(value)))


def as_real(number: Term) -> Term:
    """Return an integer or real term as a real one."""
    return z3.ToReal(number) if number.is_int() else number


def evaluate(model: Any, value: Term) -> Any:
    """Return a term's value in a model, as a bool, an int, or a float. Anything else gives None."""
    if isinstance(value, bool):
        return value
    result = model.eval(value, model_completion=True)
    if z3.is_bool(result):
        return z3.is_true(result)
    if z3.is_int_value(result):
        return result.as_long()
    if z3.is_rational_value(result):
        return float(max(-(10**308), min(10**308, result.as_fraction())))
    return None
