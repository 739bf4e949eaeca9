"""A shop with orders, the people who answer its holds, and the agent's side of a hold."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

from support.client import fetch
from support.machine import eventually
from support.mock import text_result

PASSWORD = "correct horse battery staple"
ORDERS = {
    "A-1": {"id": "A-1", "tenant": "acme", "captured_cents": 20000, "customer": "Zebedee Quill"},
    "A-2": {"id": "A-2", "tenant": "acme", "captured_cents": 1000, "customer": "Ada"},
    "G-1": {"id": "G-1", "tenant": "globex", "captured_cents": 20000, "customer": "Gus"},
}
PER_ORDER = {"per": ["user.tenant", "facts.order.id"], "sum": "args.amount_cents"}


class Person:
    """A local login, at the admin API of a running gateway."""

    def __init__(self, gateway, name, *roles, tenant="acme", link=None):
        self.gateway = gateway
        options = [("--role", role) for role in roles] + [("--tenant", tenant), ("--link", link)]
        flags = [word for option in options if option[1] for word in option]
        gateway.run("user", "add", name, *flags, "--password-stdin", input=PASSWORD)
        reply = post(gateway, "/api/login", {"name": name, "password": PASSWORD})
        assert reply.status == 200, reply
        self.token = reply.message["token"]

    def answer(self, verb, hold, **body):
        """Whether the gateway took the answer."""
        reply = post(self.gateway, f"/api/holds/{hold}/{verb}", body, self.token)
        assert reply.status in (200, 403, 404, 409), reply
        return reply.status == 200

    def approve(self, hold):
        return self.answer("approve", hold)

    def run(self, hold, until="done"):
        """Approves, and waits for what comes of it."""
        assert self.approve(hold)
        wait_for_state(self.gateway, hold, until)


class Gate:
    """A handler that keeps each call waiting until `open()`."""

    def __init__(self, then=lambda _: text_result("Refunded.")):
        self.arrived = 0
        self._then = then
        self._opened = threading.Event()

    def __call__(self, call):
        self.arrived += 1
        self._opened.wait(30)
        return self._then(call)

    def wait(self):
        eventually(lambda: self.arrived, interval=0.005)

    def open(self):
        self._opened.set()


def hold_refunds(gateway, shop, **holds):
    """Makes `refund` a `send`, and repeated calls quick to give up."""
    gateway.config["servers"]["shop"]["tools"]["refund"] = {"tier": "send"}
    gateway.config["holds"] = {"wait": "100ms"} | holds
    shop.handlers["refund"] = lambda _: text_result("Refunded.")


def look_up_orders(gateway, shop):
    """Gives `refund` its order as a fact. Returns the orders, which the test may change."""
    orders = {name: dict(order) for name, order in ORDERS.items()}

    def get_order(call):
        order = orders.get(call.arguments["order_id"].upper())
        if not order:
            return text_result("No such order.") | {"isError": True}
        return text_result("An order.") | {"structuredContent": order}

    shop.handlers["get_order"] = get_order
    facts = {"order": {"tool": "get_order", "args": {"order_id": "args.order_id"}}}
    gateway.config["servers"]["shop"]["tools"].setdefault("refund", {})["facts"] = facts
    return orders


def add_limit(gateway, name, **fields):
    limit = {"name": name, "tools": ["shop.refund"]} | fields
    gateway.config.setdefault("limits", []).append(limit)
    return limit


def refund(client, cents=100, order="A-1", **params):
    return client.call("shop__refund", {"order_id": order, "amount_cents": cents}, **params)


def begin_refund(client, cents=100, order="A-1"):
    return client.begin_call("shop__refund", {"order_id": order, "amount_cents": cents})


def refunds(shop):
    """The amount of each refund that reached the shop."""
    return [call.arguments["amount_cents"] for call in shop.calls if call.params["name"] == "refund"]


def held(reply):
    """The hold that a reply says is pending."""
    assert reply.decision.get("outcome") == "pending", reply
    return reply.decision["hold"]


def reason(reply):
    return reply.decision.get("reason")


def all_holds(gateway):
    lines = gateway.run("holds", "list", "--all", "--json").stdout.splitlines()
    return {hold["id"]: hold for hold in map(json.loads, lines)}


def state(gateway, hold):
    return all_holds(gateway)[hold]["state"]


def wait_for_state(gateway, hold, wanted):
    eventually(lambda: state(gateway, hold) == wanted)


def events(gateway, hold):
    return [record["event"] for record in gateway.records(kind="hold", hold=hold)]


def at_once(actions):
    """Runs every action on a thread of its own, all released together."""
    start = threading.Barrier(len(actions))

    def run(action):
        start.wait()
        return action()

    with ThreadPoolExecutor(len(actions)) as pool:
        return list(pool.map(run, actions))


def post(gateway, path, body, token=None):
    headers = {"Content-Type": "application/json", "Authorization": token and f"Bearer {token}"}
    return fetch(gateway.url + path, "POST", json.dumps(body), headers)
