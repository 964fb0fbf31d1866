"""The process that touches data. It takes one task, gives up root, and reports until it is done."""
