"""What a loader's options mean for one store: the samples, and the shape of each."""

from dataclasses import replace
from typing import Any

from streamer.config import LoaderOptions
from streamer.device.handover import BatchForm
from streamer.errors import ConfigError, DataError, counted, examples, warn
from streamer.kernels import GatherSpec
from streamer.sampling import AnchorRule, Anchors, find_anchors
from streamer.store import Store
from streamer.store.workbench import OVERFLOW

# Kernels count a sample's elements in 32 bits.
MAX_SAMPLE_VALUES = 1 << 28


def gather_spec(store: Store, options: LoaderOptions) -> GatherSpec:
    left, right = options.context
    targets, target_width = _targets(store, options)
    labels = store.corpus.contents.labels
    spec = GatherSpec(
        stored=store.dtype,
        output=options.dtype,
        features=store.dim,
        taps=left + 1 + right,
        first_tap=-left * options.dilation,
        dilation=options.dilation,
        zero_edges=options.edge == "zero",
        channels_first=options.layout == "channels",
        targets=targets,
        target_stored=store.dtype if labels is None or targets == "frames" else labels.dtype.name,
        target_width=target_width,
        target_frames=1 if targets == "none" else options.target_frames,
        first_target=0 if targets == "none" else options.first_target,
        dropout=options.dropout,
        shuffle=options.shuffle,
        seed=options.seed,
    )
    if (size := max(spec.x_size, spec.y_size)) > MAX_SAMPLE_VALUES:
        raise ConfigError(
            f"one sample would hold {size:,} values; the limit is {MAX_SAMPLE_VALUES:,}. "
            "Use a smaller window, fewer target frames, or targets='index'."
        )
    peak = store._peak * spec.dropout_scale
    if spec.targets == "dense" and labels is not None and spec.output in ("float16", "bfloat16"):
        peak = max(peak, float(labels.max()), -float(labels.min()))
    refuse_overflow(peak, spec)
    return spec


def _targets(store: Store, options: LoaderOptions) -> tuple[Any, int]:
    """The kind of targets, and their values a frame."""
    labels = store.corpus.contents.labels
    widths = {"frames": store.dim, "none": 0}
    if store.num_classes is not None:
        natural, found = "one_hot", "class labels"
        widths |= {"one_hot": store.num_classes, "index": 1}
    elif labels is not None:
        natural, found = "dense", "float labels (give `classes` if they are class ids)"
        widths["dense"] = labels.shape[1]
    else:
        natural, found = "none", "no labels"
    targets = natural if options.targets == "auto" else options.targets
    if targets not in widths:
        raise ConfigError(f"targets={targets!r} doesn't suit a corpus with {found}. Use one of {examples(widths, 4)}.")
    if options.select == "boundaries" and store.num_classes is None:
        raise ConfigError(f"select='boundaries' needs class labels, but the corpus has {found}.")
    return targets, widths[targets]


def refuse_overflow(peak: float, spec: GatherSpec) -> None:
    # The margin covers the rounding of the product in float32.
    if spec.output != "float64" and peak * (1 + 2**-22 * (spec.dropout > 0)) >= min(OVERFLOW[spec.output], 2.0**128):
        raise ConfigError(
            f"batches would hold values up to {peak:g}, which overflow {spec.output}. "
            "Normalize the frames, or use a wider dtype."
        )


def whole_sequence_spec(spec: GatherSpec) -> GatherSpec:
    return replace(spec, dropout=0.0, shuffle=False)


def reach(spec: GatherSpec) -> tuple[int, int]:
    """The frames before and after its anchor that a sample touches, targets included."""
    last_tap, last_target = spec.first_tap + (spec.taps - 1) * spec.dilation, spec.first_target + spec.target_frames - 1
    return max(-spec.first_tap, -spec.first_target), max(last_tap, last_target)


def sample_anchors(store: Store, options: LoaderOptions, spec: GatherSpec) -> Anchors:
    before = after = 0
    if options.edge == "drop":
        before, after = reach(spec)
    elif spec.targets in ("dense", "frames"):
        before, after = max(-spec.first_target, 0), max(spec.first_target + spec.target_frames - 1, 0)
    rule = AnchorRule(options.trim, before, after, options.stride, options.select == "boundaries")
    contents = store.corpus.contents
    anchors = find_anchors(contents.starts, rule, contents.class_ids)

    if len(anchors.barren):
        need = f"a sample needs {counted(before + 1 + after + 2 * options.trim, 'frame')}"
        need += " and a change of class" if rule.boundaries_only else ""
        if not anchors.count:
            raise DataError(
                f"no sequence gives a sample: {need}, and the longest has {contents.records.rows.max():,}. "
                "Check `window`, `edge`, `trim`, `select` and the target frames."
            )
        ids = [contents.records.ids[i] for i in anchors.barren.tolist()]
        warn(f"{counted(len(ids), 'sequence')} gave no sample ({examples(ids)}): {need}.")
    return anchors


def batch_forms(spec: GatherSpec, layout: str) -> list[BatchForm]:
    """Of x, then of y if there is one."""

    def shape(frames: int, width: int) -> tuple[int, ...]:
        return {"time": (frames, width), "channels": (width, frames)}.get(layout, (frames * width,))

    forms = [BatchForm(spec.output, shape(spec.taps, spec.features), layout == "columns")]
    if spec.targets != "none":
        y_shape: tuple[int, ...]
        if spec.targets == "index":
            y_shape = (spec.target_frames,) if spec.target_frames > 1 else ()
        else:
            y_shape = shape(spec.target_frames, spec.target_width) if spec.target_frames > 1 else (spec.target_width,)
        forms.append(BatchForm(spec.y_type, y_shape, layout == "columns"))
    return forms
