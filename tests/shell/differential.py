"""Compare `commands` with real bash on seeded lines: python -m tests.shell.differential LINES [SEED]

Lines run in a temporary folder, and every program on their PATH is a stub that logs its arguments. No line holds a
slash or `cd`, so it can name nothing outside that folder.
"""

import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from pathlib import Path

from policyengine import cel

BASH = shutil.which("bash")
PROGRAMS = [f"p{number}" for number in range(1, 10)]
# What the other stubs do after they have logged themselves.
ACTIONS = {
    "bash": f'exec -a bash {BASH} "$@"',
    "env": 'while [[ $1 == *=* ]]; do export "$1"; shift; done; exec -- "$@"',
    "sudo": '[[ $1 == -u ]] && shift 2; exec -- "$@"',
    "timeout": 'shift; exec -- "$@"',
    "cat": "IFS= read -rd '' text; printf %s \"$text\"",
    "nohup": 'exec -- "$@"',
    "xargs": 'exec -- "${@:-echo}" p9',
}
# Logs a program in one write, so that those of a pipeline do not interleave.
RECORD = r"""record() { local IFS=$'\037'; local all="$*"; printf '%s\0' "${all//$'\n'/$'\036'}" >&$LOG; }"""
# In a template, P is a program, W a word, C a simple command, S a statement and Q a quoted statement.
# fmt: off
NAMES = [*["P"] * 12, '"P"', "'P'", "\\P", "p''1", "p\\\n2", "$'p3'"]
PLAIN_WORDS = ["a", "-rf", "--k=v", "'a b'", '"a; P"', "a\\ b", "'$(P)'", '"\\$(P)"', "a#b", "--", "é", "a\\\nb", "''"]
ACTIVE_WORDS = [
    "$(S)", '"$(S)"', '"a $(S) b"', "`C`", '"`C`"', "<(S)", ">(S)", "$x", '"$x"', "${x:-a}", "*", "{a,b}", "~",
    "$((1+2))", "\"'$(P)'\"", "$'a\\'b'", '"$"',
]
REDIRECTS = [">o", ">>o", "2>&1", "<i", "&>o", "> o a", "<<<W", ">W", ">&- P"]
WRAPPED = [
    "env C", "env k=v C", "sudo C", "sudo -u a C", "timeout 5 C", "nohup C", "xargs C", "time C", "command C",
    "bash -c Q", "bash -ec Q", "eval Q", "eval C", "k=W C", ">o C", "builtin eval Q",
]
STATEMENTS = [
    *["S; S", "S && S", "S || S", "S | S", "S |& S", "S\nS", "S & S", "( S )", "{ S; }", "! C", "{ S; } >o"] * 2,
    "if S; then S; else S; fi", "for v in W W; do S; done", "while read v; do S; done <i", "S # P\nS",
    "case W in a|b) S;; *) S;; esac", "[ W = W ]", "[[ W == W ]]", "k=W", "export k=W", "exec C", "trap Q EXIT",
    "C <<E\nW\nE\nS", "C <<'E'\nW\nE\nS", "C <<-E\n\tW\n\tE\nS", "C <<E | C\nW\nE\nS", "P \"$(cat <<'E'\nW\nE\n)\"",
]
# Forms that hide a command from the text, or from tree-sitter. `x` names a stub, and `z` runs one if it is evaluated.
TRAPS = {
    "W": [
        "${y:-`P`}", "${y:-$(P)}", "${x#$(P)}", "`P \\`P\\``", "$((z))", "${x:z}", "${!z}", "${z@P}", "$[z]", '$"a"',
        "$\\\n(P)", "${x[z]}",
    ],
    "C": ["$'\\x704' W", "$x W", "p{5,6}", "p? W", "$(echo P)", "C 3<>o", "C >&'$(P)'", "{f}>o C", "jobs -x C"],
    "S": [
        "S\n\\P", "[ a || P ]", "C <<E\n E\nP\nE\nS", "C <<E; C\nW\nE\nS", "echo Q | bash", "bash <<<Q", "coproc C",
        "f() { S; }; f", "[[ z -eq 1 ]]", "read $z <i", "printf -v $z a", "test -v $z", "let z", "((z))", "RANDOM=$z",
        "PS4=$z; set -x; C", "source <(echo P)", "unset $z", "declare $z=1",
    ],
}
# fmt: on
NOISE = [*" \t\n;&|()<>{}[]'\"`$\\#!=*-", "\\\n", "$(", "<<", "\r", " P "]


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)

    def line(self):
        text = self.fill("S", 0)
        for _ in range(self.random.choice([0, 0, 0, 0, 1, 1, 2])):
            at = self.random.randint(0, len(text))
            text = text[:at] + self.fill(self.random.choice(NOISE), 0) + text[at + self.random.randint(0, 1) :]
        return text

    def fill(self, template, depth):
        for fixed in ("PS4", "@P"):
            template = template.replace(fixed, fixed.translate({ord("P"): "\1", ord("S"): "\2"}))
        text = "".join(self.expand(letter, depth + 1) for letter in template)
        return text.translate({1: "P", 2: "S"})

    def expand(self, letter, depth):
        choose, chance = self.random.choice, self.random.random()
        if letter in TRAPS and self.random.random() < 0.025:
            return self.fill(choose(TRAPS[letter]), depth)
        if letter == "P":
            return choose(PROGRAMS)
        if letter == "W":
            return self.fill(choose(ACTIVE_WORDS if chance < 0.6 / depth else PLAIN_WORDS), depth)
        if letter == "Q":
            return "'" + self.fill("S", depth).replace("'", "'\\''") + "'"
        if letter == "S":
            return self.fill(choose(STATEMENTS) if chance < 1.1 / depth - 0.15 else "C", depth)
        if letter != "C":
            return letter
        if chance < 0.2:
            return self.fill(choose(WRAPPED), depth)
        parts = [choose(NAMES), *["W"] * self.random.randint(0, 2), *([choose(REDIRECTS)] if chance > 0.85 else [])]
        return self.fill(" ".join(parts), depth - 1)


class Sandbox:
    """Runs lines in real bash, and reports the programs that they started."""

    def __init__(self, folder):
        self.work = folder / "work"
        stubs = folder / "stubs"
        stubs.mkdir()
        for name, action in (dict.fromkeys(PROGRAMS, "") | ACTIONS).items():
            (stubs / name).write_text(f'#!{BASH}\nrecord {name} "$@"\n{action}\n')
            (stubs / name).chmod(0o755)
        (folder / "startup").write_text(f'{RECORD}\ncommand_not_found_handle() {{ record "$@"; return 127; }}\n')
        self.environment = {"PATH": str(stubs), "HOME": "home", "BASH_ENV": str(folder / "startup")}
        self.environment |= {"x": "p7", "z": "x[$(p8)]"}

    def run(self, line):
        assert "/" not in line and "cd" not in line
        shutil.rmtree(self.work, ignore_errors=True)
        self.work.mkdir()
        (self.work / "i").write_text("p9\n")
        (self.work / "p6").touch()
        reading, writing = os.pipe()
        process = subprocess.Popen(
            ["bash", "--norc", "-c", "--", line],
            executable=BASH,
            cwd=self.work,
            env=self.environment | {"LOG": str(writing)},
            pass_fds=[writing],
            start_new_session=True,
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL),
        )
        os.close(writing)
        # Noise can make a loop endless. The log ends when the last process does, background jobs included.
        watchdog = threading.Timer(3, os.killpg, [process.pid, signal.SIGKILL])
        watchdog.start()
        with open(reading, "rb") as log:
            records = os.fsdecode(log.read()).split("\0")[:-1]
        watchdog.cancel()
        process.wait()
        return [record.replace("\x1e", "\n").split("\x1f") for record in records]


def is_reported(ran, commands):
    """Whether a program that ran is listed. A stub's arguments must be listed too, unless one of them expands."""
    program = ran[0].rpartition("/")[2]
    listed = [command for command in commands if command["program"] == program]
    return any(program not in PROGRAMS or each["expansions"] or each["words"] == ran for each in listed)


def compare(count, seed):
    """Return the counts of what was seen, and each line that ran a program which `commands` left out."""
    read = cel.compile("parses(line) ? commands(line) : null")
    generator = Generator(seed)
    counts = Counter()
    missed = []
    with tempfile.TemporaryDirectory() as folder:
        sandbox = Sandbox(Path(folder))
        for _ in range(count):
            line = generator.line()
            ran = sandbox.run(line)
            commands = read({"line": line})
            counts["unknown" if commands is None else "known"] += 1
            if commands is not None:
                counts["programs"] += len(ran)
                missed += [(line, each) for each in ran if not is_reported(each, commands)]
    return counts, missed


if __name__ == "__main__":
    counts, missed = compare(int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0)
    print(*missed, dict(counts), f"{len(missed)} missed", sep="\n")
    sys.exit(bool(missed))
