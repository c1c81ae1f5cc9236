"""What users hold: compiled models, requests, stages and their inputs and outputs."""
