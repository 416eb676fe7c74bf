"""`python -m policyengine.schemas DIR`: write the schemas and the OpenAPI document."""

import argparse
from pathlib import Path

from policyengine.schemas import schema_files

parser = argparse.ArgumentParser("python -m policyengine.schemas", description="Write the JSON Schemas.")
parser.add_argument("folder", type=Path, metavar="DIR", help="where they go; earlier ones are replaced")
folder = parser.parse_args().folder
try:
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in schema_files().items():
        (folder / name).write_bytes(text.encode())
except OSError as error:
    parser.error(f"cannot write {error.filename}: {error.strerror}")
