"""The mock server's stdio process: says who it is, then relays bytes to and from the test."""

import json
import os
import socket
import sys
import threading


def relay_replies():
    while chunk := connection.recv(1 << 16):
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()
    os._exit(0)


connection = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
about = {"pid": os.getpid(), "env": dict(os.environ), "cwd": os.getcwd(), "args": sys.argv[2:]}
connection.sendall(json.dumps(about).encode() + b"\n")
threading.Thread(target=relay_replies, daemon=True).start()
while chunk := os.read(0, 1 << 16):
    connection.sendall(chunk)
os._exit(0)
