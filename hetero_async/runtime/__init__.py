"""Running a plan. A call's path reads from `compiled` through `awaiting` and `pipeline` to `lane` and `station`."""
