"""Reads the options of the programs that search or list folders: grep, ripgrep, find, git, tar and others."""

from __future__ import annotations

import getopt
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise, takewhile
from pathlib import Path

from policyengine.integrations.hook.listings import EXPANDS, FIND_ACTIONS, found_files, git_files

# Only options that show nothing beyond the matches and their context, or that `_searcher` reads. With any other, a
# search is taken to show every file.
_COMMON_LONG = (
    "regexp= ignore-case word-regexp line-regexp fixed-strings line-number with-filename no-filename only-matching "
    "count quiet files-with-matches files-without-match max-count= context= after-context= before-context= text null "
    "no-messages line-buffered invert-match byte-offset"
)
_GREP = (
    "0123456789A:B:C:EFGHILPRZabce:hilm:noqrsvwxz",
    f"{_COMMON_LONG} recursive dereference-recursive extended-regexp perl-regexp binary-files= include= exclude= "
    "exclude-dir=",
)
_GIT_GREP = (
    "0123456789A:B:C:EFGHILPWace:hilm:nopqvwz",
    f"{_COMMON_LONG} extended-regexp perl-regexp name-only heading break cached full-name show-function",
)
_RIPGREP = (
    ".0A:B:C:FHILM:NPST:Uabce:g:ij:lm:nopqr:st:uvwx",
    f"{_COMMON_LONG} glob= type= type-not= hidden no-ignore no-ignore-vcs follow files smart-case case-sensitive "
    "multiline multiline-dotall pcre2 heading no-heading no-line-number column max-columns= max-depth= max-filesize= "
    "sort= replace= count-matches json vimgrep stats trim color= colors= sortr= passthru no-config no-column "
    "pretty threads= max-columns-preview",
)
_NAMES_OF_MATCHES = {"-l", "-q", "--files-with-matches", "--name-only", "--quiet"}
_NAMES_OF_ANY = {"-c", "--count", "--count-matches", "--files-without-match", "--files"}
_OTHER_LINES = {"-v", "--invert-match", "--passthru"}
_LINE_FILTERS = {"-E", "-F", "-P", "-e", "-i", "-v", "-w", "-x", "-z", "--invert-match", "--ignore-case"}
_LS_FILES_OPTION = re.compile(r"-[coiz]+|--(cached|others|ignored|exclude-standard)")

_Options = list[tuple[str, str]]  # in order, each with its value


@dataclass
class Reader:
    """What one command reads. `Search` describes the fields that it shares."""

    operands: Sequence[str]
    shows_text: bool = True  # otherwise it prints names, which another command may open
    recursive: bool = True
    patterns: Sequence[str] = ()
    ignores_case: bool = True
    obeys_ignore_files: bool = False
    follows_links: bool = True
    globs: Sequence[str] = ()  # as for `rg --glob`
    types: Sequence[str] = ()  # as for `rg --type`
    filters: Sequence[tuple[str, str]] = ()  # grep's `--include`, `--exclude` and `--exclude-dir`, with their globs
    # Given an operand's paths as the shell spells them, returns the paths that the command picks under them.
    picks: Callable[[Sequence[str]], Sequence[str]] = lambda paths: paths
    keeps_lines: bool = False  # it prints whole lines of its input, and nothing else
    placeholders: list[str] = field(default_factory=list)  # how `commands` spells the `{}` of this `find`


def reader_of(program: str, words: Sequence[str], cwd: str) -> Reader:
    """Describe a command, given its arguments. An unknown program is taken to open the files that it names."""
    operands = _operands(words)
    match program:
        case "grep" | "egrep" | "fgrep":
            return _grep(words)
        case "rg":
            return _ripgrep(words)
        case "git":
            return _git(words, cwd)
        case "find":
            return _find(words, cwd)
        case "ag" | "ack" | "rgrep" | "ugrep":
            return Reader(_or_here(operands, cwd))
        case "fd" | "tree":
            return Reader(_or_here(operands, cwd), shows_text=False)
        case "du":
            return Reader(operands or ["."], shows_text=False, recursive=_has_flag(words, "a", "--all"))
        case "ls":
            listed = [*operands, *(f"{folder}/*" for folder in operands or ["."])]
            return Reader(listed, shows_text=False, recursive=_has_flag(words, "R"))
        case "diff":
            return Reader(operands, shows_text=not _has_flag(words, "q", "--brief"))
        case "tar" | "zip":
            return _archiver(program, words)
    return Reader(operands, recursive=program == "zgrep" and _has_flag(words, "rR"))


def search_patterns(program: str, words: Sequence[str]) -> set[str]:
    """Return the patterns of grep, ripgrep or `git grep`, except any that is also given as a file or a glob."""
    if program == "git" and words and words[0] == "grep":
        parsed = _parse(words[1:], _GIT_GREP)
    elif program in ("grep", "egrep", "fgrep"):
        parsed = _parse(_without_color(words), _GREP)
    else:
        parsed = _parse(words, _RIPGREP) if program == "rg" else None
    if parsed is None:
        return set()
    options, patterns, operands = parsed
    return set(patterns) - {*operands, *(value for name, value in options if name not in ("-e", "--regexp"))}


def _archiver(program: str, words: Sequence[str]) -> Reader:
    excluded = [word.partition("=")[2] for word in words if word.startswith("--exclude=")]
    excluded += [word for option, word in pairwise(words) if option in ("--exclude", "-x")]
    options = ["-" + "".join(words[:1]), *words]  # tar's first word needs no dash
    return Reader(
        _operands(words),
        recursive=program == "zip" or _has_flag(options, "cru", "--create"),
        follows_links=program == "zip" or _has_flag(options, "hL", "--der"),
        filters=[(option, glob) for glob in excluded for option in ("--exclude", "--exclude-dir")],
    )


def _grep(words: Sequence[str]) -> Reader:
    parsed = _searcher(_without_color(words), _GREP, "-L")
    if parsed is None:
        is_recursive = _has_flag(words, "rRd", "--rec", "--der", "--dir")
        return Reader([*_operands(words), *(["."] if is_recursive else [])], recursive=is_recursive)
    reader, options = parsed
    reader.ignores_case = bool(_values(options, "-i", "--ignore-case"))
    reader.follows_links = bool(_values(options, "-R", "--dereference-recursive"))
    reader.recursive = reader.follows_links or bool(_values(options, "-r", "--recursive"))
    reader.operands = reader.operands or (["."] if reader.recursive else [])
    reader.filters = [pair for pair in options if pair[0] in ("--include", "--exclude", "--exclude-dir")]
    return reader


def _without_color(words: Sequence[str]) -> list[str]:
    """Leave out grep's one option whose value is optional, which `getopt` cannot read."""
    return [word for word in words if not re.fullmatch("--colou?r(=.*)?", word)]


def _ripgrep(words: Sequence[str]) -> Reader:
    """A user's configuration file may add `--hidden` or `--smart-case`, so both are assumed."""
    parsed = _searcher(words, _RIPGREP)
    if parsed is None:
        return Reader([*_operands(words), "."])
    reader, options = parsed
    reader.operands = reader.operands or ["."]
    reader.globs = _values(options, "-g", "--glob")
    reader.types = _values(options, "-t", "--type")
    reader.follows_links = bool(_values(options, "-L", "--follow"))
    reader.obeys_ignore_files = not _values(options, "-u", "--no-ignore", "--no-ignore-vcs")
    return reader


def _searcher(words: Sequence[str], syntax: tuple[str, str], *names_of_any: str) -> tuple[Reader, _Options] | None:
    """Read what grep's relatives have in common. Returns None for an unknown option.

    `names_of_any` are the program's own options that print the names of files with no match.
    """
    parsed = _parse(words, syntax)
    if parsed is None:
        return None
    options, patterns, operands = parsed
    if _values(options, *_NAMES_OF_ANY, *names_of_any, *_OTHER_LINES):
        patterns = []
    shows_text = not _values(options, *_NAMES_OF_MATCHES, *_NAMES_OF_ANY, *names_of_any)
    keeps_lines = not operands and all(name in _LINE_FILTERS for name, _ in options)
    return Reader(operands, shows_text=shows_text, patterns=patterns, keeps_lines=keeps_lines), options


def _parse(words: Sequence[str], syntax: tuple[str, str]) -> tuple[_Options, list[str], list[str]] | None:
    """Return a search's options, patterns and paths, or None for an unknown option."""
    try:
        options, operands = getopt.gnu_getopt(list(words), syntax[0], syntax[1].split())
    except getopt.GetoptError:
        return None
    written = {word.partition("=")[0] for word in words}
    if any(name.startswith("--") and name not in written for name, _ in options):
        return None  # what reads as an abbreviation may be another option, as grep's `--binary` is
    patterns = _values(options, "-e", "--regexp")
    if not patterns and operands and not _values(options, "--files"):
        patterns = [operands.pop(0)]
    return options, patterns, operands


def _values(options: _Options, *names: str) -> list[str]:
    """Return the value of each use of these options, in order. A flag's is empty."""
    return [value for name, value in options if name in names]


def _git(words: Sequence[str], cwd: str) -> Reader:
    folder = "."
    position = 0
    while words[position:] and words[position].startswith("-"):
        if words[position] == "-C":
            folder = os.path.join("" if folder == "." else folder, *words[position + 1 : position + 2])
        position += 2 if words[position] in ("-C", "-c") else 1
    action, *rest = words[position:] or [""]
    options = [word for word in rest if word.startswith("-") and word != "--"]
    operands = [word for word in rest if not word.startswith("-")]
    match action:
        case "diff" if "--no-index" in rest:
            return Reader([os.path.join(folder, operand) for operand in operands])
        case "grep":
            return _git_grep(rest, folder, cwd)
        case "add" if not _has_flag(options, "un", "--update", "--dry-run"):  # `git diff` would then show the new files
            options = ["--others"] if _has_flag(options, "f", "--force") else ["--others", "--exclude-standard"]
            return Reader([folder], recursive=False, picks=partial(_read_by_git, options, operands or [":/"], cwd))
        case "ls-files" if all(map(_LS_FILES_OPTION.fullmatch, options)):
            picks = partial(git_files, options, _known(operands), cwd)
        case "ls-files" | "status":
            has_ignored = _has_flag(options, "oi", "--oth", "--ign")
            options = ["--cached", "--others"] if has_ignored else ["--cached", "--others", "--exclude-standard"]
            picks = partial(git_files, options, [], cwd)
        case _:
            return Reader([])
    return Reader([folder], shows_text=False, recursive=False, picks=picks)


def _git_grep(words: Sequence[str], folder: str, cwd: str) -> Reader:
    parsed = _searcher(words, _GIT_GREP, "-L")
    if parsed is None:
        return Reader([folder])
    reader = parsed[0]
    # An operand that is no path and no glob may be a revision.
    operands = _known(reader.operands)
    paths = [each for each in operands if re.search(r"^:|[*?\[]", each) or os.path.exists(Path(cwd, folder, each))]
    picks = partial(_read_by_git, [], paths, cwd)
    return replace(reader, operands=[folder], recursive=False, keeps_lines=False, picks=picks)


def _read_by_git(options: Sequence[str], pathspecs: Sequence[str], cwd: str, folders: Sequence[str]) -> list[str]:
    """Leave out the links, which git stores and does not follow."""
    return [file for file in git_files(options, pathspecs, cwd, folders) if not os.path.islink(file)]


def _known(pathspecs: Sequence[str]) -> Sequence[str]:
    """Return no pathspecs, which is every file, if any is known only at run time."""
    return [] if any(map(EXPANDS.search, pathspecs)) else pathspecs


def _find(words: Sequence[str], cwd: str) -> Reader:
    options = list(takewhile(lambda word: word in ("-H", "-L", "-P"), words))
    roots = list(takewhile(lambda word: not word.startswith(("-", "(", "!")), words[len(options) :]))
    expression = words[len(options) + len(roots) :]
    reader = Reader(roots or ["."], shows_text=False, picks=partial(found_files, options, expression, cwd))
    if not set(FIND_ACTIONS).isdisjoint(expression):
        reader.placeholders = [f"{root.rstrip('/')}/*" for root in roots]
    return reader


def _operands(words: Sequence[str]) -> list[str]:
    """Return the words that may name a file: without options, but with the values in `--file=x` and `name=@x`."""
    values = (re.sub(r"^([\w-]+=)?@?", "", word) for word in words if not word.startswith("--exclude"))
    return [value for value in values if value and not value.startswith("-")]


def _or_here(operands: Sequence[str], cwd: str) -> list[str]:
    """Return the paths of a program that takes a pattern, and then paths or none. The last word tells which."""
    has_path = len(operands) > 1 and os.path.exists(os.path.join(cwd, operands[-1]))
    return [*operands] if has_path else [*operands, "."]


def _has_flag(words: Sequence[str], letters: str, *long_prefixes: str) -> bool:
    return any(re.match(rf"-[a-zA-Z]*[{letters}]", word) or word.startswith(long_prefixes) for word in words)
