import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
HOST = """
import policyengine
assert "site" in policyengine.__file__, policyengine.__file__
engine = policyengine.Engine.load("shop", handlers={"get_order": lambda order_id: "shipped"})
print(engine.session(user="ana", scopes=["tools:read"]).call("get_order", {"order_id": "A-1"}).text)
"""


def test_the_wheel_holds_every_file_and_works_outside_the_checkout(tmp_path, monkeypatch):
    def python(*words):
        return subprocess.run([sys.executable, *words], cwd=tmp_path, check=True, capture_output=True, text=True).stdout

    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    [wheel] = tmp_path.glob("agent_policyengine-*.whl")
    files = {file for file in (ROOT / "policyengine").rglob("*") if file.is_file() and file.suffix != ".pyc"}
    with zipfile.ZipFile(wheel) as archive:
        assert {file.relative_to(ROOT).as_posix() for file in files} <= set(archive.namelist())

    shutil.unpack_archive(wheel, tmp_path / "site", "zip")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    python("-m", "policyengine", "init", "shop")
    python("-m", "policyengine", "lint", "--strict", "shop")
    assert "get_order" in python("-m", "policyengine", "plan", "shop")
    assert python("-c", HOST) == "shipped\n"
