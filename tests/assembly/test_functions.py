from __future__ import annotations

import asyncio
import dataclasses
import enum
import json
import subprocess
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Unpack
from uuid import UUID

import pytest
from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field, HttpUrl, StringConstraints
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from policyengine import PolicyError, ToolError
from policyengine.catalog import Catalog
from tests.assembly.helpers import assert_accepted, tool

if TYPE_CHECKING:
    from sqlite3 import Connection

ID = "6f1c0a52-9d3b-4e7a-8c21-abcdef012345"


class Speed(enum.Enum):
    FAST = "fast"


class Options(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)
    force_delete: bool = False


class Loose(BaseModel, extra="allow"):
    force: bool = Field(False, validation_alias=AliasChoices("force", "f"))


@dataclasses.dataclass
class Order:
    id: str
    total: Decimal


def refund(order_id: UUID, amount: Decimal, reason: Literal["late", "broken"] = "late") -> Order:
    """Refund an order.

    The money goes to the original card.

    Args:
        order_id: The order's id.
        amount: In euros.
    """
    return Order(str(order_id), amount)


def taking(hint):
    """Return the handler of a function with one parameter of this type, which it returns."""

    def echo(value):
        return value

    echo.__annotations__ = {"value": hint}
    return Catalog.parse([echo]).handlers["echo"]


@pytest.fixture
def call(load):
    def call(functions, name, args, policy=""):
        return load(functions, policy).session(user="ana").call(name, args)

    return call


def test_a_definition_comes_from_the_hints_and_the_docstring(load):
    [sent] = load([refund]).session(user="ana").tools()
    assert sent["description"] == "Refund an order.\n\nThe money goes to the original card."
    assert sent["input_schema"]["required"] == ["order_id", "amount"]
    assert sent["input_schema"]["properties"] == {
        "order_id": {"type": "string", "description": "The order's id.", "format": "uuid"},
        "amount": {"type": "number", "description": "In euros."},
        "reason": {"type": "string", "enum": ["late", "broken"], "default": "late"},
    }
    assert_accepted([sent])


def test_rules_judge_a_function_before_it_runs(call):
    policy = "deny:\n  large: {tools: refund, when: args.amount > 500}\n"
    assert call([refund], "refund", {"order_id": ID, "amount": 500.5}, policy).rule == "deny.large"
    assert call([refund], "refund", {"order_id": ID, "amount": "501"}, policy).rule == "schema"
    assert call([refund], "refund", {"order_id": ID, "amount": 0.1}, policy).result == Order(ID, Decimal("0.1"))


@pytest.mark.parametrize(
    ("hint", "sent", "received"),
    [
        (UUID, ID, UUID(ID)),
        (Speed, "fast", Speed.FAST),
        (date, "2026-03-31", date(2026, 3, 31)),
        (datetime, "2026-03-31T10:00:00Z", datetime.fromisoformat("2026-03-31T10:00:00+00:00")),
        (Annotated[Decimal, Field(gt=0, decimal_places=2)], 12.1, Decimal("12.1")),
        (int, 5.0, 5),
        (float, 5, 5.0),
        (int | str, "5", "5"),
        (Path, "./a/", Path("a")),
        (HttpUrl, "https://example.com", HttpUrl("https://example.com/")),
        (list[Options], [{"forceDelete": True}], [Options(force_delete=True)]),
        (Order | None, {"id": "A", "total": 1}, Order("A", Decimal(1))),
        (dict[int, Speed], {"1": "fast"}, {1: Speed.FAST}),
        (set[Speed], ["fast"], {Speed.FAST}),
        (tuple[int, date], [1, "2026-03-31"], (1, date(2026, 3, 31))),
    ],
)
def test_a_function_gets_values_of_the_types_that_it_declares(hint, sent, received):
    value = taking(hint)(value=sent)
    assert (value, type(value)) == (received, type(received))


@pytest.mark.parametrize(
    ("hint", "sent", "advice"),
    [
        (list[Options], [{"force_delete": True}], r"`value\[0\].force_delete` must be sent as `forceDelete`"),
        (Loose, {"f": True}, "must be sent as `force`"),
        (date, "1700006400", "2023-11-15"),
        (datetime, "1700006400", "2023-11-15"),
        (HttpUrl, "http://0x7f.1/", "http://127.0.0.1/"),
        (Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True)], " PROD", "`prod`"),
        (set[Annotated[str, AfterValidator(str.lower)]], ["PROD"], "`prod`"),
        (dict[int, str], {"01": "a"}, "`01`"),
        (UUID, "A-1", "valid UUID"),
        (Annotated[str, AfterValidator(lambda text: {}[text])], "a", "KeyError"),
    ],
)
def test_a_function_never_gets_a_value_that_rules_did_not_see(hint, sent, advice):
    with pytest.raises(ToolError, match=advice):
        taking(hint)(value=sent)


def test_a_failed_conversion_is_a_definite_failure(call):
    outcome = call(
        [refund], "refund", {"order_id": "A-1", "amount": 1}, "idempotency:\n  k: {tools: '*', key: call.digest}"
    )
    assert outcome.status == "failed"
    assert "nothing was run: `order_id`" in outcome.text


def test_methods_partials_and_async_functions_mix_with_json_under_servers(call):
    class Shop:
        async def stock(self, sku: str, /, limit: int = 2):
            await asyncio.sleep(0)
            return [sku] * limit

    def query(db: Connection, sql: str, *, tenant: str) -> Connection:
        """Run a query."""
        return [db, sql, tenant]

    tools = {"shop": [Shop().stock, tool("other")], "": [partial(query, "db", tenant="acme")]}
    catalog = Catalog.parse(tools)
    assert (list(catalog.tools), list(catalog.handlers)) == (
        ["query", "shop__other", "shop__stock"],
        ["query", "shop__stock"],
    )
    assert (catalog.tools["query"].arguments, catalog.tools["query"].description) == ({"sql"}, "Run a query.")
    assert call(tools, "shop__stock", {"sku": "a"}).result == ["a", "a"]
    assert call(tools, "query", {"sql": "s"}).result == ["db", "s", "acme"]


def test_the_model_cannot_override_what_a_partial_binds(call):
    def search(tenant: str, from_: Annotated[str, Field(alias="from")] = "", **filters: str):
        return [tenant, from_, filters]

    tools = [partial(search, tenant="acme")]
    assert call(tools, "search", {"from": "a", "color": "red"}).result == ["acme", "a", {"color": "red"}]
    assert [call(tools, "search", {name: "x"}).status for name in ("tenant", "from_")] == ["failed", "failed"]


def test_only_a_return_hint_with_fields_becomes_an_output_schema():
    def text() -> str | Order: ...
    def anything() -> dict: ...
    def orders() -> list[Order]: ...

    tools = Catalog.parse([refund, text, anything, orders]).tools
    assert [name for name in tools if tools[name].output_schema] == ["orders", "refund"]


class Incomplete(BaseModel):
    db: Connection


def incomplete(value: Incomplete): ...
def variadic(*names: str): ...
def unresolved(db: Connection): ...
def unsupported(process: subprocess.Popen): ...


@pytest.mark.parametrize(
    ("tools", "cause"),
    [
        ([variadic], r"test_functions.py:\d+.*`\*names`"),
        ([lambda sku: sku], "define it with `def`"),
        ([unresolved], "`db` cannot be resolved: name 'Connection'"),
        ([incomplete], "'Connection' is not defined"),
        ([unsupported], "no JSON Schema.*Popen"),
        ([Options], "not a function"),
        ([refund, partial(refund, reason="late")], "two tools are named `refund`"),
        ([refund, tool("refund")], "two tools are named `refund`"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused_with_the_cause(tools, cause):
    with pytest.raises(PolicyError, match=cause):
        Catalog.parse(tools)


def test_the_anthropic_sdks_tool_objects_keep_their_definitions(call, tmp_path):
    from anthropic import beta_async_tool, beta_tool
    from anthropic.lib.tools._beta_builtin_memory_tool import BetaLocalFilesystemMemoryTool

    @beta_tool(name="weekday", description="Name the day.")
    def name_day(day: date) -> str:
        return f"{day:%A}"

    @beta_async_tool
    async def double(number: int) -> str:
        return str(2 * number)

    tools = [name_day, double, BetaLocalFilesystemMemoryTool(str(tmp_path))]
    assert Catalog.parse(tools).tools["weekday"].schema == name_day.input_schema
    assert call(tools, "weekday", {"day": "2026-03-31"}).result == "Tuesday"
    assert call(tools, "double", {"number": 2}).result == "4"
    assert call(tools, "memory", {"command": "create", "path": "/memories/a", "file_text": "hi"}).status == "ok"
    assert (tmp_path / "memories/a").read_text() == "hi"


def test_plain_functions_do_not_import_the_anthropic_sdk():
    code = "import sys, json; from policyengine.catalog import Catalog\ndef f(a: int): ...\n"
    code += "print(json.dumps([list(Catalog.parse([f]).tools), 'anthropic' in sys.modules]))"
    assert json.loads(subprocess.check_output([sys.executable, "-c", code])) == [["f"], False]


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    key (int): Which\n        one.",
        "Parameters\n----------\nkey, other : int\n    Which\n    one.",
        ":param key: Which\n    one.\n:type key: int",
        "@param key: Which\n    one.",
    ],
)
@pytest.mark.parametrize("rest", ["This cannot be undone.", "Note:\n    It is slow.", "Notes\n-----\nIt is slow."])
def test_the_text_after_the_parameters_stays_in_the_description(section, rest):
    def delete(key: int): ...

    delete.__doc__ = f"Delete a record.\n\n{section}\n\n{rest}"
    parsed = Catalog.parse([delete]).tools["delete"]
    assert parsed.description == f"Delete a record.\n\n{rest}"
    assert parsed.schema["properties"]["key"]["description"] == "Which\none."


class Page(TypedDict, total=False):
    size: int


class Lenient(BaseModel, extra="ignore"):
    size: int = 1


@pytest.mark.parametrize(
    ("hint", "status"), [(Options, "denied"), (Order, "denied"), (Page, "denied"), (Loose, "ok"), (Lenient, "ok")]
)
def test_a_misspelled_field_is_refused_unless_its_class_sets_extra(call, hint, status):
    def save(value): ...

    save.__annotations__ = {"value": hint}
    required = {"id": "1", "total": 1} if hint is Order else {}
    assert call([save], "save", {"value": required}).status == "ok"
    assert call([save], "save", {"value": {**required, "sise": 5}}).status == status


def test_a_default_may_be_infinite(call):
    def find(max_price: float = float("inf")):
        return str(max_price)

    assert call([find], "find", {}).text == "inf"


def test_an_unbound_method_and_unpacked_keywords_are_refused():
    class Shop:
        def close(self): ...

    def browse(**page: Unpack[Page]): ...

    with pytest.raises(PolicyError, match="method of an instance"):
        Catalog.parse([Shop.close])
    with pytest.raises(PolicyError, match="Unpack"):
        Catalog.parse([browse])


def test_a_module_that_exits_on_import_does_not_pass_the_catalog_check(tmp_path):
    (tmp_path / "app.py").write_text("import sys\nTOOLS = []\nsys.exit(0)\n")
    command = [sys.executable, "-m", "policyengine", "catalog", "tools.json", "--from", "app:TOOLS", "--check"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert "exits when it is imported" in done.stderr


def test_untyped_keywords_accept_further_arguments(call):
    def send(to: str, **extra):
        return extra

    assert call([send], "send", {"to": "ana", "cc": ["ben"]}).result == {"cc": ["ben"]}


@pytest.mark.parametrize("hint", [Iterator[Order], AsyncIterator[Order], AsyncGenerator[Order, None]])
def test_rules_are_checked_against_what_a_generator_yields(load, hint):
    def orders():
        yield Order("A", Decimal(1))

    orders.__annotations__ = {"return": hint}
    with pytest.raises(PolicyError, match="no field `totl`"):
        load([orders], "results: {hide: {tools: orders, drop: [totl]}}")
    session = load([orders], "results: {hide: {tools: orders, drop: [total]}}").session(user="ana")
    assert session.call("orders").result == [{"id": "A"}]
