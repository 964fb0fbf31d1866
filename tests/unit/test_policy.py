from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stager.errors import StagerError
from stager.model.plan import Action, Plan
from stager.model.usage import Usage
from stager.policy.placement import Candidate, Need, NoRoom, TierFacts, choose_victims, place
from stager.policy.schema import Policy

GOOD = "sources:\n  ceph: {path: /ceph}\ntiers:\n  ssd:\n    path: /ssd\n    capacity: 150TB\n"
usages = st.builds(Usage, st.integers(0, 50), st.integers(0, 50))


def load(tmp_path, text):
    (tmp_path / "policy.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Policy.load(tmp_path / "policy.yaml")


@pytest.mark.parametrize("name", ["minimal", "sandbox", "grid"])
def test_the_shipped_policies_load(name):
    assert Policy.load(Path(__file__).parents[2] / "policies" / f"{name}.yaml").tiers


@pytest.mark.parametrize("text", ["\ufeff" + GOOD, GOOD.replace("\n", " \r\n\r\n"), GOOD.replace("0TB", "0 tb")])
def test_a_policy_as_people_save_it(tmp_path, text):
    assert load(tmp_path, text).tiers["ssd"].capacity == 150 * 10**12


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD.replace("capacity", "capcity"), "line 6: tiers.ssd: unknown key 'capcity'; did you mean 'capacity'?"),
        (GOOD.replace("150TB", "lots"), "line 6: tiers.ssd.capacity: 'lots' is not a size"),
        (GOOD.replace("/ssd", "ssd"), "line 5: tiers.ssd.path: 'ssd' must be an absolute path"),
        (GOOD.replace("    path: /ssd\n", ""), "line 4: tiers.ssd.path: missing"),
        (GOOD.replace("    path", "\tpath"), "line 5: "),
        (GOOD + "    holds: [cache]\n", "no tier holds scratch"),
        (GOOD + "  inner: {path: /ssd/x, capacity: 1G}\n", "inner lies inside tier ssd"),
        (GOOD + "keep_failed: 7\n", "line 7: keep_failed: '7' is not a duration"),
        ("", "expected 'key: value' lines"),
        (b"\xff\xff\x00", "save it as UTF-8"),
        ("[" * 5000, "policy.yaml: "),
    ],
    ids=range(11),
)
def test_a_mistake_names_its_line(tmp_path, text, message):
    with pytest.raises(StagerError) as refusal:
        load(tmp_path, text)

    assert message in refusal.value.message


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{}", "either a 'path' or a 'url'"),
        ("{url: /far}", "write a URL"),
        ("{url: 'https://h', frontend: 'https://h:3880'}", "'frontend' means nothing for a source of kind http"),
        ("{url: 'root://h', kind: dcache}", "not of kind dcache"),
        ("{url: 'https://h', redirects: ['https://pool']}", "redirects.0: write a host"),
        ("{url: 'https://h', site_credential: {token: /t}}", "name the users, groups or accounts"),
        ("{url: 'https://h', kind: dcache, pools: {a: B}}", "give its URL as 'frontend'"),
        ("{url: 'https://h', kind: dcache, full: 90}", "write a percentage"),
        ("{url: 'rucio://'}", "give Rucio's own URL as 'server'"),
        ("{url: 'rucio://', server: 'http://h'}", "in the clear"),
    ],
)
def test_a_mistake_in_a_remote_source(tmp_path, source, message):
    with pytest.raises(StagerError, match=r"line 3: sources\.far") as refusal:
        load(tmp_path, GOOD.replace("tiers:", f"  far: {source}\ntiers:"))

    assert message in refusal.value.message


def test_the_innermost_source_decides(tmp_path):
    policy = load(tmp_path, GOOD.replace("tiers:", "  fixed: {path: /ceph/fixed, access: read}\ntiers:"))

    assert policy.locate("/ceph/fixed/x").source == "fixed"
    assert policy.locate("/ceph/fixed2", write=True).source == "ceph"
    for path in ("/ceph/fixed/x", "/cephalopod", "/ceph/../etc"):
        with pytest.raises(StagerError, match="not-allowed"):
            policy.locate(path, write=True)


@given(st.lists(usages, max_size=5), st.lists(st.tuples(usages, usages, usages), min_size=1, max_size=3))
def test_a_plan_fits_once_its_shortfall_is_evicted_and_never_needs_what_is_held(sizes, shapes):
    tiers = [
        TierFacts(str(n), ("cache",), held + loose + free, held + loose, held)
        for n, (held, loose, free) in enumerate(shapes)
    ]

    plan = place([Need(str(n), "", size) for n, size in enumerate(sizes)], tiers)

    if isinstance(plan, NoRoom):
        assert all((tier.held + sum(sizes, Usage())).beyond(tier.capacity) for tier in tiers)
        return
    assert len(plan.inputs) == len(sizes)
    for tier in tiers:
        added = sum((step.reserve for (step,) in plan.inputs.values() if step.tier == tier.name), Usage())
        shortfall = plan.shortfall.get(tier.name, Usage())
        assert not (tier.used + added - shortfall).beyond(tier.capacity)
        assert not shortfall.beyond(tier.used - tier.held)


def test_what_is_cached_stays_where_it_is():
    tiers = [TierFacts(name, ("cache",), Usage(100, 100)) for name in ("first", "second")]
    size = Usage(10, 1)

    plan = place(
        [Need("hit", "", size, present_on="second"), Need("new", "", size, discounts={"second": Usage(1, 1)})], tiers
    )

    assert isinstance(plan, Plan)
    assert [(step.action, step.tier, step.reserve) for (step,) in plan.inputs.values()] == [
        (Action.REUSE, "second", Usage()),
        (Action.COPY, "second", Usage(1, 1)),
    ]


def test_victims_are_the_least_recently_used_that_cover_bytes_and_files():
    candidates = [Candidate(name, Usage(10, 1), used_at) for used_at, name in ((3, "c"), (1, "a"), (2, "b"))]

    assert choose_victims(candidates, Usage(5, 0)) == ["a"]
    assert choose_victims(candidates, Usage(5, 2)) == ["a", "b"]
