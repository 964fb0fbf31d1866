-- `stager hooks` rewrites this from the service's configuration.
return {run_dir = "/var/lib/stager"}
