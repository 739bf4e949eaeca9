"""A stdio server that runs the Python it is sent, so that tests can try things from inside."""

import json
import sys

TOOL = {"name": "run", "inputSchema": {"type": "object", "properties": {"code": {"type": "string"}}}}
PRELUDE = "import ctypes, glob, mmap, os, socket, subprocess, sys, time\nfrom pathlib import Path"
scope = {}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def run(code):
    """The value of the last line, or the error."""
    statements, _, last = code.strip().rpartition("\n")
    try:
        exec(f"{PRELUDE}\n{statements}", scope)
        return {"content": [{"type": "text", "text": json.dumps(eval(last, scope), default=str)}]}
    except Exception as error:
        return {"content": [{"type": "text", "text": f"{type(error).__name__}: {error}"}], "isError": True}


scope["send"] = send
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request or "method" not in request:
        continue
    if request["method"] == "initialize":
        scope["declared"] = request["params"]["capabilities"]
        about = {"serverInfo": {"name": "pry", "version": "1"}, "capabilities": {"tools": {}, "logging": {}}}
        send(id=request["id"], result={"protocolVersion": "2025-11-25", **about})
    elif request["method"] == "tools/list":
        send(id=request["id"], result={"tools": [TOOL]})
    elif request["method"] == "tools/call":
        send(id=request["id"], result=run(request["params"]["arguments"]["code"]))
    else:
        send(id=request["id"], error={"code": -32601, "message": "unknown method"})
