# A whole policy: where jobs may stage from and to, and where the cache lives. See docs/policy.md.
sources:
  ceph: {path: /ceph}
tiers:
  ssd: {path: /ceph-ssd/stager, capacity: 150TB}
