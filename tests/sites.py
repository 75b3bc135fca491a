"""A web server for a trust list."""

import hashlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Site(ThreadingHTTPServer):
    """Serves `content` with a tag, or an error if there is none."""

    content, unchanged = None, 0

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content, self.server.asked = self.server.content, self.path
            tag = f'"{hashlib.sha256(content or b"").hexdigest()}"'
            is_same = self.headers["If-None-Match"] == tag
            self.server.unchanged += is_same
            self.send_response(503 if content is None else 304 if is_same else 200)
            self.send_header("ETag", tag)
            self.end_headers()
            self.wfile.write(b"" if is_same else content or b"")

        def log_message(self, *_):
            pass

    request_queue_size = 64
