"""A small shop for an agent to work in. No rule keeps `send_email` or `refund` from running twice: the loop must."""

from policyengine import Engine, ToolError

POLICY = """
version: 1
name: shop
budgets:
  steps: 6
defer:
  rare:
    tools: export_orders
    mode: always
scopes:
  shop:
    tools: [lookup, send_email, refund, charge, crash, export_orders]
  admin:
    tools: close_shop
deny:
  huge:
    tools: refund
    when: args.amount > 10000
    message: Too much.
approve:
  large:
    tools: refund
    when: args.amount > 100
    by: approver.id != session.user
    message: Refund ${args.amount}?
idempotency:
  once:
    tools: charge
    key: args.order
    inject: key
state:
  looked-up:
    tools: lookup
    into: orders
    key: args.order
    value: result.total
limits:
  known-orders:
    tools: charge
    when: args.order in state.orders
    max: 1
    message: One charge only.
"""


def definition(name, description, **kinds):
    properties = {argument: {"type": kind} for argument, kind in kinds.items()}
    schema = {"type": "object", "properties": properties, "required": list(kinds)}
    return {"name": name, "description": description, "input_schema": schema}


TOOLS = [
    definition("lookup", "Look an order up.", order="string"),
    definition("send_email", "Send an email.", to="string"),
    definition("refund", "Refund money.", amount="integer"),
    definition("charge", "Charge for an order.", order="string", key="string"),
    definition("crash", "Fail."),
    definition("export_orders", "Export the orders as a spreadsheet."),
    definition("close_shop", "Close the shop."),
]


class Shop:
    def __init__(self, folder):
        self.folder, self.effects, self.engines = folder, [], []
        (folder / "policy.yaml").write_text(POLICY)

    def functions(self):
        def lookup(order: str):
            """Look an order up."""
            if order == "missing":
                raise ToolError("There is no such order.")
            return {"order": order, "total": 30}

        def send_email(to: str):
            """Send an email."""
            self.effects.append(("email", to))
            return f"Sent to {to}."

        def refund(amount: int):
            """Refund money."""
            self.effects.append(("refund", amount))
            return f"Refunded {amount}."

        def charge(order: str, key: str):
            """Charge for an order."""
            self.effects.append(("charge", order, key))
            return f"Charged {order}."

        def crash():
            """Fail."""
            raise RuntimeError("the password is hunter2")

        def export_orders():
            """Export the orders as a spreadsheet."""
            return "orders.csv"

        def close_shop():
            """Close the shop."""
            self.effects.append(("closed",))

        return [lookup, send_email, refund, charge, crash, export_orders, close_shop]

    def engine(self, tools=TOOLS, handlers=(), **options):
        """A new worker on the shop's store."""
        handlers = {function.__name__: function for function in self.functions()} | dict(handlers)
        where = {"store": f"sqlite:///{self.folder}/store.db", "audit": str(self.folder / "audit.jsonl")}
        self.engines.append(
            Engine.load(self.folder / "policy.yaml", tools=tools, handlers=handlers, **where, **options)
        )
        return self.engines[-1]


def open_session(engine):
    return engine.session("chat", user="ana", scopes={"shop"})
