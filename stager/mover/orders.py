"""Which code carries out each order. All start as the service account."""

from stager.model import manifest
from stager.model import orders as o
from stager.mover import logins, spool, stage_in, stage_out
from stager.sources.contract import Tracker
from stager.tiers import directories, entries, purge, survey


def carry_out(order: o.AnyOrder, tracker: Tracker) -> object:
    match order:
        case o.Walk():
            return stage_in.walk(order)
        case o.Tally():
            return manifest.tally([manifest.lines_if_any(path) for path in order.manifests])
        case o.Prepare():
            return entries.prepare(order.build, order.manifest, order.content, order.batches)
        case o.Fetch():
            return stage_in.fetch(order, tracker)
        case o.Seal():
            return entries.seal(order.tier, order.entry)
        case o.Probe():
            return stage_out.probe(order)
        case o.Collect():
            return stage_out.collect(order)
        case o.Write():
            return stage_out.write(order, tracker)
        case o.Measure():
            return stage_out.measure(order)
        case o.Survey():
            return survey.survey(order.tier, set(order.known), order.formatted)
        case o.AskRecall():
            return stage_in.ask_recall(order)
        case o.PollRecall():
            return stage_in.poll_recall(order)
        case o.EndRecall():
            stage_in.end_recall(order)
        case o.Prove():
            stage_in.prove(order)
        case o.MakeLoginDirectory():
            logins.make_directory(order.directory, order.uid)
        case o.Gate():
            entries.set_gate(order.tier, order.entry, order.uids)
        case o.Purge():
            purge.purge(order.tier, order.name)
        case o.MakeDirectory():
            directories.make(order.tier, order.attempt, order.link)
        case o.Note():
            directories.note(order.tier, order.attempt)
        case o.Unlink():
            directories.unlink(order.link, order.target)
        case o.Commit():
            stage_out.commit(order)
        case o.Finish():
            stage_out.finish(order)
        case o.SweepSpool():
            spool.sweep(order)
    return None
