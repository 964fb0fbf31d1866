# A grid site, with one source of each kind. See docs/sources.md.
sources:
  ceph: {path: /ceph}
  opendata: {url: "https://opendata.example.org/records", access: read, credential: none}
  archive:
    url: roots://archive.example.org//lab
    redirects: ["*.archive.example.org"]
    site_credential: {token: /etc/stager/archive.token, groups: [vision]}
  objects: {url: "s3://datasets", server: "https://s3.example.org"}
  ndgf:
    url: davs://dav.example.org:2880/atlas
    kind: dcache
    frontend: https://dav.example.org:3880
    redirects: ["*.pools.example.org"]
    pools: {"jsi_*": JSI, "arnes_*": ARNES}
    doors:
      - {url: "davs://dav.jsi.example.org:2880/atlas", pool_group: jsi_write}
      - {url: "davs://dav.example.org:2880/atlas", pool_group: nordic_write}
  atlas:
    url: rucio://
    server: https://rucio.example.org
    site: JSI
    upload_to: type=SCRATCHDISK
    upload_lifetime: 14d
    redirects: ["*"]
tiers:
  ssd: {path: /ceph-ssd/stager, capacity: 150TB}
