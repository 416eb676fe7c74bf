import json
import time

from policyengine.cli import main


def eventually(check):
    deadline = time.monotonic() + 40
    while not (value := check()):
        assert time.monotonic() < deadline, "it never became true"
        time.sleep(0.02)
    return value


def command(capsys, host, *words):
    """Run an operator's command on a host's store and log. Returns its exit code and what it printed."""
    config = host.folder / "policyengine.json"
    config.write_text(json.dumps({"store": host.store, "audit": str(host.log), "policy": str(host.policy)}))
    capsys.readouterr()
    code = main([*map(str, words), "--config", str(config)])
    printed = capsys.readouterr()
    return code, printed.out + printed.err
