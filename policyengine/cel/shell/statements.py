"""Walk the statements of a script, as tree-sitter-bash parses them.

The grammar accepts some text that bash reads differently, and reports no error. So only listed node types are
followed, and every character must be accounted for: as a token, as a word, or as space between them.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tree_sitter import Node

from policyengine.cel.shell import programs
from policyengine.cel.shell.model import Command, Context, Word
from policyengine.cel.shell.parser import parse
from policyengine.cel.shell.words import METACHARACTERS, WordReader, unsupported

_SIMPLE = {"command", "declaration_command", "unset_command", "variable_assignment", "variable_assignments"}
# A redirect after one of these belongs to its last command, although the tree gives it to the whole.
_CHAINS = {"list", "pipeline", "negated_command"}
_GROUPS = {"program", "subshell", "compound_statement", "do_group", "while_statement"}
_GROUPS |= {"if_statement", "elif_clause", "else_clause"}
_SUBSTITUTIONS = {"command_substitution", "process_substitution"}
_OPERATORS = {";", "&", "&&", "||", "|", "|&", "(", ")", "$(", "<(", ">(", ";;"}

_SPACE = re.compile(r"(?:[ \t\n]|\\\n)*+")
_CONTINUATIONS = re.compile(r"(?:\\\n)*+")
_NEW_LINE = re.compile(r"(?<!\\)\n")
_HEREDOC = re.compile(r"""<<(-?)[ \t]*+(?:(['"])([\w.-]{1,64})\2|(\\?)([\w.-]{1,64}))(?=[ \t\n])""", re.ASCII)
_END_OF_LINE = re.compile(r"[ \t]*+\n")
_BACKTICKS = re.compile(r"`([^`\\]*+)`")
# How agents pass a commit message. Its output is the body, so the word is known.
_CONSTANT_OUTPUT = re.compile(r"\$\(cat <<[ ]?'(\w+)'\n((?:(?!\1).*+\n)*+)\1\n[ \t]*+\)")


class _Statement(NamedTuple):
    node: Node
    context: Context
    end: int  # past the node's own end, if redirects follow it


def read_script(script: str, context: Context) -> list[Command]:
    """Return the commands of a script."""
    root = parse(script)
    context.budget.spend(len(script))
    reader = _ScriptReader(script)
    reader.require_space(0, root.start_byte)
    reader.require_space(root.end_byte, len(script))
    reader.walk([_Statement(root, context, root.end_byte)])
    return reader.commands


class _ScriptReader:
    def __init__(self, script: str) -> None:
        self.script = script
        self.commands: list[Command] = []
        self.heredocs: set[int] = set()  # the end of each `<<` whose body has been read
        self.substitutions: dict[int, Node] = {}  # by where they start

    def walk(self, statements: list[_Statement]) -> None:
        """Read statements in order. A long chain is a deep tree, so this does not recurse."""
        pending = statements[::-1]
        while pending:
            pending += reversed(self._visit(pending.pop()))

    def require_space(self, start: int, end: int) -> None:
        if start < end and not _SPACE.fullmatch(self.script, start, end):
            raise unsupported(self.script, start)

    def _require_word_end(self, position: int) -> None:
        continuations = _CONTINUATIONS.match(self.script, position)
        after = continuations.end() if continuations else position
        if self.script[after : after + 1] not in METACHARACTERS:
            raise unsupported(self.script, position)

    def _visit(self, statement: _Statement) -> list[_Statement]:
        """Read one statement, and return those inside it."""
        node, context, end = statement
        kind = node.type
        if kind == "redirected_statement":
            return self._redirected(statement)
        if kind in _CHAINS:
            inner = self._sequence(node.children, node.start_byte, node.end_byte, context)
            return [*inner[:-1], inner[-1]._replace(end=max(end, inner[-1].end))]
        if kind in _SIMPLE or (kind == "test_command" and node.children[0].type == "["):
            self._simple(node, node.start_byte, end, context)
            return []
        context = self._group_redirects(statement)
        if kind in _GROUPS:
            return self._sequence(node.children, node.start_byte, node.end_byte, context)
        if kind == "for_statement":
            return self._for(node, context)
        if kind == "case_statement":
            return self._case(node, context)
        if kind == "test_command" and node.children[0].type == "[[":
            words = self._reader(node, node.start_byte, node.end_byte, context).words(test_operators=True)
            self._require_word_end(node.end_byte)
            self.commands.append(programs.conditional(words, context))
            return []
        raise unsupported(self.script, node.start_byte)

    def _sequence(self, nodes: Sequence[Node], start: int, end: int, context: Context) -> list[_Statement]:
        """Check the tokens and the space from `start` to `end`, and return the statements among `nodes`."""
        statements = []
        position = start
        separated = True
        for node in nodes:
            self.require_space(position, node.start_byte)
            separated = separated or bool(_NEW_LINE.search(self.script, position, node.start_byte))
            if node.type == "comment":
                self._comment(node)
                separated = True
            elif node.is_named:
                is_clause = node.type in ("do_group", "elif_clause", "else_clause", "case_item")
                if not separated and not is_clause:
                    raise unsupported(self.script, node.start_byte)
                statements.append(_Statement(node, context, node.end_byte))
                separated = False
            else:
                self._token(node)
                separated = True
                if node.type in ("|", "|&"):
                    context = replace(context, piped=True)
            position = node.end_byte
        self.require_space(position, end)
        return statements

    def _comment(self, node: Node) -> None:
        start = node.start_byte
        before = self.script[max(start - 2, 0) : start]
        if before[-1:] not in " \t\n;" or before.startswith("\\") or "\n" in self.script[start : node.end_byte]:
            raise unsupported(self.script, start)

    def _token(self, node: Node) -> None:
        written = self.script[node.start_byte : node.end_byte].lstrip(" \t")
        if written != node.type or self.script.startswith("((", node.end_byte - 1):
            raise unsupported(self.script, node.start_byte)
        if written in programs.RESERVED_WORDS:
            self._require_word_end(node.end_byte)
        elif written not in _OPERATORS:
            raise unsupported(self.script, node.start_byte)

    def _simple(self, node: Node, start: int, end: int, context: Context) -> None:
        simple = self._reader(node, start, end, context).simple_command(self.heredocs)
        self._require_word_end(end)
        context = context.redirected(simple.inputs, simple.outputs)
        self.commands += programs.unwrap(simple.words, simple.assignments, context, read_script)

    def _group_redirects(self, statement: _Statement) -> Context:
        """Return the context inside a compound statement, with the redirects that follow it."""
        node, context, end = statement
        if end == node.end_byte:
            return context
        simple = self._reader(None, node.end_byte, end, context).simple_command(self.heredocs)
        self._require_word_end(end)
        if simple.words or simple.assignments:
            raise unsupported(self.script, node.end_byte)
        return context.redirected(simple.inputs, simple.outputs)

    def _redirected(self, statement: _Statement) -> list[_Statement]:
        node, context, end = statement
        body = node.child_by_field_name("body")
        following: list[_Statement] = []
        for child in node.children:
            if child.type == "heredoc_redirect" and child.end_byte == end:
                end, following = self._heredoc(child, context)
            elif child != body:
                self._index_substitutions(child)
        if body is None:
            self._simple(node, node.start_byte, end, context)
            return following
        self.require_space(node.start_byte, body.start_byte)
        return [_Statement(body, context, end), *following]

    def _heredoc(self, node: Node, context: Context) -> tuple[int, list[_Statement]]:
        """Read a here-document. Return where its command ends, and the statements on the rest of that line."""
        header = [child for child in node.children if child.type not in ("heredoc_body", "heredoc_end")]
        operator = next(child for child in header if child.type in ("<<", "<<-"))
        opening = _HEREDOC.match(self.script, operator.start_byte)
        line_end = _END_OF_LINE.match(self.script, header[-1].end_byte)
        if not opening or not line_end or "\n" in self.script[node.start_byte : header[-1].end_byte]:
            raise unsupported(self.script, node.start_byte)
        self.heredocs.add(opening.end(1))
        self._heredoc_body(node, opening, line_end.end(), context)

        joins = (index for index, child in enumerate(header) if child.type in ("pipeline", "&&", "||"))
        split = next(joins, len(header))
        for child in header[:split]:
            self._index_substitutions(child)
        end = header[split - 1].end_byte
        return end, self._sequence(header[split:], end, header[-1].end_byte, context)

    def _heredoc_body(self, node: Node, opening: re.Match[str], start: int, context: Context) -> None:
        """Check that a here-document ends where bash ends it, and read its substitutions."""
        strips_tabs, quote, quoted_name, backslash, bare_name = opening.groups()
        indent = r"\t*+" if strips_tabs else ""
        closing = re.compile(f"(?m)^{indent}{re.escape(quoted_name or bare_name)}").search(self.script, start)
        if not closing or closing.end() != node.end_byte or self.script[closing.end() : closing.end() + 1] not in "\n":
            raise unsupported(self.script, node.start_byte)
        if quote or backslash:
            return
        if "\\\n" in self.script[start : closing.start()]:  # joined lines could spell the delimiter
            raise unsupported(self.script, start)
        self._reader(node, start, closing.start(), context).heredoc_body()

    def _for(self, node: Node, context: Context) -> list[_Statement]:
        """Read a `for` loop, which is reported as assigning each of its words to its variable."""
        body = node.children[-1]
        header = [child for child in node.children[:-1] if child.type not in (";", "comment")]
        for child in header:
            self._index_substitutions(child)
        end = header[-1].end_byte
        keyword, variable, *rest = self._reader(None, node.start_byte, end, context).words()
        if keyword.text != "for" or not rest:
            raise unsupported(self.script, node.start_byte)
        context.budget.spend(len(variable.text) * len(rest))
        assignments = [Word(f"{variable.text}={value.text}") for value in rest[1:]]
        self.commands += programs.unwrap([], assignments, context, read_script)
        return self._sequence(node.children[len(header) :], end, body.end_byte, context)

    def _case(self, node: Node, context: Context) -> list[_Statement]:
        keyword = next(child for child in node.children if child.type == "in")
        self._reader(node.children[1], node.start_byte, keyword.end_byte, context).words()
        self._require_word_end(keyword.end_byte)
        statements = []
        items = node.children[node.children.index(keyword) + 1 :]
        for item, _, _ in self._sequence(items, keyword.end_byte, node.end_byte, context):
            children = item.children
            closer = next(index for index, child in enumerate(children) if child.type == ")")
            bars = [child.start_byte for child in children[:closer] if child.type == "|"]
            starts = [item.start_byte, *(bar + 1 for bar in bars)]
            for start, end in zip(starts, [*bars, children[closer].start_byte], strict=True):
                self._reader(None, start, end, context).words()
            statements += self._sequence(children[closer:], children[closer].start_byte, item.end_byte, context)
        return statements

    def _reader(self, node: Node | None, start: int, end: int, context: Context) -> WordReader:
        """Return a reader of words, which can follow the substitutions under `node`."""
        if node and self.script.find("(", start, end) >= 0:
            self._index_substitutions(node)
        return WordReader(self.script, start, end, partial(self._substitute, context))

    def _index_substitutions(self, node: Node) -> None:
        pending = [node]
        while pending:
            node = pending.pop()
            if node.type in _SUBSTITUTIONS:
                self.substitutions[node.children[0].end_byte - len("$(")] = node
            else:
                pending += node.children

    def _substitute(self, context: Context, start: int) -> tuple[int, str | None]:
        context = context.nested()
        if backticks := _BACKTICKS.match(self.script, start):
            self.commands += read_script(backticks[1], context)
            return backticks.end(), None
        node = self.substitutions.get(start)
        if node is None or self.script[start] == "`" or node.children[-1].type != ")":
            raise unsupported(self.script, start)
        if self.script[start] == ">":
            context = replace(context, piped=True)
        self.walk(self._sequence(node.children, start, node.end_byte, context))
        constant = _CONSTANT_OUTPUT.fullmatch(self.script, start, node.end_byte)
        return node.end_byte, constant[2].rstrip("\n") if constant else None
