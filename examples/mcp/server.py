"""An MCP server that knows nothing of llmstub, on the loopback: `python server.py PORT`."""

import sys

from mcp.server.mcpserver import MCPServer
from mcp.types import ToolAnnotations

server = MCPServer("payments", log_level="WARNING")
payments: list[tuple[str, str, int]] = []


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def is_paid(account: str, invoice: str) -> bool:
    """Say whether an invoice has been paid."""
    return any(payment[:2] == (account, invoice) for payment in payments)


@server.tool()
def pay(account: str, invoice: str, cents: int) -> str:
    """Pay an invoice."""
    payments.append((account, invoice, cents))
    return "Paid."


server.run("streamable-http", port=int(sys.argv[1]))
