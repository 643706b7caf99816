"""What a loader's options mean for one store: the arrays of a batch, and the anchors that have a sample."""

from dataclasses import replace
from typing import NamedTuple

from streamer.config import LoaderOptions
from streamer.device.handover import BatchForm
from streamer.errors import ConfigError, DataError, counted, examples, warn
from streamer.kernels import GatherSpec, OutputSpec
from streamer.sampling import AnchorRule, Anchors, find_anchors
from streamer.store.data import StoreData
from streamer.store.plan import OVERFLOW

# Kernels count a sample's elements in 32 bits.
MAX_SAMPLE_VALUES = 1 << 28


class Output(NamedTuple):
    """One array of a batch: how the kernel makes it, and how the framework sees it."""

    spec: OutputSpec
    form: BatchForm
    # Whether an anchor is a sample only if this output's span lies inside its sequence.
    must_fit: bool


def plan_outputs(data: StoreData, options: LoaderOptions) -> list[Output]:
    """x, then y if there are targets."""
    (left, right), frames, layout = options.context, data.forms["frames"], options.layout
    x = OutputSpec(
        track="frames",
        stored=frames.dtype,
        dtype=options.dtype,
        width=frames.width,
        taps=left + 1 + right,
        first_tap=-left * options.dilation,
        dilation=options.dilation,
        padding="zero" if options.edge == "zero" else "repeat",
        channels_first=layout == "channels",
        dropout=options.dropout,
    )
    outputs = [Output(x, _form(x, layout, has_time_axis=True), options.edge == "drop")]
    if y := _targets(data, options):
        outputs.append(Output(y, _form(y, layout, y.taps > 1), options.edge == "drop" or y.encoding == "values"))
    for spec, _, _ in outputs:
        if spec.size > MAX_SAMPLE_VALUES:
            raise ConfigError(
                f"one sample would hold {spec.size:,} values; the limit is {MAX_SAMPLE_VALUES:,}. "
                "Use a smaller window, fewer target frames, or targets='index'."
            )
        if spec.encoding == "values" and (spec.dropout or spec.dtype in ("float16", "bfloat16")):
            refuse_overflow(data.peak_of(spec.track), spec)
    return outputs


def _targets(data: StoreData, options: LoaderOptions) -> OutputSpec | None:
    labels = data.contents.labels
    if labels is None:
        suitable, found = ["none", "frames"], "no labels"
    elif labels.num_classes:
        suitable, found = ["one_hot", "index", "frames", "none"], "class labels"
    else:
        suitable, found = ["dense", "frames", "none"], "float labels (give `classes` if they are class ids)"
    targets = suitable[0] if options.targets == "auto" else options.targets
    if targets not in suitable:
        raise ConfigError(
            f"targets={targets!r} doesn't suit a corpus with {found}. Use one of {examples(suitable, 4)}."
        )
    if options.select == "boundaries" and "index" not in suitable:
        raise ConfigError(f"select='boundaries' needs class labels, but the corpus has {found}.")
    if targets == "none":
        return None
    track = "frames" if targets == "frames" else "labels"
    values = OutputSpec(
        track=track,
        stored=data.forms[track].dtype,
        dtype=options.dtype,
        width=data.forms[track].width,
        taps=options.target_frames,
        first_tap=options.first_target,
        padding="nan",
        channels_first=options.layout == "channels",
    )
    if labels and labels.num_classes and targets == "one_hot":
        return replace(values, encoding="one_hot", width=labels.num_classes)
    return replace(values, encoding="index", dtype="int64") if targets == "index" else values


def _form(spec: OutputSpec, layout: str, has_time_axis: bool) -> BatchForm:
    shapes = {"time": (spec.taps, spec.width), "channels": (spec.width, spec.taps)}
    if spec.encoding == "index":
        return BatchForm(spec.dtype, (spec.taps,) * has_time_axis, layout == "columns")
    return BatchForm(
        spec.dtype, shapes[layout] if has_time_axis and layout in shapes else (spec.size,), layout == "columns"
    )


def refuse_overflow(peak: float, spec: OutputSpec) -> None:
    """`peak` is the largest magnitude in the output's track."""
    peak *= spec.dropout_scale
    # The margin covers the rounding of the product in float32.
    if spec.dtype != "float64" and peak * (1 + 2**-22 * (spec.dropout > 0)) >= min(OVERFLOW[spec.dtype], 2.0**128):
        raise ConfigError(
            f"batches would hold values up to {peak:g}, which overflow {spec.dtype}. "
            "Normalize the frames, or use a wider dtype."
        )


def in_order_without_dropout(spec: GatherSpec) -> GatherSpec:
    return replace(spec, outputs=tuple(replace(output, dropout=0.0) for output in spec.outputs), shuffle=False)


def reach(*specs: OutputSpec) -> tuple[int, int]:
    """The frames before and after its anchor that these outputs of a sample touch."""
    return max([0, *(-spec.first_tap for spec in specs)]), max([0, *(spec.last_tap for spec in specs)])


def sample_anchors(data: StoreData, options: LoaderOptions, outputs: list[Output]) -> Anchors:
    before, after = reach(*(output.spec for output in outputs if output.must_fit))
    rule = AnchorRule(options.trim, before, after, options.stride, options.select == "boundaries")
    contents = data.contents
    anchors = find_anchors(contents.starts, rule, contents.labels.values if contents.labels else None)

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
