"""`hetero-async serve`, with no options, beside PyTriton, MLServer and KServe: requests per second on loopback.

The load comes from `wrk`, which shares the cores with the server. Each peer needs an environment of its own, with
onnxruntime, and takes part only if its interpreter is given; with none, ours is timed alone. For each row, every
setting of a peer has a trial, and the best is timed in turn with the other servers. PyTriton is Triton's front end
and batcher around a Python function, not Triton's native back end. MLServer has no binary tensors over HTTP.
"""

import argparse
import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import monotonic, sleep
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks import server_load, server_peers
from benchmarks.generators import CORES
from benchmarks.load import print_table
from benchmarks.peers import ort_session
from benchmarks.server_peers import HOST, Setting
from benchmarks.workloads import WORKLOADS

PEERS = {"pytriton": "PyTriton", "mlserver": "MLServer", "kserve": "KServe"}
OURS, OURS_JSON = "hetero-async", "hetero-async, JSON"
IN_JSON = partial(Setting, form="JSON")
# Each peer's best settings, from a wider search on two cores. The first is for one client, the rest for more.
PERCEPTRON_SETTINGS = {
    "pytriton": [
        Setting(),
        Setting(batch=64),
        Setting(batch=16, delay_us=2000),
        Setting(workers=CORES, batch=32, delay_us=2000),
    ],
    "mlserver": [IN_JSON(), IN_JSON(batch=16, delay_us=1000), IN_JSON(batch=64, pool=1)],
    "kserve": [Setting(), Setting(workers=CORES), Setting(workers=CORES, batch=64, pool=1)],
}
SETTINGS = {
    "tiny-perceptron": PERCEPTRON_SETTINGS,
    "wide-perceptron": PERCEPTRON_SETTINGS,
    "minilm-mixed": {
        "pytriton": [Setting(threads=CORES), Setting(workers=CORES, batch=32, form="ragged")],
        "mlserver": [IN_JSON(threads=CORES), IN_JSON(batch=32, pool=CORES)],
        "kserve": [Setting(threads=CORES), Setting(batch=32, pool=CORES), Setting(workers=CORES, batch=32, pool=1)],
    },
    "resnet-50": {
        "pytriton": [Setting(threads=CORES, tensor_store=True), Setting(workers=CORES, tensor_store=True)],
        "mlserver": [IN_JSON(threads=CORES), IN_JSON(pool=CORES)],
        # KServe turns a binary tensor into a list, more slowly than it reads JSON.
        "kserve": [IN_JSON(threads=CORES), IN_JSON(workers=CORES)],
    },
}
TARGETS = {("wide-perceptron", 64): 2.5, ("minilm-mixed", 64): 1.5}
GRPC_MODEL = "wide-perceptron"
LONGER_RUNS = {"minilm-mixed": 2}  # so that a run meets enough of the lengths
CHECKED_REQUESTS, START_SECONDS = 16, 120
CONTENDING = 0.7  # a peer whose trials are below this share of the best peer's is not timed again


class Server(NamedTuple):
    column: str
    setting: Setting
    for_clients: list
    http_port: int
    grpc_port: int


def free_ports():
    with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


def stop(process):
    if process.poll() is None:
        family = [process, *process.children(recursive=True)]
        process.terminate()
        for each in psutil.wait_procs(family, timeout=5)[1]:
            with suppress(psutil.NoSuchProcess):
                each.kill()


def start(stack, command, port, path):
    """Returns once the model is ready. The server's output is shown only if it never is."""
    log, deadline = path.with_name(f"{port}.log"), monotonic() + START_SECONDS
    with log.open("w") as output:
        process = psutil.Popen(list(map(str, command)), cwd=path.parent, stdout=output, stderr=output)
    stack.callback(stop, process)
    while process.poll() is None and monotonic() < deadline:
        with suppress(OSError):
            return server_load.fetch(port, f"/v2/models/{path.stem}/ready")
        sleep(0.1)
    raise RuntimeError(f"{command} did not start:\n{log.read_text()}")


def start_servers(stack, path, arguments):
    if "ours" in arguments.servers:
        http, grpc = free_ports()
        program = Path(sys.executable).with_name("hetero-async")
        start(stack, [program, "serve", path, "--http-port", http, "--grpc-port", grpc], http, path)
        yield Server(OURS, Setting(), arguments.clients, http, grpc)
        yield Server(OURS_JSON, IN_JSON(), arguments.clients, http, grpc)
    for peer, settings in SETTINGS[path.stem].items():
        python = getattr(arguments, f"{peer}_python")
        for index, setting in enumerate(settings if python and peer in arguments.servers else ()):
            if for_clients := [clients for clients in arguments.clients if (clients == 1) == (index == 0)]:
                http, grpc = free_ports()
                script = [Path(python).absolute(), "-P", server_peers.__file__]
                start(stack, [*script, peer, path, json.dumps(setting), http, grpc], http, path)
                yield Server(PEERS[peer], setting, for_clients, http, grpc)


def check_answers(servers, model, workload):
    """The requests go all at once, so that batching and padding are checked too."""
    requests, session = workload.requests[:CHECKED_REQUESTS], ort_session(workload.source)
    expected = [session.run(None, inputs)[0] for inputs in requests]
    with ThreadPoolExecutor(len(requests)) as pool:
        for server in servers:
            answers = pool.map(partial(server_load.infer, server.http_port, model, server.setting.form), requests)
            for found, wanted in zip(answers, expected, strict=True):
                tolerance = 1e-3 * np.abs(wanted).max()
                np.testing.assert_allclose(found, wanted, atol=tolerance, err_msg=str(server), strict=True)


def compare(servers, load, clients, arguments):
    """Each column's median rate, and the server that gave it."""

    def rate(server):
        found = load(server, clients)
        if arguments.verbose:
            print(f"{clients} clients, {server.column}, {server.setting}: {found:,.1f}", file=sys.stderr)
        return found

    trials = [(rate(server), server) for server in servers if clients in server.for_clients]
    results = {server.column: (found, server) for found, server in sorted(trials)}
    bar = CONTENDING * max((found for found, server in trials if server.column in PEERS.values()), default=0)
    again = [server for found, server in results.values() if found >= bar or server.column in (OURS, OURS_JSON)]
    rounds = [list(map(rate, again)) for _ in range(arguments.rounds)]
    return results | {server.column: (median(rates), server) for server, *rates in zip(again, *rounds, strict=True)}


def cells(results):
    rates = [results[column][0] if column in results else None for column in (OURS, OURS_JSON, *PEERS.values())]
    shown = ["" if rate is None else f"{rate:,.{0 if rate >= 100 else 1}f}" for rate in rates]
    peers = [results[column] for column in PEERS.values() if column in results]
    if not peers:
        return [*shown, "", ""]
    rate, server = max(peers)
    return [*shown, f"{server.column}: {server.setting}", f"{rates[0] / rate:.2f}" if rates[0] else ""]


def rows(model, arguments):
    workload, seconds = WORKLOADS[model][0](), arguments.seconds * LONGER_RUNS.get(model, 1)

    def over_http(server, clients):
        return server_load.wrk(server.http_port, path.with_name(server.setting.form), clients, seconds)

    def over_grpc(server, clients):
        ports, inputs = (server.http_port, server.grpc_port), workload.requests[0]
        return server_load.perf_analyzer(arguments.perf_analyzer, *ports, model, inputs, clients, seconds)

    with TemporaryDirectory() as folder, ExitStack() as stack:
        path = Path(folder, f"{model}.onnx")
        path.write_bytes(workload.source)
        servers = list(start_servers(stack, path, arguments))
        check_answers(servers, model, workload)
        for form in {server.setting.form for server in servers}:
            server_load.write_requests(path.with_name(form), model, form, workload.requests)
        for clients in arguments.clients:
            results = compare(servers, over_http, clients, arguments)
            yield [model, clients, *cells(results), TARGETS.get((model, clients), 1)]
        if arguments.perf_analyzer and model == GRPC_MODEL:
            servers = [server for server in servers if server.column in (OURS, PEERS["pytriton"])]
            for clients in arguments.clients:
                yield [f"{model}, gRPC", clients, *cells(compare(servers, over_grpc, clients, arguments)), 1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for peer in PEERS:
        parser.add_argument(f"--{peer}-python", metavar="INTERPRETER")
    parser.add_argument("--perf-analyzer", metavar="PROGRAM", help="adds rows for gRPC")
    parser.add_argument("--models", nargs="+", choices=SETTINGS, default=SETTINGS)
    parser.add_argument("--clients", nargs="+", type=int, default=[1, 16, 64])
    parser.add_argument("--servers", nargs="+", choices=["ours", *PEERS], default=["ours", *PEERS])
    parser.add_argument("--seconds", type=int, default=1, help="of each run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--verbose", action="store_true", help="show every run")
    arguments = parser.parse_args()
    header = ["Model", "Clients", OURS, OURS_JSON, *PEERS.values(), "Best peer", "Ours / best", "Target"]
    print_table(header, (row for model in arguments.models for row in rows(model, arguments)))


if __name__ == "__main__":
    main()
