import os
import sys

# Tests import the runtimes directly, as oracles, and both would otherwise contact their makers.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
sys.modules["openvino_telemetry"] = None
