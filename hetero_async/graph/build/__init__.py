"""Making nodes: for the library's own rewrites, and as `ha.ops` for users."""
