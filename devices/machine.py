"""What decides, beside its version, which kernels a runtime picks. Fingerprints are made of it."""

import hashlib
import os
import platform
import re
import subprocess
import sys
from contextlib import suppress
from functools import cache
from itertools import takewhile

import numpy as np

_CPU_INFO = "/proc/cpuinfo"
_DESCRIBES_A_CORE = re.compile(
    r"(?i)(vendor_id|cpu family|model|model name|flags|features|isa|cpu (impl|part)\w*)\s*:"
)


def digest(*facts: object) -> str:
    """Blobs hold fingerprints, and should not give away paths or settings."""
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


@cache
def processor() -> tuple[str, ...]:
    """Its model and every instruction set. NumPy's list alone lacks VNNI, AMX and bfloat16."""
    facts = [platform.machine(), *np.show_config(mode="dicts")["SIMD Extensions"].get("found", ())]
    with suppress(OSError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            command = ["/usr/sbin/sysctl", "machdep.cpu.brand_string", "hw.optional"]
            return *facts, subprocess.run(command, capture_output=True, text=True, check=True).stdout
        with open(_CPU_INFO, encoding="utf-8", errors="replace") as lines:
            return *facts, *filter(_DESCRIBES_A_CORE.match, takewhile(str.strip, lines))
    return *facts, platform.processor()  # on Windows, its family, model and stepping


class Switches:
    """The environment variables that a runtime reads. Make this when the runtime is loaded."""

    def __init__(self, *prefixes: str) -> None:
        self._prefixes = prefixes
        self._on_loading = self._now()

    def _now(self) -> list[tuple[str, str]]:
        names = (name for name in os.environ if name.startswith(self._prefixes) and "TELEMETRY" not in name)
        return [(name, os.environ[name]) for name in sorted(names)]

    def values(self) -> object:
        """Some are read once and others for each model, so one that has changed may have either value."""
        return self._on_loading, self._now()
