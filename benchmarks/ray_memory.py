"""What a Ray actor holds of a stage's weights by itself, and what it reads in the object store. Linux only.

`python -m benchmarks.ray_memory`
"""

import sys

from tests import ray_loopback

from .load import print_table

MIB = 256
DEVICES = ("NUMPY", "ORT", "OPENVINO")


def measure():
    from tests.executors.ray.weighing import lookup, products, weigh

    cases = {
        "Gather": (lookup, {}),
        "MatMul": (products, {}),
        "MatMul, fixed batch size": (products, {"batch": 1}),
        "MatMul, from the cache": (products, {"cached": True}),
    }
    rows = []
    for label, (workload, options) in cases.items():
        held = [weigh(workload, MIB, device, **options) for device in DEVICES]
        rows.append([label, *(f"{round(each.private)} / {round(each.shared)}" for each in held)])
    print_table([f"{MIB} MiB of weights: MiB in each actor, private / shared", *DEVICES], rows)


def main():
    if not ray_loopback.is_confined():
        sys.exit(ray_loopback.run_confined(["-m", "benchmarks.ray_memory"]).returncode)
    with ray_loopback.cluster({"CPU": 2, "object_store_memory": 1 << 30}):
        measure()


if __name__ == "__main__":
    main()
