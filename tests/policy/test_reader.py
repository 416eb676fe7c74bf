from datetime import timedelta
from pathlib import Path

import pytest

from policyengine import Settings
from policyengine.authoring.lint import lint
from policyengine.errors import Finding, PolicyError
from policyengine.policy import load, parse_duration, read_yaml

EXAMPLE = Path(__file__).parent / "example.yaml"


@pytest.fixture
def read(tmp_path):
    def from_text(text):
        (tmp_path / "a.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_yaml(tmp_path / "a.yaml")

    return from_text


def test_scalars_follow_yaml_1_2(read):
    text = "[no, on, 17:30, 02142, 0o17, 0x1F, 1_000, 2027-01-02, 1e3, ~, TRUE, '5', 12345678901234567890]"
    values = ["no", "on", "17:30", 2142, 15, 31, "1_000", "2027-01-02", 1000.0, None, True, "5", 12345678901234567890]
    assert repr(read(text).plain()) == repr(values)


def test_merges_prefer_the_mapping_itself_and_then_the_first(read):
    root = read("a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\n---\n")
    assert root.plain()["c"] == {"x": 3, "y": 1, "z": 2}


def test_any_path_leads_to_its_place_or_the_nearest(read):
    root = read("cases:\n  - name: a\n  - name: b\n")
    assert root.at("cases", 1, "name").place.endswith(":3:11")
    assert root.at("cases", 1, "name", key=True).place.endswith(":3:5")
    assert root.at("cases", 1, "absent").place.endswith(":3:5")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_means_the_same_however_it_was_saved(encoding, newline, tmp_path, tools):
    path, text = tmp_path / "policy.yaml", "# 在庫 😀\n" + EXAMPLE.read_text()
    path.write_text(text, encoding=encoding, newline=newline)
    assert load(path, tools).digest == load(EXAMPLE, tools).digest

    path.write_text(text.replace("args.delta", "args.detla"), encoding=encoding, newline=newline)
    assert [(f.line, f.column) for f in lint(path, tools) if f.severity == "error"] == [(10, 24)]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(100))
REFUSED = {
    "alias bomb": (BOMB, "too-large"),
    "depth by aliases": (CHAIN, "too-large"),
    "depth": ("[" * 500 + "]" * 500, "too-large"),
    "size": ("#" * (17 << 20), "too-large"),
    "an alias of itself": ("&a [*a]", "yaml-alias"),
    "a long number": ("9" * 5000, "bad-value"),
    "Latin-1": ("a: 1\nb: café".encode("latin-1"), "encoding"),
    "a rule hidden in a comment": ("a: 1 # \u2028b: 2", "encoding"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_file_that_cannot_be_read_safely_is_refused(read, case):
    text, code = REFUSED[case]
    with pytest.raises(PolicyError) as caught:
        read(text)
    assert [finding.code for finding in caught.value.findings] == [code]


def test_durations_need_a_unit_and_a_sane_size():
    assert [parse_duration(text) for text in ("30s", "1h30m", "1.5d")] == [
        timedelta(seconds=s) for s in (30, 5400, 129600)
    ]
    for text in ("15", "15 m", "-1s", "0s", "5ms", "99999d"):
        with pytest.raises(ValueError, match="duration"):
            parse_duration(text)


def test_carets_stay_under_the_mistake_whatever_comes_before_it():
    finding = Finding("a.yaml", 7, 6, "error", "x", "bad \x1b[2J", "fix it", "\t在庫\x07 oops!", 4)
    assert str(finding).split("\n") == [
        r"a.yaml:7:6 error[x]: bad \u001b[2J",
        r"    7 |     在庫\u0007 oops!",
        r"      |                ^^^^ fix it",
    ]


def test_a_long_line_is_cut_around_the_mistake():
    _, excerpt, marker = str(Finding("a", 1, 5001, "error", "x", "m", "", "a" * 5000 + "X" + "b" * 5000)).split("\n")
    assert len(excerpt) < 130 and excerpt[marker.index("^")] == "X"


@pytest.mark.parametrize("value", ["postgresql://ana:hunter2@db: 5432", "*hunter2", "!hunter2", '"hunter2\\q"'])
def test_a_yaml_mistake_in_a_deployment_file_does_not_repeat_the_value(tmp_path, value):
    (config := tmp_path / "policyengine.yaml").write_text(f"store: {value}\n")
    with pytest.raises(PolicyError, match="put the value in quotes") as raised:
        Settings.load(config)
    assert "hunter2" not in str(raised.value)
