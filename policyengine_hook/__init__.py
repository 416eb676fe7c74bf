"""`policyengine-hook`: passes a coding agent's event to the resident engine, and prints the answer.

It runs before and after every tool call, so it is outside the `policyengine` package, uses only the standard library,
and imports what a warm call does not need only when it is needed. Clients run the tool when a hook crashes or times
out, so every failure is printed as a denial, with exit code 0.

A request is the client's name, the values of `VARIABLES` and the event, joined by NUL bytes. A reply ends with one.
"""

import os
import signal
import socket
import sys
import zlib

CLIENTS = ("claude-code", "codex", "gemini")
# What the engine needs from the environment of each event.
VARIABLES = (
    "CLAUDE_CODE_ENTRYPOINT",
    "CLAUDE_CONFIG_DIR",
    "CLAUDE_PROJECT_DIR",
    "CODEX_HOME",
    "GEMINI_CLI_HOME",
    "GEMINI_PROJECT_DIR",
)
# Seconds. Sized for a cold start on a busy machine; the installer gives the client a longer timeout than this.
TIMEOUT = 25
IDLE = 1800
# Sized for a large file or image in a tool's input or result.
MAX_EVENT_BYTES = 64 << 20

USAGE = f"usage: policyengine-hook {{{','.join(CLIENTS)}}} --config FILE [--timeout SECONDS] [--idle SECONDS]"


class HookError(Exception):
    """The event could not be judged. The text gives the cause and the next step."""


def main() -> int:
    """Answer the event on standard input, and return the exit code."""
    words = sys.argv[1:]
    if "--help" in words or "-h" in words:
        print(f"{USAGE}\n\nGovern a coding agent. `policyengine hook install` adds this command to its settings.")
        return 0
    if not words or words[0] not in CLIENTS:
        print(USAGE, file=sys.stderr)
        return 2  # every client takes this, with text on standard error, as a denial
    client = words[0]
    event = b""
    try:
        try:
            config, timeout, idle = _options(words[1:])
            signal.signal(signal.SIGALRM, _time_out)
            signal.setitimer(signal.ITIMER_REAL, timeout)
            event = sys.stdin.buffer.read(MAX_EVENT_BYTES + 1)
            reply = _ask_engine(client, event, config, idle)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except BaseException as error:
        from policyengine_hook.replies import failure

        reply = failure(client, event, str(error) if isinstance(error, HookError) else repr(error))
    sys.stdout.buffer.write(reply)
    return 0


def state_folder() -> str:
    """Return the folder of the engines' sockets and logs. It is not in /tmp, where a sandboxed agent may write."""
    root = os.environ.get("XDG_STATE_HOME", "")
    return os.path.join(root if os.path.isabs(root) else os.path.expanduser("~/.local/state"), "policyengine", "hook")


def _options(words: list[str]) -> tuple[str, float, float]:
    options = {"--config": "", "--timeout": str(TIMEOUT), "--idle": str(IDLE)}
    parts = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
    given = dict(zip(parts[::2], parts[1::2], strict=False))
    if len(parts) % 2 or not given.keys() <= options.keys() or not given.get("--config"):
        raise HookError(USAGE)
    options |= given
    return os.path.abspath(options["--config"]), _seconds(options["--timeout"]), _seconds(options["--idle"])


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or float(text) < 0.001:
        raise HookError(f"{text!r} is not a positive number of seconds\n{USAGE}")
    return float(text)


def _time_out(*_: object) -> None:
    raise HookError(f"The engine did not answer in time. Try again, or see the logs in {state_folder()}.")


def _ask_engine(client: str, event: bytes, config: str, idle: float) -> bytes:
    if len(event) > MAX_EVENT_BYTES:
        raise HookError(f"The event is over {MAX_EVENT_BYTES >> 20} MiB. Split the work into smaller calls.")
    header = [client, *(os.environ.get(name, "") for name in VARIABLES)]
    _enter_state_folder()
    name = _engine_name(config)
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(f"{name}.sock")
        except (FileNotFoundError, ConnectionRefusedError):
            from policyengine_hook.launch import launch

            launch(connection, name, config, idle)
        chunks = []
        try:
            connection.sendall(b"\0".join([*map(os.fsencode, header), event]))
            connection.shutdown(socket.SHUT_WR)
            while chunk := connection.recv(1 << 16):
                chunks.append(chunk)
        except OSError:
            chunks = []
    reply = b"".join(chunks)
    if not reply.endswith(b"\0"):
        raise HookError(f"The engine stopped before it answered. Try again, or see {state_folder()}/{name}.log.")
    return reply[:-1]


def _enter_state_folder() -> None:
    """Work in the state folder, since a socket's path may have only about 100 bytes."""
    folder = state_folder()
    os.makedirs(folder, mode=0o700, exist_ok=True)
    os.chdir(folder)
    status = os.stat(".")
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise HookError(f"{folder} must be yours alone. Remove it, or set its mode to 700.")


def _engine_name(config: str) -> str:
    """Name the engine for all that decides how it is set up. The host counts, since a home folder may be shared."""
    settings = sorted(f"{name}={os.environ[name]}" for name in os.environ if name.startswith("POLICYENGINE_"))
    identity = os.fsencode("\0".join([config, sys.prefix, os.uname().nodename, os.path.expanduser("~"), *settings]))
    return f"{zlib.crc32(identity):08x}{zlib.crc32(identity[::-1]):08x}"  # hashlib takes milliseconds to import
