"""Which anchors of a store have a sample."""

from streamer.config import LoaderOptions
from streamer.corpus import Contents
from streamer.errors import ConfigError, DataError, counted, examples, warn
from streamer.loader.outputs import Output, reach
from streamer.sampling import AnchorRule, Anchors, find_anchors


def anchor_rule(options: LoaderOptions, outputs: list[Output]) -> AnchorRule:
    before, after = reach(output.spec for output in outputs if output.must_fit)
    return AnchorRule(options.trim, before, after, options.stride, options.select == "boundaries")


def sample_anchors(contents: Contents, rule: AnchorRule) -> Anchors:
    labels = contents.labels
    if rule.boundaries_only and not (labels and labels.num_classes):
        found = "float labels (give `classes` if they are class ids)" if labels else "no labels"
        raise ConfigError(f"select='boundaries' needs class labels, but the corpus has {found}.")
    anchors = find_anchors(contents.starts, rule, labels.values if labels else None)

    if len(anchors.barren):
        need = f"a sample needs {counted(rule.before + 1 + rule.after + 2 * rule.trim, 'frame')}"
        need += " and a change of class" if rule.boundaries_only else ""
        if not anchors.count:
            raise DataError(
                f"no sequence gives a sample: {need}, and the longest has {contents.records.rows.max():,}. "
                "Check `edge`, `trim` and `select`, and the spans of `window` and the targets, or of `outputs`."
            )
        ids = [contents.records.ids[i] for i in anchors.barren.tolist()]
        warn(f"{counted(len(ids), 'sequence')} gave no sample ({examples(ids)}): {need}.")
    return anchors
