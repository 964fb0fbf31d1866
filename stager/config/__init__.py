"""The files that admins write."""
