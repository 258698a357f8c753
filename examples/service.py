"""A small scoring service, which gives each score with the features that raised it most.

python examples/service.py models/titanic.pkl sample_data/titanic.csv 8000

Then POST one row as a JSON object. It listens on this machine only, and has no authentication.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from xplain_cli import Explainer, XplainError


def answer(explainer: Explainer, row: dict) -> dict:
    record = explainer.explain(row).to_dict()
    raising = [each for each in record["contributions"] if each["contribution"] > 0]
    return {"class": record["class"], "score": record["prediction"], "reasons": raising[:3]}


def make_server(explainer: Explainer, port: int) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            try:
                row = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
                if not isinstance(row, dict):  # A text would be taken for a file's path.
                    raise ValueError("Send one row, as a JSON object.")
                status, body = 200, answer(explainer, row)
            except (ValueError, XplainError) as error:
                status, body = 400, {"error": str(error)}
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    model, background, port = sys.argv[1:]
    make_server(Explainer(model, background), int(port)).serve_forever()
