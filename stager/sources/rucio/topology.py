"""How close each RSE is to this site."""

from contextlib import suppress
from functools import cache, cached_property

from rucio.common import exception

from stager.model.endpoints import Rucio
from stager.sources.rucio.catalogue import Catalogue
from stager.sources.rucio.replicas import FAR


class Topology:
    def __init__(self, endpoint: Rucio, catalogue: Catalogue) -> None:
        self._site = endpoint.site
        self._catalogue = catalogue
        self._between = cache(self._ask_distance)

    def matching(self, expression: str) -> list[str]:
        with self._catalogue.asking(f"cannot find the RSEs '{expression}'") as client:
            return sorted(rse["rse"] for rse in client.list_rses(expression))

    @cached_property
    def own(self) -> list[str]:
        if not self._site:
            return []
        # A site need have no storage.
        with self._catalogue.asking("cannot find this site's RSEs") as client, suppress(exception.InvalidRSEExpression):
            return sorted(rse["rse"] for rse in client.list_rses(f"site={self._site}"))
        return []

    def distance(self, rse: str, outward: bool = False) -> int:
        """From the RSE to this site, or the other way: Rucio's distances have a direction."""
        if rse in self.own:
            return 0
        return min((self._between(*((own, rse) if outward else (rse, own))) for own in self.own), default=FAR)

    def _ask_distance(self, source: str, destination: str) -> int:
        with self._catalogue.asking(f"cannot find the distance from {source} to {destination}") as client:
            links = client.get_distance(source, destination)
        return min((int(link["distance"]) for link in links if link.get("distance") is not None), default=FAR)
