"""What is sent, and what a real success looks like."""

from dataclasses import dataclass

# wrk puts a new number in place of this in every request.
SERIAL = "@serial@"

ARGUMENTS = {
    "order_id": f"order-{SERIAL}",
    "limit": 25,
    "fields": ["status", "items", "shipping_address", "total_cents"],
    "note": "The customer asks where the parcel is and whether it will arrive before Friday.",
}


@dataclass(frozen=True)
class Workload:
    title: str
    server: str
    tool: str | None
    """None lists the server's tools."""
    proof: str
    """Text that only the fixture's whole answer contains."""
    records: int
    """Audit records that each request leaves."""
    target: int | None = None
    """The most CPU time it should take, as a multiple of nginx's."""


WORKLOADS = {
    "small": Workload("`read` call, 200-byte arguments", "orders", "get_order", "End of order.", 1, 3),
    "large": Workload("`read` call, 64 KiB text result", "orders", "read_history", "End of history.", 1, 4),
    "list": Workload("List of 1,000 tools, half filtered out", "catalog", None, "staff_0999", 0, 1),
    "stdio": Workload("Small call to a stdio server", "local", "get_order", "End of order.", 1, 3),
    "minted": Workload("Small call with a minted credential", "minting", "get_order", "End of order.", 1),
    "limits": Workload("Waived `send` call under two limits", "refunds", "update_order", "End of order.", 2),
}

WRITE = Workload("`write` call", "orders", "update_order", "End of order.", 2)
