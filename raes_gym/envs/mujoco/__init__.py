"""MuJoCo tasks that are written once, over batches, and run as one env or as many on all cores."""
