"""An OpenAI-compatible server on loopback, that answers by a function of the test's."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


def by_last_word(asked):
    """Stated, if a passage has the statement's last word."""
    word = asked["statement"].rstrip(".").split()[-1]
    quote = next((passage for passage in asked["passages"] if word in passage), "")
    return {"finding": "stated" if quote else "not mentioned", "quote": quote}


@contextmanager
def mock_judge(reply=by_last_word):
    """`reply` gives the model's JSON, its raw text, a whole body as bytes, or an HTTP status."""
    state = SimpleNamespace(reply=reply, asked=[], busy=0, busiest=0)
    lock = threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            assert request["response_format"]["json_schema"]["strict"]
            asked = json.loads(request["messages"][-1]["content"])
            with lock:
                state.asked.append(asked)
                state.busy += 1
                state.busiest = max(state.busiest, state.busy)
            answer = state.reply(asked)
            with lock:
                state.busy -= 1
            content = answer if isinstance(answer, str | int | bytes) else json.dumps(answer)
            if not isinstance(body := content, bytes):
                body = json.dumps({"choices": [{"message": {"content": content}}]}).encode()
            with suppress(OSError):  # the client has given up
                self.send_response(answer if isinstance(answer, int) else 200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Retry-After-Ms", "1")
                self.send_header("Location", f"{state.url}/elsewhere")
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128  # past its usual five, a connection waits a second

    with Server(("127.0.0.1", 0), Handler) as server:
        state.url = f"http://127.0.0.1:{server.server_port}/v1"
        state.settings = {"judge.url": state.url, "judge.model": "mock"}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield state
        finally:
            server.shutdown()
