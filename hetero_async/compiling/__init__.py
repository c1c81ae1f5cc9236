"""From a plan's stages to programs whose answers can be trusted."""
