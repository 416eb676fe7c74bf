"""One question for the solver: what is known of its symbols, and the two ways to ask it.

A problem with no `bound` is for a proof. Everything that it assumes must be true of every real call, so that "no
solution" means that no such call exists. A problem with a `bound` is for an example: its lists are that short, and it
may assume whatever helps, because the real engine confirms each example.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import z3

from policyengine.authoring.diff.terms import (
    BOOL,
    INT,
    REF,
    STRING,
    Formula,
    Term,
    Unsupported,
    all_of,
    function,
    implies,
    negate,
    same,
    term,
    text,
)
from policyengine.authoring.diff.values import Case, Value

# In z3's resource units, which do not depend on the machine or its load. A million take about a quarter of a second.
PROOF_BUDGET = 1_000_000
LONG_PROOF_BUDGET = 3_000_000
EXAMPLE_BUDGET = 1_500_000
# Operations translated for one problem: many times what a large policy needs for one tool. Past it, there is no answer.
MAX_OPERATIONS = 30_000

SIZE = function("size", REF, INT)
MEMBER = function("member", REF, INT, BOOL)  # whether a position is within a list or map; it triggers quantifiers
_PATTERNS_DEFINED = z3.Bool("patterns defined")


class Untranslatable(Exception):
    """The rules take more than `MAX_OPERATIONS` to translate, or not even an unknown value can stand for a part."""


# What a translation raises when it cannot finish. There is then neither a proof nor an example.
UNTRANSLATABLE = (Untranslatable, Unsupported, RecursionError)


class Application(NamedTuple):
    """A call whose result the solver may choose, until it is told what the function really returns."""

    name: str
    args: Sequence[Case]
    result: Value


class Problem:
    """The symbols that both policies share, and the facts that hold of them."""

    def __init__(self, bound: int | None = None, constants: Sequence[Any] = (), outline: bool = False) -> None:
        # An outline is a proof that stays small: it neither solves patterns, nor looks into how long texts are built.
        self.is_outline = outline
        self.translated: dict[Hashable, Value] = {}  # the expressions that both policies share
        self.bound = bound
        self.constants = constants  # the rules' numbers and strings, from which examples are made
        self.string_sort = STRING if bound is None else INT  # `vocabulary` explains the strings of an example
        self.words: dict[str, Term] = {}
        self.strings: list[Term] = []
        self.preferences: list[Formula] = []  # what an example should satisfy if it can, the most important first
        self.reads: list[Any] = []  # each part of the input that was read, for `examples`
        self.applications: list[Application] = []
        self.is_truncated = False  # whether `bound` has limited any list
        self.is_too_hard = False  # whether `solve` has spent its budget with no answer
        self.uses_patterns = False
        self._notes: dict[Hashable, list[Any]] = {}
        self._facts: list[list[Formula]] = [[]]  # those outside any quantifier, then those of each open one
        self._variables: list[Term] = []
        self._symbols: dict[Hashable, Any] = {}
        self._identified: dict[int, Term] = {}
        self._operations = 0

    @property
    def is_proof(self) -> bool:
        """Whether the problem must cover every real call."""
        return self.bound is None

    @property
    def is_quantified(self) -> bool:
        """Whether terms are now being built inside a quantifier."""
        return bool(self._variables)

    def text(self, word: str) -> Term:
        """Return the term for a string constant."""
        if word not in self.words:
            self.words[word] = text(word) if self.is_proof else z3.IntVal(-1 - len(self.words))
        return self.words[word]

    def noted(self, name: str, args: Sequence[Case], result: Value) -> Value:
        """Return a function's result, and keep the call for the search for an example."""
        if not self.is_proof:
            self.applications.append(Application(name, args, result))
        return result

    def assume(self, fact: Formula) -> None:
        """Record something that is true of every real call."""
        if fact is not True:
            self._facts[-1].append(fact)

    def define_pattern(self, fact: Formula) -> None:
        """Record a fact about a regular expression. These are slow, so a proof is first tried without them."""
        if not self.is_outline:
            self.uses_patterns = True
            self.assume(implies(_PATTERNS_DEFINED, fact))

    def restrict(self, condition: Formula) -> None:
        """Consider only the examples that meet a condition. A proof ignores it."""
        if not self.is_proof:
            self.assume(condition)

    def prefer(self, condition: Formula) -> None:
        """Try first the examples that meet a condition. A proof ignores it."""
        if not self.is_proof and not isinstance(condition, bool):
            self.preferences.append(condition)

    def count_operation(self) -> None:
        """Raise `Untranslatable` once the translation has grown past its limit."""
        self._operations += 1
        if self._operations > MAX_OPERATIONS:
            raise Untranslatable

    def identify(self, value: Term) -> Hashable:
        """Return a key that is equal for two terms only if they are the same term."""
        if value is None or isinstance(value, bool):
            return repr(value)
        number: int = value.get_id()
        self._identified[number] = value  # z3 reuses the id of a term that has been freed
        return number

    def notes(self, topic: Hashable) -> list[Any]:
        """Return a list in which to keep related terms, so that later ones can be compared with them."""
        return self._notes.setdefault((topic, len(self._variables)), [])

    def symbol(self, name: Hashable, sort: Any, *args: Term) -> Term:
        """Apply the uninterpreted function that has this name. The name must not depend on a term."""
        terms = [term(arg) for arg in args]
        if name not in self._symbols:
            self._symbols[name] = function(f"s{len(self._symbols)}", *[each.sort() for each in terms], sort)
        return self._symbols[name](*terms)

    def local_symbol(self, name: Hashable, sort: Any, *args: Term) -> Term:
        """Like `symbol`, for a name that identifies terms. Those may mention the variables of open quantifiers."""
        return self.symbol((name, len(self._variables)), sort, *self._variables, *args)

    def exists(self, container: Term, conditions: Callable[[Term], Sequence[Formula]]) -> list[Formula]:
        """Return whether each of several conditions holds at some position of a list or map."""
        with self.position_in(container) as (position, member):
            bodies = [all_of(member, condition) for condition in conditions(position)]
        return [False if body is False else z3.Exists([position], body, patterns=[member]) for body in bodies]

    @contextmanager
    def position_in(self, container: Term) -> Iterator[tuple[Term, Term]]:
        """Yield a variable for any position of a container. What is assumed meanwhile holds at every position."""
        alias = self.local_symbol(("alias", self.identify(container)), REF)  # a trigger may not contain a conditional
        self.assume(same(alias, container))
        if not (self.is_outline and self.is_quantified):  # this triggers every quantifier over the container
            self.assume(same(MEMBER(alias, z3.IntVal(0)), SIZE(alias) > 0))
        position = z3.Int(f"i{len(self._variables)}")
        member = MEMBER(alias, position)
        self._variables.append(position)
        self._facts.append([position >= 0, position < SIZE(alias)])
        try:
            yield position, member
        finally:
            self._variables.pop()
            facts = all_of(*self._facts.pop())
            self.assume(z3.ForAll([position], term(implies(member, facts)), patterns=[member]))

    @contextmanager
    def unquantified(self) -> Iterator[None]:
        """Leave the open quantifiers, to build a term that mentions none of their variables."""
        facts, variables = self._facts, self._variables
        self._facts, self._variables = facts[:1], []
        try:
            yield
        finally:
            self._facts, self._variables = facts, variables

    def is_impossible(self, goal: Formula, budget: int = PROOF_BUDGET) -> bool:
        """Return True only if it is proved that no real call satisfies `goal`."""
        assert self.is_proof
        if goal is False:
            return True
        for defined in (False, True) if self.uses_patterns else (False,):
            solver = self._solver(all_of(goal, same(_PATTERNS_DEFINED, defined)), budget)
            if solver.check() == z3.unsat:
                return True
        return False

    def solve(self, goal: Formula) -> Any:
        """Return a model of `goal` that meets the preferences that it can, or None if none is found."""
        if goal is False:
            return None
        solver = self._solver(goal, EXAMPLE_BUDGET)
        wanted = {}
        for number, preference in enumerate(self.preferences):
            switch = z3.Bool(f"p{number}", solver.ctx)
            solver.add(z3.Implies(switch, preference.translate(solver.ctx)))
            wanted[switch.get_id()] = switch
        while (answer := solver.check(*wanted.values())) != z3.sat:
            conflict = {each.get_id() for each in solver.unsat_core()} if answer == z3.unsat else set()
            if not wanted or (answer == z3.unsat and not conflict):
                self.is_too_hard = answer != z3.unsat
                return None
            if conflict:
                del wanted[next(key for key in reversed(wanted) if key in conflict)]
            else:
                wanted.clear()
        return solver.model().translate(z3.main_ctx())

    def avoid(self, condition: Formula) -> None:
        """Try first the examples that do not meet a condition."""
        self.prefer(negate(condition))

    def _solver(self, goal: Formula, budget: int) -> Any:
        """Use a new context, so that the answer does not depend on what was solved before."""
        context = z3.Context()
        solver = z3.SimpleSolver(ctx=context)
        solver.set(rlimit=budget, mbqi=False, ctrl_c=False)
        if self.is_outline:  # it then knows only that distinct constants differ, and gives up much sooner
            solver.set("smt.string_solver", "none")
        solver.add(term(all_of(*self._facts[0], goal)).translate(context))
        return solver
