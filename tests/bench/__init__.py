"""Times `stager prefetch` beside tuned copiers. docs/performance.md has the method; deploy/bench runs it."""
