"""Maps the clients' built-in tools to one catalog: `shell`, `read`, `write`, `fetch` and `web_search`."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

from policyengine.catalog import CALL, SEARCH
from policyengine.catalog.tool import full_name
from policyengine.integrations.hook.clients import CLAUDE_CODE, CODEX, GEMINI
from policyengine.integrations.hook.events import Event, text_field
from policyengine.integrations.hook.paths import Budget, expand_braces, expand_glob, resolve, resolve_parent
from policyengine.integrations.hook.search import Search, by_globs
from policyengine_hook import HookError

_PATCH_HEADER = re.compile(r"(?m)^[^\S\n]*\*\*\* (?:Add File|Update File|Delete File|Move to):(.*)")
_BYTE_ORDER_MARK = "\ufeff"  # white space in JavaScript, but not in Python


class BuiltInSearch(NamedTuple):
    """The input of a client's own tool for showing the text of many files."""

    paths: Sequence[str]  # absolute folders, files or globs
    pattern: str = ""
    globs: Sequence[str] = ()  # as for `rg --glob`
    is_ripgrep: bool = False  # it obeys ignore files, and follows no links
    types: Sequence[str] = ()  # as for `rg --type`


class Call(NamedTuple):
    """A tool call as the policy sees it."""

    local_name: str
    args: dict[str, Any]
    server: str = ""
    search: BuiltInSearch | None = None

    @property
    def tool(self) -> str:
        """The tool's name in the policy."""
        return full_name(self.server, self.local_name)


def call_of(event: Event) -> Call:
    """Return the call that an event is about. Raises `HookError` if a built-in tool's input has an unknown shape."""
    name = text_field(event.fields, "tool_name")
    args = event.fields.get("tool_input")
    if not isinstance(args, dict):
        args = {} if args is None else {"input": args}
    if event.client is GEMINI:
        args = {key: value for key, value in args.items() if key != "wait_for_previous"}  # it is for the scheduler
        if context := event.fields.get("mcp_context"):
            return Call(text_field(context, "tool_name"), args, text_field(context, "server_name"))
    if mcp := re.fullmatch("mcp__(.+?)__(.+)", name):
        return Call(mcp[2], args, mcp[1])
    if name in (SEARCH, CALL):  # these names are the engine's own
        return Call(name, args, event.client.name)
    built_in = {CLAUDE_CODE.name: _claude_code, CODEX.name: _codex, GEMINI.name: _gemini}[event.client.name]
    return built_in(name, args, event.cwd) or Call(name, args)


def searches_of(call: Call, budget: Budget) -> Iterator[Search]:
    """Yield what a built-in search tool would show."""
    if call.search is None:
        return
    paths, pattern, globs, is_ripgrep, types = call.search
    for path in paths:
        roots = [path]
        if not os.path.exists(path):
            roots = [root for glob in expand_braces(path, budget) for root in expand_glob(glob, "/", budget)]
        selects = by_globs(globs, types, path, roots, budget)
        yield Search(
            path, roots, [pattern], selects=selects, obeys_ignore_files=is_ripgrep, follows_links=not is_ripgrep
        )


def patched_paths(patch: str) -> list[str]:
    """Return the files that a patch in Codex's format names."""
    return [path.strip() for path in _PATCH_HEADER.findall(patch)]


def _claude_code(name: str, args: dict[str, Any], cwd: str) -> Call | None:
    match name:
        case "Bash":
            return _shell(text_field(args, "command"), cwd)
        case "PowerShell":
            raise HookError("The hook cannot read PowerShell. Use the Bash tool.")
        case "Monitor" if "command" in args:
            return _shell(text_field(args, "command"), cwd)
        case "Monitor":
            return Call("fetch", {"url": text_field(args.get("ws"), "url")})
        case "Read":
            return _read([text_field(args, "file_path")], cwd)
        case "Glob":
            return _read(_searched(_claude_code_folder(args), text_field(args, "pattern", "")), cwd)
        case "Grep":
            return _claude_code_grep(args, cwd)
        case "Write" | "Edit":
            content = text_field(args, "content" if name == "Write" else "new_string")
            return _write([text_field(args, "file_path")], content, cwd)
        case "MultiEdit":
            edits = args["edits"] if isinstance(args.get("edits"), list) else [None]
            content = "\n".join(text_field(edit, "new_string") for edit in edits)
            return _write([text_field(args, "file_path")], content, cwd)
        case "NotebookEdit":
            return _write([text_field(args, "notebook_path")], text_field(args, "new_source", ""), cwd)
        case "WebFetch":
            return Call("fetch", {"url": text_field(args, "url")})
        case "WebSearch":
            return Call("web_search", {"query": text_field(args, "query")})
    return None


def _claude_code_grep(args: dict[str, Any], cwd: str) -> Call:
    folder = _claude_code_folder(args)
    globs = _claude_code_globs(text_field(args, "glob", ""))
    call = _read(_searched(folder, *(glob for glob in globs if not glob.startswith("!"))), cwd)
    if args.get("output_mode") != "content":  # it prints only names or counts
        return call
    pattern = text_field(args, "pattern", "")
    types = text_field(args, "type", "").split()
    search = BuiltInSearch([resolve(folder, cwd)], pattern, globs, is_ripgrep=True, types=types)
    return call._replace(search=search)


def _claude_code_folder(args: dict[str, Any]) -> str:
    """Return where a search starts. Claude Code trims this path and expands its `~` only after the hook has run."""
    return os.path.expanduser(text_field(args, "path", "").replace(_BYTE_ORDER_MARK, " ").strip())


def _claude_code_globs(text: str) -> list[str]:
    """Split a list of globs as Claude Code does: at white space, and at commas in a word that has no braces."""
    globs = []
    for word in text.replace(_BYTE_ORDER_MARK, " ").split():
        globs += [word] if "{" in word and "}" in word else word.split(",")
    return globs


def _codex(name: str, args: dict[str, Any], cwd: str) -> Call | None:
    match name:
        case "Bash":
            return _shell(text_field(args, "command"), cwd)
        case "view_image":
            return _read([text_field(args, "path")], cwd)
        case "apply_patch":
            patch = text_field(args, "command")
            if paths := patched_paths(patch):
                return _write(paths, patch, cwd)
            raise HookError("The patch names no file.")
    return None


def _gemini(name: str, args: dict[str, Any], cwd: str) -> Call | None:
    match name:
        case "run_shell_command":
            return _shell(text_field(args, "command"), resolve(text_field(args, "dir_path", ""), cwd))
        case "read_file":
            return _read(_gemini_readings([text_field(args, "file_path")]), cwd)
        case "read_many_files":
            patterns = args.get("include")
            if not isinstance(patterns, list) or not all(isinstance(pattern, str) for pattern in patterns):
                raise HookError("`include` must be a list of strings.")
            call = _read(_gemini_readings(patterns), cwd)
            return call._replace(search=BuiltInSearch(call.args["paths"]))
        case "list_directory" | "glob":
            searched = _searched(text_field(args, "dir_path", ""), text_field(args, "pattern", ""))
            return _read(_gemini_readings(searched), cwd)
        case "grep_search" | "search_file_content":
            return _gemini_grep(args, cwd)
        case "write_file" | "replace":
            path = text_field(args, "file_path")
            is_edit = name == "replace" and args.get("old_string") != ""
            if is_edit and not os.path.isabs(path) and not os.path.exists(resolve(path, cwd)):
                # Gemini CLI would search the workspace for a file whose path ends like this one.
                raise HookError("There is no such file. Give its absolute path.")
            content = text_field(args, "content" if name == "write_file" else "new_string")
            return _write(_gemini_readings([path]), content, cwd)
        case "web_fetch":
            words = f"{text_field(args, 'url', '')} {text_field(args, 'prompt', '')}".split()
            urls = {word for word in words if "://" in word}
            if len(urls) != 1:
                raise HookError("Give exactly one URL in each call.")
            return Call("fetch", {"url": urls.pop()})
        case "google_web_search":
            return Call("web_search", {"query": text_field(args, "query")})
    return None


def _gemini_grep(args: dict[str, Any], cwd: str) -> Call:
    """Gemini CLI tries ripgrep, then `git grep`, and if those fail on the pattern, searches ignored files too."""
    folder = text_field(args, "dir_path", "")
    glob = text_field(args, "include_pattern", "")
    call = _read(_gemini_readings(_searched(folder, glob)), cwd)
    if args.get("names_only") is True:
        return call
    pattern = text_field(args, "pattern", "")
    name = os.path.basename(glob)
    globs = [glob, name] if name.startswith("*.") else [glob]  # in git's globs, `*` passes through folders
    is_plain = not re.search(r"[\[({]|(^|[|*+?])[*+?]|\\(\d|$)", pattern)
    folders = _resolved(_gemini_readings([folder]), cwd)
    return call._replace(search=BuiltInSearch(folders, pattern, globs, is_plain and not args.get("no_ignore")))


def _gemini_readings(paths: Iterable[str]) -> list[str]:
    """Return each path in every way that Gemini CLI may take it: it drops `@` and `file://`, and decodes `%2E`."""
    readings = []
    for path in paths:
        for bare in (path, path.removeprefix("file://"), re.sub(r"^@[/\\]*", "", path)):
            readings += [bare, unquote(bare)]
    return readings


def _searched(folder: str, *patterns: str) -> list[str]:
    return [folder, *(os.path.join(folder, pattern) for pattern in patterns)]


def _shell(command: str, cwd: str) -> Call:
    return Call("shell", {"command": command, "cwd": resolve("", cwd)})


def _read(paths: Iterable[str], cwd: str) -> Call:
    return Call("read", {"paths": _with_links(paths, cwd)})


def _write(paths: Iterable[str], content: str, cwd: str) -> Call:
    return Call("write", {"paths": _with_links(paths, cwd), "content": content})


def _with_links(paths: Iterable[str], cwd: str) -> list[str]:
    """Return the paths resolved, and also by the names of their links, since `.env` may lead to a file of any name."""
    paths = list(paths)
    inside = os.path.join(resolve("", cwd), "")
    spellings = _resolved(paths, cwd)
    for path in paths:
        written = os.path.join(inside, path)
        spellings.append(resolve_parent(written))
        if os.path.normpath(written).startswith(inside):
            spellings.append(os.path.normpath(written))
    return list(dict.fromkeys(spellings))


def _resolved(paths: Iterable[str], cwd: str) -> list[str]:
    return list(dict.fromkeys(resolve(path, cwd) for path in dict.fromkeys(paths)))
