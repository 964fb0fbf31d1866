"""The XRootD protocol, through its Python bindings."""
