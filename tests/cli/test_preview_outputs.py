from pathlib import Path

import numpy as np
import pytest
import yaml
from matplotlib.figure import Figure

from streamer import Corpus, Loader
from streamer.cli.preview.data import collect_preview
from streamer.cli.preview.output_rows import draw_outputs
from streamer.config import LoaderOptions
from tests.support.helpers import host, random_corpus, random_sequences


def previewed(store, **options):
    return collect_preview(store, LoaderOptions.checked(options), None, 0)


@pytest.mark.parametrize("layout", ["time", "channels", "flat", "columns"])
def test_the_outputs_are_the_loader_s(device, layout):
    store = random_corpus(rate=10).load(device=device)
    past = {"offset": "-1s", "length": 4, "dilation": 2, "transforms": [{"normalize": {"mean": "m"}}, {"dropout": 0.5}]}
    classes = {"track": "labels", "offset": -30, "length": 60}
    outputs = {"past": past, "classes": classes | {"encode": "one_hot"}}
    preview = previewed(store, outputs=outputs, layout=layout, batch_size=8, seed=4)

    plain = {"past": past, "classes": classes, "sequence": "sequence", "position": "position"}
    batch = {key: host(array)[:4] for key, array in Loader(store, outputs=plain, seed=4).batch(0).items()}
    assert [output.key for output in preview.outputs] == ["past", "classes", "m"]
    shown = Loader(store, outputs=outputs, layout=layout, batch_size=8).batch(0)
    for output in preview.outputs:
        np.testing.assert_array_equal(output.values, batch[output.key])
        assert output.batch == f"{shown[output.key].shape} float32"
    assert [anchor.id for anchor in preview.anchors] == [store.corpus.ids[number] for number in batch["sequence"]]
    assert [anchor.frame for anchor in preview.anchors] == batch["position"].tolist()


@pytest.mark.parametrize("edge", ["zero", "wrap"])
def test_spans_share_an_axis_and_are_hatched_where_the_mask_is_false(edge):
    store = random_corpus(lengths=(12, 9)).load(device="cpu")
    outputs = {"x": {"offset": -6, "length": 7, "dilation": 2, "mask": "inside"}, "y": {"offset": 1, "length": 10}}
    preview = previewed(store, outputs=outputs, edge=edge, trim=2)
    draw_outputs(figure := Figure().subfigures(), preview.anchors, preview.outputs)
    assert {axes.get_xlim() for axes in figure.axes} == {(-7, 10.5)}

    masks, taps = Loader(store, outputs=outputs, edge=edge, trim=2).batch(0)["inside"], np.arange(-6, 7, 2)
    for axes, mask in zip(figure.axes[:4], masks[:4], strict=True):
        assert axes.lines[0].get_xdata().tolist() == taps.tolist()
        hatched = [any(0 < tap - patch.get_x() < patch.get_width() for patch in axes.patches) for tap in taps]
        assert hatched == (~mask).tolist()


def test_every_kind_of_output_is_drawn(command):
    np.savez("f.npz", **dict(zip("ab", random_sequences([20, 20], 12), strict=True)))
    np.savez("points.npz", a=[[1.5], [2.5]], b=[[3.5]])
    np.savez("sizes.npz", a=[[12.25]], b=[[7.0]])
    tracks = {
        "text": {"values": {"a": "to be", "b": ""}, "per": "token", "classes": "sorted"},
        "points": {"files": "points.npz", "per": "token"},
        "size": {"files": "sizes.npz", "per": "sequence"},
    }
    outputs = {name: name for name in [*tracks, "speaker"]} | {"wide": {"length": 5}, "next": {"offset": 3}}
    corpus = {"frames": "f.npz", "speakers": {"a": "$ann$", "b": "bob"}, "tracks": tracks}
    job = {"corpus": corpus, "store": {"device": "cpu"}, "loader": {"outputs": outputs, "shuffle": False}}
    Path("job.yaml").write_text(yaml.safe_dump(job))
    assert command("preview", "job.yaml", "-o", "out.svg") == (0, "", "wrote out.svg\n")
    picture = Path("out.svg").read_text()
    for text in ["to be", "(no tokens)", "up to (40, 2) int64", "12.25", "$ann$", "(40, 5, 12) float32", "next at +3"]:
        assert f"<!-- {text} -->" in picture


def test_a_pair_with_times_wrapping_and_transforms():
    store = Corpus.from_arrays([np.arange(4.0)], labels=[[0, 1, 2, 3]], rate=10).load(device="cpu")
    steps = [{"normalize": {"variance": False}}]
    preview = previewed(store, window=["200ms", 0], target_frames="300ms", edge="wrap", transforms=steps, shuffle=False)
    assert (preview.options.context, preview.options.first_target) == ((2, 0), -1)
    assert [sample.anchor for sample in preview.samples] == [0, 1, 2, 3]
    assert (preview.samples[3].x.ravel().tolist(), preview.samples[3].y.tolist()) == ([-1, 0, 1], [2, 3, 0])
