"""Contract suites for the authors of devices and executors. Subclass one for pytest, and give its fixture."""

from .device_contract import DeviceContract
from .executor_contract import ExecutorContract

__all__ = ["DeviceContract", "ExecutorContract"]
