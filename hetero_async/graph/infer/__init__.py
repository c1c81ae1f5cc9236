"""The types of values, from those of a model's inputs."""
