from datetime import datetime, timedelta

import pytest

from policyengine import Engine, PolicyError, Settings


def test_keywords_beat_the_environment_which_beats_the_file(tmp_path, monkeypatch):
    (config := tmp_path / "policyengine.yaml").write_text("retention: 1d\nlease: 1s\nstore_timeout: 1s\naudit: off")
    monkeypatch.setenv("POLICYENGINE_CONFIG", str(config))
    monkeypatch.setenv("POLICYENGINE_LEASE", "2s")
    monkeypatch.setenv("POLICYENGINE_STORE_TIMEOUT", "2s")
    settings = Settings.load(store_timeout="3s")
    assert (settings.retention, settings.audit) == (timedelta(days=1), "off")
    assert (settings.lease.seconds, settings.store_timeout.seconds) == (2, 3)


def test_paths_are_relative_to_the_file_and_variables_expand(local, monkeypatch):
    local.write("")
    text = "\ufeffpolicy: policy.yaml  # café\r\nstore: sqlite:///${NAME}.db\r\naudit: ${LOGS:-logs}/audit.jsonl\r\n"
    (config := local.folder / "policyengine.yaml").write_bytes(text.encode())
    assert Settings.load(config, store="memory").store == "memory"
    monkeypatch.setenv("NAME", "shop")
    monkeypatch.setenv("POLICYENGINE_POLICY", "")
    Engine.load(config=config).close()
    assert (local.folder / "shop.db").exists() and (local.folder / "logs/audit.jsonl").exists()


@pytest.mark.parametrize("word", ["OFF", "Off", "STDERR"])
def test_audit_words_are_never_file_names(tmp_path, word):
    (config := tmp_path / "policyengine.yaml").write_text(f"audit: {word}")
    assert Settings.load(config).audit == Settings.load(audit=word).audit == word.lower()


def test_variables_expand_in_every_section_and_text_stays_as_written(tmp_path, monkeypatch):
    monkeypatch.setenv("NAME", "shop")
    (config := tmp_path / "policyengine.yaml").write_text(
        "audit: logs/$NAME.jsonl\n"
        "lease: ${LEASE:-9s}\n"
        "proxy: {port: '${PORT_TO_USE:-81}', elicitation: false}\n"
        "session: {user: 001234, id: 3.10, facts: {tenant: $NAME, level: 2, vip: true, note: null}}\n"
    )
    settings = Settings.load(config)
    assert (settings.audit, settings.lease.seconds) == (str(tmp_path / "logs/shop.jsonl"), 9)
    assert (settings.proxy.port, settings.proxy.elicitation) == (81, False)
    assert (settings.session.user, settings.session.id) == ("001234", "3.10")
    assert settings.session.facts == {"tenant": "shop", "level": 2, "vip": True, "note": None}


def test_nothing_is_read_from_the_working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "policyengine.yaml").write_text("audit: off")
    (tmp_path / ".env").write_text("POLICYENGINE_AUDIT=off")
    assert Settings.load().audit is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("audit: off\nstoer: memory", [":2:", "did you mean `store`?"]),
        ("store: mysql://ana:hunter2@db/x", [":1:8", "postgresql://"]),
        ("store: sqlite:///var/lib/store.db", [":1:8", "sqlite:////var/lib/store.db"]),
        ("store: ${UNSET_NAME}", [":1:8", "UNSET_NAME is not set"]),
        ("store: sqlite:////", [":1:8", "write `sqlite:///path`"]),
        ("store: sqlite:///~no-such-user/store.db", [":1:8", "home folder", "`~/`"]),
        ("audit: ~no-such-user/audit.jsonl", [":1:8", "home folder"]),
        ("policy: ~no-such-user/shop", [":1:9", "home folder"]),
        ("retention: 30", [":1:12", "such as 30s"]),
        ("search: fuzzy", [":1:9", "'lexical' or 'hybrid'"]),
        ("session: {scopes: {a: b}}", [":1:19", "`session.scopes`"]),
        ("store: $UNSET_NAME", [":1:8", "not set in the environment"]),
        ("audit: No", [":1:8", "`stderr` or `off`"]),
        ("audit: false", [":1:8", "`stderr` or `off`"]),
        ("session: {facts: {zip: 02142}}", [":1:24", "leading zeros"]),
        ("servers: {}\nmcpServers: {}", [":1:1", "another name for `mcpServers`"]),
        ("- a", [":1:1", "is a mapping"]),
    ],
)
def test_a_bad_setting_names_its_place_and_fix(tmp_path, text, expected):
    (config := tmp_path / "policyengine.yaml").write_text(text)
    with pytest.raises(PolicyError) as caught:
        Settings.load(config)
    assert all(part in str(caught.value) for part in expected), caught.value
    assert "hunter2" not in str(caught.value)


def test_a_misspelled_variable_is_an_error_but_kubernetes_names_are_not(monkeypatch):
    monkeypatch.setenv("POLICYENGINE_SERVICE_HOST", "service")
    monkeypatch.setenv("POLICYENGINE_PORT", "tcp://service:80")
    monkeypatch.setenv("POLICYENGINE_STOER", "memory")
    with pytest.raises(PolicyError, match="did you mean POLICYENGINE_STORE") as caught:
        Settings.load()
    assert len(caught.value.findings) == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"audit": "/dev/null/audit.jsonl"}, "`audit`: the audit log cannot be written"),
        ({"store": "sqlite:////dev/null/store.db"}, "`store`: the store is unavailable"),
        ({"audit": "~no-such-user/audit.jsonl"}, "`audit`: the home folder"),
        ({"clock": datetime.now}, "aware datetime"),
        ({"retension": "1d"}, "did you mean `retention`?"),
    ],
)
def test_load_refuses_what_it_cannot_use(local, options, expected):
    with pytest.raises(PolicyError, match=expected):
        local.load("", **options)
