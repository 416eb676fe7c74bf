"""Finds which way each part of a condition pushes its value."""

from __future__ import annotations

from collections.abc import Iterator

from policyengine.cel.tree import Typed


def signed_nodes(node: Typed, sign: int = 1) -> Iterator[tuple[Typed, int]]:
    """Yield every node, parents first, with the effect of turning it from false to true.

    The sign is 1 if that can only turn the whole condition true, -1 if only false, and 0 if it may do anything else.
    """
    yield node, sign
    for operand, factor in zip(node.args, _factors(node), strict=True):
        yield from signed_nodes(operand, sign * factor)


def _factors(node: Typed) -> list[int]:
    match node.kind:
        case "&&" | "||":
            return [1] * len(node.args)
        case "!":
            return [-1]
        case "?:":
            _, yes, no = node.args
            if yes.truth is True or no.truth is False:
                return [1, 1, 1]
            return [-1 if yes.truth is False or no.truth is True else 0, 1, 1]
        case "==":
            left, right = node.args
            signs = {True: 1, False: -1, None: 0}
            return [signs[right.truth], signs[left.truth]]
        case "loop" if node.value[0] in ("all", "exists"):
            return [0, 1]
    return [0] * len(node.args)
