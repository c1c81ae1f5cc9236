"""A child process for checks, so that a crash or a hang is a finding and not the end of the run."""

import multiprocessing
import os
import signal
import sys
import traceback

from tests.fuzz.checking import Finding, Report


def silence_telemetry():
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    sys.modules["openvino_telemetry"] = None


def _serve(connection):
    silence_telemetry()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while True:
        try:
            function, arguments, keywords = connection.recv()
        except EOFError:
            return
        try:
            connection.send(function(*arguments, **keywords))
        except Exception:
            connection.send(RuntimeError(f"the check itself failed:\n{traceback.format_exc()}"))


class Child:
    """It starts when first needed, and again after it has died."""

    def __init__(self, timeout=60):
        self.timeout = timeout
        self._process = self._connection = None

    def run(self, function, *arguments, **keywords):
        """The Report that `function` returns, or one that says how the process ended."""
        if self._process is None:
            self._start()
        try:
            self._connection.send((function, arguments, keywords))
            if not self._connection.poll(self.timeout):
                self.close()
                return Report([Finding("hung process", f"no answer in {self.timeout} s")])
            result = self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join(5)
            return Report([Finding("dead process", f"exit code {self.close()}")])
        if isinstance(result, Exception):
            raise result
        return result

    def _start(self):
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()

    def close(self):
        """Returns the exit code."""
        process, self._process = self._process, None
        if process is None:
            return None
        process.kill()
        process.join()
        self._connection.close()
        return process.exitcode

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()
