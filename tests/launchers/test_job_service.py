"""Cancelling on a Flink cluster, against a loopback server with its two requests."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from beamload.launchers.runners import job_service


def test_a_job_is_cancelled_though_the_cluster_misses_a_request(monkeypatch):
    monkeypatch.setattr(job_service, "_TIMEOUT_SECONDS", 0.5)
    asked, cancelled, over = [], set(), threading.Event()

    class Flink(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            if len(asked) == 1:
                over.wait()
            else:
                self.answer({"jobs": [{"jid": "7", "name": "sum", "state": "RUNNING"}]})

        def do_PATCH(self):
            cancelled.add(self.path)
            self.answer({})

        def answer(self, body):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Flink) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        options = {"job_name": "sum", "flink_master": f"127.0.0.1:{server.server_port}"}
        try:
            job_service.ClusterWatch("flink", options, print).stop()
        finally:
            over.set()
            server.shutdown()
    assert cancelled == {"/jobs/7?mode=cancel"}
