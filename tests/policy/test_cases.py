"""Runs `cases/*.txt`.

`=== title` starts a case and `--- name` a file in it. A case with no file name holds sections of one policy. A line
such as `~   ^^^ error[code] words` expects that finding on the line above, at the carets, with the words in its text.
No other finding may appear, except advice on coverage in a case that expects none.
"""

import re
from pathlib import Path

import pytest

from policyengine.authoring.lint import lint

MARKER = re.compile(r"[~^] *\^* (error|warning)\[([\w-]+)\] ?(.*)")
COVERAGE = {"unscoped-tool", "no-approval", "no-idempotency"}


def cases():
    for file in sorted((Path(__file__).parent / "cases").glob("*.txt")):
        for case in file.read_text(encoding="utf-8").split("=== ")[1:]:
            title, _, body = case.partition("\n")
            yield pytest.param(body, id=f"{file.stem}: {title}")


@pytest.mark.parametrize("body", list(cases()))
def test_findings_have_the_marked_codes_and_places(body, tmp_path, tools):
    files, expected = {}, {}
    for line in (body if body.startswith("--- ") else "--- policy.yaml\nversion: 1\nname: shop\n" + body).split("\n"):
        if line.startswith("--- "):
            lines = files[file := line[4:]] = []
        elif marker := MARKER.fullmatch(line):
            expected[file, len(lines), line.index("^") + 1, marker[1], marker[2]] = marker[3]
        else:
            lines.append(line)
    for file, lines in files.items():
        (tmp_path / file).write_text("\n".join(lines), encoding="utf-8")

    unasked = COVERAGE - {code for *_, code in expected}
    findings = [finding for finding in lint(tmp_path, tools) if finding.code not in unasked]

    places = [(Path(f.file).name, f.line, f.column, f.severity, f.code) for f in findings]
    assert places == sorted(expected), "\n".join(map(str, findings))
    for place, finding in zip(places, findings, strict=True):
        assert expected[place] in f"{finding.message} {finding.hint}"
