"""A fake of W&B's server, with as much of its protocol as the real client needs."""

import gzip
import json
import re
from collections import defaultdict
from http.server import BaseHTTPRequestHandler

KEY = "a" * 40


class WandbServer:
    """Holds what the client sent. ``handler`` is the class for an HTTP server to run."""

    def __init__(self):
        self.requests = []  # the path of each
        self.bodies = []
        self.runs = {}  # by id: the fields that the client set
        self.history = defaultdict(list)  # by id
        self.summary = defaultdict(dict)  # by id
        self.exit_codes = {}  # by id, for the runs that have finished
        self.views = []
        self.jobs = []  # the commands for an agent
        self.failing = None  # requests whose path holds this text are answered with 503
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                if self.headers.get("Content-Encoding") == "gzip":
                    body = gzip.decompress(body)
                server.requests.append(self.path)
                server.bodies.append(body)
                if server.failing and server.failing in self.path:
                    self.send_error(503)
                    return
                response = json.dumps(server.build_response(self.path, body)).encode()
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(response)))
                self.end_headers()
                self.wfile.write(response)

        self.handler = Handler

    def build_response(self, path, body):
        if path.endswith("/file_stream"):
            self.store_stream(path.split("/")[-2], json.loads(body))
        elif path.endswith("/graphql"):
            request = json.loads(body)
            return {"data": self.execute_graphql(request["query"], request.get("variables") or {})}
        return {}

    def store_stream(self, run_id, request):
        files = request.get("files", {})
        for line in files.get("wandb-history.jsonl", {}).get("content", []):
            self.history[run_id].append(json.loads(line))
        for line in files.get("wandb-summary.json", {}).get("content", []):
            self.summary[run_id] = json.loads(line)
        if request.get("complete"):
            self.exit_codes[run_id] = request.get("exitcode", 0)

    def execute_graphql(self, query, variables):
        operation = re.search(r"(?:query|mutation)\s+(\w+)", query)[1].lower()
        if operation == "upsertbucket":
            run_id = variables.get("name") or variables["id"]
            given = {key: value for key, value in variables.items() if value is not None}
            self.runs[run_id] = self.runs.get(run_id, {}) | given
            return {"upsertBucket": {"bucket": self.describe_run(run_id), "inserted": True}}
        if operation == "runresumestatus":
            known = variables["name"] in self.runs
            return {"model": {"bucket": self.describe_run(variables["name"]) if known else None}}
        if operation == "createagent":
            return {"createAgent": {"agent": {"id": "agent"}}}
        if "agentHeartbeat" in query:
            commands, self.jobs = self.jobs[:1], self.jobs[1:]
            return {"agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(commands)}}
        if "upsertView" in query:
            self.views.append(variables)
            view = {"id": "1", "name": "nw-a-v", "updatedAt": "2027-01-01T00:00:00"}
            return {"upsertView": {"view": view}}
        if "createRunFiles" in query:
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}
        return {"viewer": {"id": "1", "entity": "e", "username": "e", "teams": {"edges": []}}}

    def describe_run(self, run_id):
        history = self.history[run_id]
        return {
            "id": run_id,
            "name": run_id,
            "displayName": self.runs[run_id].get("displayName", run_id),
            "project": {"id": "1", "name": "p", "entity": {"id": "1", "name": "e"}},
            "config": self.runs[run_id].get("config", "{}"),
            "wandbConfig": '{"t": 1}',
            "summaryMetrics": json.dumps(self.summary[run_id]),
            "historyLineCount": len(history),
            "historyTail": json.dumps([json.dumps(row) for row in history[-1:]]),
            "eventsLineCount": 0,
            "eventsTail": "[]",
            "logLineCount": 0,
        }

    def get_epochs(self, run_id):
        return [row["epoch"] for row in self.history[run_id] if "train/loss" in row]
