"""The life of a job's data: request, walk, plan, reserve, copy, publish, grant, run, stage out, release.

All of it runs on the service's one event loop, so nothing changes between two awaits. Start at
`lifecycle`; `service` puts the parts together.
"""
