"""Pure: the text of `#STAGER` lines becomes a Request."""
