"""Reads the options of the programs that search or list folders: grep, ripgrep, find, git, tar and others."""

from __future__ import annotations

import getopt
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from policyengine_hook import HookError

# Only options that show nothing beyond the matches and their context, or that `_searcher` reads. With any other, a
# search is taken to show every file.
_COMMON_LONG = (
    "regexp= ignore-case word-regexp line-regexp fixed-strings line-number with-filename no-filename only-matching "
    "count quiet files-with-matches files-without-match max-count= context= after-context= before-context= text null "
    "no-messages line-buffered"
)
_GREP = (
    "0123456789A:B:C:EFGHILPRZabce:hilm:noqrswxz",
    f"{_COMMON_LONG} recursive dereference-recursive extended-regexp perl-regexp binary-files= include= exclude= "
    "exclude-dir=",
)
_GIT_GREP = ("0123456789A:B:C:EFGHILPWce:hilm:nopqwz", f"{_COMMON_LONG} extended-regexp perl-regexp name-only heading")
_RIPGREP = (
    ".0A:B:C:FHILM:NPST:Uace:g:ij:lm:nopqr:st:uwx",
    f"{_COMMON_LONG} glob= type= type-not= hidden no-ignore no-ignore-vcs follow files smart-case case-sensitive "
    "multiline multiline-dotall pcre2 heading no-heading no-line-number column max-columns= max-depth= max-filesize= "
    "sort= replace= count-matches json vimgrep stats trim color=",
)
_NAMES_ONLY = {"-l", "-c", "-q", "--files-with-matches", "--files-without-match", "--count", "--quiet", "--files"}
FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")


@dataclass
class Reader:
    """What one command reads. `Search` describes the fields that it shares."""

    operands: Sequence[str]
    shows_text: bool = True  # otherwise it prints names, which another command may open
    recursive: bool = True
    patterns: Sequence[str] = ()
    obeys_ignore_files: bool = False
    follows_links: bool = True
    globs: Sequence[str] = ()  # as for `rg --glob`
    included: Sequence[str] = ()  # globs on the names of files
    excluded: Sequence[str] = ()
    excluded_folders: Sequence[str] = ()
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
            return _find(words)
        case "ag" | "ack" | "rgrep" | "ugrep":
            return Reader(_or_here(operands, cwd))
        case "fd" | "tree":
            return Reader(_or_here(operands, cwd), shows_text=False)
        case "ls":
            listed = [*operands, *(f"{folder}/*" for folder in operands or ["."])]
            return Reader(listed, shows_text=False, recursive=_has_flag(words, "R"))
        case "diff":
            return Reader(operands, shows_text=not _has_flag(words, "q", "--brief"))
        case "tar" | "zip":
            excluded = [word.partition("=")[2] for word in words if word.startswith("--exclude=")]
            excluded += [word for option, word in pairwise(words) if option in ("--exclude", "-x")]
            is_packing = program == "zip" or _has_flag(["-" + "".join(words[:1]), *words], "cru", "--create")
            return Reader(operands, recursive=is_packing, excluded=excluded, excluded_folders=excluded)
    return Reader(operands, recursive=program == "zgrep" and _has_flag(words, "rR"))


def _grep(words: Sequence[str]) -> Reader:
    parsed = _searcher([word for word in words if not re.fullmatch("--colou?r(=.*)?", word)], _GREP)
    if parsed is None:
        is_recursive = _has_flag(words, "rRd", "--rec", "--der", "--dir")
        return Reader([*_operands(words), *(["."] if is_recursive else [])], recursive=is_recursive)
    reader, options = parsed
    reader.shows_text &= "-L" not in options
    reader.follows_links = not options.keys().isdisjoint(["-R", "--dereference-recursive"])
    reader.recursive = reader.follows_links or not options.keys().isdisjoint(["-r", "--recursive"])
    reader.operands = reader.operands or (["."] if reader.recursive else [])
    reader.excluded_folders = options.get("--exclude-dir", [])
    # Where both are given, grep goes by their order, and only `--include` before `--exclude` is simple.
    filters = [word[:5] for word in words if re.match("--(in|ex)clude(=|$)", word)]
    if filters == sorted(filters, reverse=True):
        reader.included = options.get("--include", [])
        reader.excluded = options.get("--exclude", [])
    return reader


def _ripgrep(words: Sequence[str]) -> Reader:
    parsed = _searcher(["-g" if word == "--glob" else word.replace("--glob=", "-g", 1) for word in words], _RIPGREP)
    if parsed is None:
        return Reader([*_operands(words), "."])
    reader, options = parsed
    reader.operands = reader.operands or ["."]
    reader.globs = options.get("-g", [])
    reader.follows_links = not options.keys().isdisjoint(["-L", "--follow"])
    reader.obeys_ignore_files = options.keys().isdisjoint(["-u", "--no-ignore", "--no-ignore-vcs"])
    return reader


def _searcher(words: Sequence[str], syntax: tuple[str, str]) -> tuple[Reader, dict[str, list[str]]] | None:
    """Read what grep's relatives have in common, and each option's values. Returns None for an unknown option."""
    try:
        pairs, operands = getopt.gnu_getopt(list(words), syntax[0], syntax[1].split())
    except getopt.GetoptError:
        return None
    options: dict[str, list[str]] = {}
    for name, value in pairs:
        options.setdefault(name, []).append(value)
    patterns = [*options.get("-e", []), *options.get("--regexp", [])]
    if not patterns and operands and "--files" not in options:
        patterns = [operands.pop(0)]
    return Reader(operands, shows_text=_NAMES_ONLY.isdisjoint(options), patterns=patterns), options


def _git(words: Sequence[str], cwd: str) -> Reader:
    position = 0
    while words[position:] and words[position].startswith("-"):
        if words[position] == "-C":
            cwd = os.path.join(cwd, *words[position + 1 : position + 2])
        position += 2 if words[position] in ("-C", "-c") else 1
    action, *rest = words[position:] or [""]
    if action == "diff" and "--no-index" in rest:
        return Reader([os.path.join(cwd, operand) for operand in _operands(rest)])
    if action == "ls-files":
        has_untracked = _has_flag(rest, "o", "--other") and ("--exclude-standard" not in rest or _has_flag(rest, "i"))
        listed = [cwd] if has_untracked else _git_files(cwd, _operands(rest), "--others", "--exclude-standard")
        return Reader(listed, shows_text=False)
    if action != "grep":
        return Reader([])  # git stores a link, and does not follow it
    parsed = _searcher(rest, _GIT_GREP)
    if parsed is None:
        return Reader([cwd])
    reader = parsed[0]
    paths = [each for each in reader.operands if re.search(r"^:|\*", each) or os.path.exists(os.path.join(cwd, each))]
    reader.operands = _git_files(cwd, paths)
    reader.recursive = False
    return reader


def _git_files(cwd: str, pathspecs: Sequence[str], *options: str) -> list[str]:
    """List the tracked files, which ignore files do not hide. A repository's `core.fsmonitor` would run a program."""
    command = ["git", "-C", cwd, "-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", *options, "--", *pathspecs]
    try:
        listed = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        raise HookError("`git ls-files` could not list what this call would search. Use grep or rg.") from None
    return [os.path.join(cwd, name) for name in os.fsdecode(listed).split("\0") if name]


def _find(words: Sequence[str]) -> Reader:
    words = [word for word in words if word not in ("-H", "-L", "-P")]
    roots = list(takewhile(lambda word: not word.startswith(("-", "(", "!")), words))
    reader = Reader(roots or ["."], shows_text=False)
    if not set(FIND_ACTIONS).isdisjoint(words):
        reader.placeholders = [f"{root.rstrip('/')}/*" for root in roots]
    tests = list(takewhile(lambda word: word not in FIND_ACTIONS and not word.startswith("-print"), words))
    # Names narrow the search only if the tests are joined by "and", apart from a choice among names.
    rest = re.sub(r"-i?name \S+( -or? -i?name \S+)*", "-name", " ".join(word.replace(" ", "_") for word in words))
    if re.search(r"(^| )(-or?|,|(!|-not) (\(|!|-not))( |$)", rest):
        return reader
    named = [(tests[at - 1], tests[at + 1]) for at in range(len(tests) - 1) if tests[at] in ("-name", "-iname")]
    negated = [glob for before, glob in named if before in ("!", "-not")]
    if not (negated and {"-o", "-or"} & set(words)):
        reader.included = [glob for _, glob in named if glob not in negated]
        reader.excluded = negated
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
