"""Having Rucio bring data to a class of storage. The rule ends with its lifetime."""

from contextlib import suppress

from rucio.common import exception

from stager.errors import Cause, StagerError
from stager.model.endpoints import Rucio
from stager.sources.rucio.catalogue import Catalogue
from stager.sources.rucio.walk import find


def ask(catalogue: Catalogue, endpoint: Rucio, url: str) -> str:
    """The id of a new rule, or of the one that the account has already."""
    did = find(catalogue, url)
    scope, name = did["scope"], did["name"]
    with catalogue.asking(f"cannot make a rule for {url} on '{endpoint.rule}'") as client:
        account = client.whoami()["account"]
        with suppress(exception.DuplicateRule):
            dids, lifetime_s = [{"scope": scope, "name": name}], int(endpoint.rule_lifetime_s)
            return str(client.add_replication_rule(dids, 1, endpoint.rule, lifetime=lifetime_s, account=account)[0])
        for rule in client.list_did_rules(scope, name):
            if (rule["account"], rule["rse_expression"], rule["copies"]) == (account, endpoint.rule, 1):
                return str(rule["id"])
    raise StagerError(Cause.INTERRUPTED, f"the rule for {url} has just ended")


def pending(catalogue: Catalogue, rule_id: str) -> int:
    with catalogue.asking(f"cannot follow rule {rule_id}") as client:
        rule = client.get_replication_rule(rule_id)
    # Rucio goes on trying a rule that is stuck, and suspends it when it gives up.
    if rule["state"] == "SUSPENDED":
        raise StagerError(
            Cause.NOT_FOUND, f"Rucio has given up rule {rule_id} ({rule.get('error')}); see `rucio rule show`"
        )
    return 0 if rule["state"] == "OK" else max(int(rule["locks_replicating_cnt"] + rule["locks_stuck_cnt"]), 1)
