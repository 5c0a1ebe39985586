"""What the tests' mock mirrors of the Hub have in common."""

from http.server import BaseHTTPRequestHandler


class Handler(BaseHTTPRequestHandler):
    """A subclass defines `do_GET`, which ends by calling `reply`."""

    def reply(self, status, headers, body):
        self.send_response(status)
        for key, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()

    def log_message(self, *arguments):
        pass
