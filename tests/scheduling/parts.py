"""A device whose runs a test can hold and release, and small models for it."""

import queue
import threading

import anyio
import numpy as np

import hetero_async as ha
from hetero_async import ops
from hetero_devices.simulated import SimulatedDevice

PATIENCE = 30


class Gate(SimulatedDevice):
    """Each run records its first input and, while the gate is shut, waits for a pass. Negative inputs fail."""

    def __init__(self, streams=1, *, shut=True):
        super().__init__(streams=streams)
        self.runs = []
        self.threads = set()
        self._shut = shut
        self._arrivals = queue.SimpleQueue()
        self._passes = threading.Semaphore(0)

    def compile(self, model, settings):
        program = super().compile(model, settings)

        def run(inputs, cancel):
            self.runs.append(inputs[0].ravel().tolist())
            self.threads.add(threading.current_thread())
            self._arrivals.put(self.runs[-1])
            assert not self._shut or self._passes.acquire(timeout=PATIENCE)
            if (inputs[0] < 0).any():
                raise ValueError("negative input")
            return program.runner()(inputs, cancel)

        return run

    def arrival_sync(self):
        return self._arrivals.get(timeout=PATIENCE)

    async def arrival(self):
        """The first input of the next run to begin."""
        return await anyio.to_thread.run_sync(self.arrival_sync)

    def let_one_pass(self):
        self._passes.release()

    def open_wide(self):
        self._shut = False
        self._passes.release(100)


def doubling_chain(*affinities):
    """One doubling per affinity, from "x" to "y"."""
    value = ops.parameter(["rows"], name="x")
    for index, affinity in enumerate(affinities):
        value = ops.add(value, value, name="y" if index == len(affinities) - 1 else f"double_{index}")
        value.node.affinity = affinity
    return ha.Model(value)


def compile_on(devices, model=None, **options):
    """By default a doubling on each of the devices, given by name, with batching off."""
    core = ha.Core()
    for name, device in devices.items():
        core.register_device(name, device)
    return core.compile_model(model or doubling_chain(*devices), list(devices), **{"max_batch_size": 1, **options})


def row(*values):
    return np.array(values, np.float32)


class Caller:
    """A task that awaits one call, and can be cancelled."""

    def __init__(self, tasks, infer, *arguments, **keywords):
        self.outcome = None
        self._scope = anyio.CancelScope()
        self._ended = anyio.Event()
        tasks.start_soon(self._run, lambda: infer(*arguments, **keywords))

    async def _run(self, call):
        with self._scope:
            try:
                self.outcome = (await call())[0].tolist()
            except ha.HeteroError as error:
                self.outcome = error
        self._ended.set()

    def cancel(self):
        self._scope.cancel()

    async def ended(self):
        await self._ended.wait()
        return self.outcome


async def call_in_order(tasks, infer, values, **keywords):
    callers = []
    for value in values:
        callers.append(Caller(tasks, infer, row(value), **keywords))
        await anyio.wait_all_tasks_blocked()
    return callers


async def gather(infer, inputs):
    """Outputs or errors, from calls that all start in one turn of the loop."""
    results = [None] * len(inputs)

    async def call(index):
        try:
            results[index] = await infer(inputs[index])
        except ha.HeteroError as error:
            results[index] = error

    async with anyio.create_task_group() as tasks:
        for index in range(len(inputs)):
            tasks.start_soon(call, index)
    return results
