"""Models of the functions on shell lines. What a line runs is unknown, apart from what holds of every command."""

from __future__ import annotations

from policyengine.authoring.diff.containers import constant, equal, index
from policyengine.authoring.diff.functions.registry import model, require_proof, unmodelled
from policyengine.authoring.diff.problem import Problem
from policyengine.authoring.diff.segments import Entry
from policyengine.authoring.diff.terms import Formula, all_of, implies, negate
from policyengine.authoring.diff.values import Case, Value, integer
from policyengine.cel.functions.shell import COMMANDS


@model("commands", "string")
def _commands(problem: Problem, line: Case) -> Value:
    """A command that has a program has a first word."""
    require_proof(problem)
    found = unmodelled(problem, "commands", [line], checked=COMMANDS)

    def lacks_first_word(entry: Entry) -> Formula:
        program, words = (index(entry.value, constant(problem, name)) for name in ("program", "words"))
        return all_of(equal(problem, program, constant(problem, "")).is_false, negate(index(words, integer(0)).ok))

    problem.assume(implies(found.ok, negate(found.cases[0].content.some(lacks_first_word))))
    return found
