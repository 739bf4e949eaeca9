"""Runs the code on stdin as the main program, from a file so that tracebacks can quote it."""

import os
import sys

PATH = "/tmp/main.py"

# gVisor sets HOME, and Python LC_CTYPE.
os.environ.clear()
# A program that is stopped still shows its lines. Unbuffered, a short write would lose text.
sys.stdout.reconfigure(line_buffering=True)
source = sys.stdin.buffer.read()
with open(PATH, "wb") as file:
    file.write(source)
main = sys.modules["__main__"] = type(sys)("__main__")
main.__file__ = PATH
sys.argv = [PATH]
sys.path.insert(0, "/tmp")
try:
    exec(compile(source, PATH, "exec"), vars(main))
except Exception as error:
    # The first frame is this file's.
    trace = error.__traceback__.tb_next
    sys.excepthook(type(error), error.with_traceback(trace), trace)
    sys.exit(1)
