# What `stager sandbox up` uses when given no policy. It fills in the tier's path and capacity.
# Any path may be staged, as far as the user's own permissions reach.
sources:
  anywhere: {path: /}
tiers:
  cache: {path: /var/tmp/stager-sandbox/cache, capacity: 100G}
default_scratch: 100M
