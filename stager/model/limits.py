"""What Stager refuses to take on. docs/directives.md lists these for users."""

DIRECTIVES = 1000
REQUEST_BYTES = 256 * 1024
PATH_BYTES = 4095
NAME_BYTES = 255
TREE_NAMES = 20_000_000
PREFETCHES_IN_FLIGHT = 100
CONNECTIONS = 500
