"""As much of Stripe as agent.py needs, on the loopback: `python service.py PORT`.

It keeps each account's refunds apart, and honours idempotency keys.
"""

import json
import sys
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

accounts: dict[str, dict[str, Any]] = defaultdict(dict)


class Refunds(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        charge = dict(parse_qsl(urlsplit(self.path).query))["charge"]
        refunds = accounts[self.headers["Stripe-Account"]].values()
        self.answer({"object": "list", "data": [r for r in refunds if r["charge"] == charge]})

    def do_POST(self) -> None:
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        refunds = accounts[self.headers["Stripe-Account"]]
        refund = {"object": "refund", "id": f"re_{len(refunds) + 1}", "status": "succeeded", **form}
        self.answer(refunds.setdefault(self.headers["Idempotency-Key"], refund))

    def answer(self, body: object) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


HTTPServer(("127.0.0.1", int(sys.argv[1])), Refunds).serve_forever()
