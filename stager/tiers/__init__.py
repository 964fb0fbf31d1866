"""A shared POSIX tier: cache entries, their gates, and job directories. It acts as the service account."""
