"""Clients of the Open Inference Protocol: one request at a time to check answers, and two load generators."""

import json
import re
import subprocess
from contextlib import closing
from http.client import HTTPConnection

import numpy as np

from benchmarks.server_peers import DATATYPES, HOST

JSON_LENGTH = "Inference-Header-Content-Length"
# As in `load.closed_loop`, clients stop sending when the time is up, and every answer is awaited. wrk by itself
# would abandon the last requests, whose work would go uncounted and slow the next server's run.
WRK_SCRIPT = """
local ffi = require("ffi")
ffi.cdef("typedef struct { long s, us; } moment; int gettimeofday(moment *, void *);")
local moment, requests, answered, start, deadline = ffi.new("moment"), {}, 0
local sent = -1 -- wrk asks for one request only to inspect it

local function now()
  ffi.C.gettimeofday(moment, nil)
  return tonumber(moment.s) + tonumber(moment.us) / 1e6
end

function init(arguments)
  local file = io.open(arguments[1], "rb")
  for size in file:lines() do requests[#requests + 1] = file:read(tonumber(size)) end
  start = now()
  deadline = start + tonumber(arguments[2])
end

function request()
  if now() >= deadline and answered < sent then return "" end
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function response(status, headers, body)
  answered = answered + 1
  if status ~= 200 then
    print("The server answered " .. status .. ": " .. body)
    os.exit(1)
  elseif answered == sent and now() >= deadline then
    print("rate " .. answered / (now() - start))
    os.exit(0)
  end
end
"""
PATIENCE_SECONDS = 60


def encode(inputs, form):
    """A request's headers and body. The form is "JSON", "binary", or "ragged": each tensor as one string."""
    tensors, chunks = [], []
    for name, array in inputs.items():
        tensor, chunk = (
            {"name": name, "shape": array.shape, "datatype": DATATYPES[array.dtype.name]},
            array.tobytes(),
        )
        if form == "ragged":
            tensor, chunk = (
                tensor | {"shape": [1, 1], "datatype": "BYTES"},
                len(chunk).to_bytes(4, "little") + chunk,
            )
        data = (
            {"data": array.ravel().tolist()} if form == "JSON" else {"parameters": {"binary_data_size": len(chunk)}}
        )
        tensors.append(tensor | data)
        chunks.append(chunk)
    if form == "JSON":
        return {"Content-Type": "application/json"}, json.dumps({"inputs": tensors}, separators=(",", ":")).encode()
    head = json.dumps(
        {"inputs": tensors, "parameters": {"binary_data_output": True}}, separators=(",", ":")
    ).encode()
    return {"Content-Type": "application/octet-stream", JSON_LENGTH: len(head)}, b"".join([head, *chunks])


def fetch(port, path, headers=(), body=None):
    """The JSON of an answer, and the bytes that follow it."""
    with closing(HTTPConnection(HOST, port, timeout=PATIENCE_SECONDS)) as connection:
        connection.request("POST" if body else "GET", path, body, dict(headers))
        response = connection.getresponse()
        answer = response.read()
    if response.status != 200:
        raise ConnectionError(f"{path} answered {response.status}: {answer[:500]}")
    length = int(response.getheader(JSON_LENGTH, len(answer)))
    return json.loads(answer[:length] or "null"), answer[length:]


def infer(port, model, form, inputs):
    """The one output that each of these models has."""
    answer, binary = fetch(port, f"/v2/models/{model}/infer", *encode(inputs, form))
    (output,) = answer["outputs"]
    values = np.float32(output["data"]) if form == "JSON" else np.frombuffer(binary, np.float32)
    return values.reshape(output["shape"])


def write_requests(path, model, form, requests):
    """For `wrk`: each whole request, after a line that gives its size."""
    with path.open("wb") as file:
        for inputs in requests:
            headers, body = encode(inputs, form)
            headers |= {"Host": HOST, "Content-Length": len(body)}
            lines = [f"POST /v2/models/{model}/infer HTTP/1.1", *(f"{n}: {v}" for n, v in headers.items()), "", ""]
            request = "\r\n".join(lines).encode() + body
            file.write(b"%d\n%b" % (len(request), request))


def _figure(command, pattern):
    run = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if run.returncode or not (found := re.search(pattern, run.stdout, re.MULTILINE)):
        raise RuntimeError(f"{command[0]} failed:\n{run.stdout}{run.stderr}")
    return float(found[1])


def wrk(port, requests, clients, seconds):
    """Requests per second over HTTP. Any answer but 200 is an error, and so is a request left unanswered."""
    script = requests.with_suffix(".lua")
    script.write_text(WRK_SCRIPT)
    options = ["--threads=1", f"--connections={clients}", f"--duration={seconds + PATIENCE_SECONDS}"]
    command = ["wrk", *options, f"--script={script}", f"http://{HOST}:{port}", "--", requests, str(seconds)]
    return _figure(command, r"^rate ([\d.]+)")


def perf_analyzer(program, http_port, grpc_port, model, inputs, clients, seconds):
    """Requests per second over gRPC, on random inputs of the given shapes."""
    # It adds the batch axis itself, for a server that declares one.
    first_axis = 1 if fetch(http_port, f"/v2/models/{model}/config")[0].get("max_batch_size") else 0
    command = [program, "-m", model, "-i", "grpc", "-u", f"{HOST}:{grpc_port}", "--async"]
    for name, array in inputs.items():
        command += ["--shape", f"{name}:{','.join(map(str, array.shape[first_axis:]))}"]
    # It stops once three windows agree, which this tolerance makes the first three.
    command += ["--concurrency-range", str(clients), "-p", str(1000 * seconds // 3), "-s", "999"]
    return _figure(command, r"throughput: ([\d.]+)")
