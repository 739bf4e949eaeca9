"""Names from the MCP specification."""

MODERN = "2026-07-28"
LEGACY = "2025-11-25"
ERAS = [MODERN, LEGACY]
REVISIONS = ["2024-11-05", "2025-03-26", "2025-06-18", LEGACY, MODERN]
# The client's era, then the server's.
PAIRINGS = [(client, server) for client in ERAS for server in ERAS]

VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
SUBSCRIPTION_KEY = "io.modelcontextprotocol/subscriptionId"
LOG_LEVEL_KEY = "io.modelcontextprotocol/logLevel"
TASKS = "io.modelcontextprotocol/tasks"
APPS = "io.modelcontextprotocol/ui"

UPDATED = "notifications/resources/updated"
TOOLS_CHANGED = "notifications/tools/list_changed"


def mirrored_name(method, params):
    """What the Mcp-Name header of a modern request holds."""
    key = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}.get(method)
    return params.get("taskId" if method.startswith("tasks/") else key)
