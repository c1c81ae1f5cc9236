"""Stages that tell where they ran, wait or die, and ways to look at the cluster."""

import asyncio
import os
import signal
import time
from pathlib import Path

import numpy as np
import ray

import hetero_async as ha
from hetero_async import ops
from hetero_async.errors import DeviceError
from hetero_devices.numpy_engine import NumpyDevice

ECHO, HOLD, DIE, RAISE, EXIT = range(5)


class GpuOnly(NumpyDevice):
    """It starts only in a worker that Ray has given a GPU, and has no Tanh."""

    kind = "GPU"

    @classmethod
    def open(cls, variant):
        if not ray.get_gpu_ids():
            raise DeviceError("there is no GPU here")
        return cls()

    def decline(self, node):
        return "it has no Tanh" if node.op_type == "Tanh" else super().decline(node)


class Puppet:
    """A Python stage. Each row of its input is a command and a tag, and it answers with the tag and its process."""

    def __init__(self, folder):
        self.folder = Path(folder)

    def __call__(self, rows):
        for command, tag in rows.tolist():
            with open(self.folder / f"started-{tag}", "a") as log:
                print(os.getpid(), file=log)
            while command == HOLD and not (self.folder / f"released-{tag}").exists():
                time.sleep(0.01)
            if command == DIE:
                os.kill(os.getpid(), signal.SIGKILL)
            if command == RAISE:
                raise LookupError(f"no such tag as {tag}")
            if command == EXIT:
                raise SystemExit(1)
        return np.array([[tag, os.getpid()] for _, tag in rows])

    def model(self, **declared):
        rows = ops.parameter(["rows", 2], np.int64)
        return ha.Model(ops.python(self, [rows], rows, **declared))

    def runs(self, tag):
        """The process of each run that has started."""
        log = self.folder / f"started-{tag}"
        return [int(pid) for pid in log.read_text().split()] if log.exists() else []

    async def started(self, tag):
        await until(lambda: self.runs(tag))
        return self.runs(tag)[0]

    def release(self, tag):
        (self.folder / f"released-{tag}").touch()


async def until(condition):
    async with asyncio.timeout(120):
        while not condition():
            await asyncio.sleep(0.01)


def start(compiled, command, tag):
    return asyncio.ensure_future(compiled.infer([[command, tag]]))


def replicas_of(compiled, stage=0):
    return list(compiled.parts.dispatcher.stages[stage].device._replicas._replicas)


def inside(replica, question):
    return ray.get(replica.actor.__ray_call__.remote(lambda _: question()))


def node_resources():
    own = ray.get_runtime_context().get_node_id()
    return next(node["Resources"] for node in ray.nodes() if node["NodeID"] == own)


def held_objects():
    """Ray's public way to list them needs its dashboard."""
    return ray._private.worker.global_worker.core_worker.get_all_reference_counts()
