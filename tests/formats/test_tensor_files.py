import os
import pickle

import numpy as np
import pytest

from streamer import Corpus, DataError
from tests.support.helpers import assert_holds, labels_of, named_sequences

torch = pytest.importorskip("torch")
save_file = pytest.importorskip("safetensors.torch").save_file
A, B = map(torch.from_numpy, named_sequences([2, 3]).values())


@pytest.mark.parametrize(("save", "name"), [(save_file, "x.safetensors"), (torch.save, "x.pt")])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.int8, torch.bool])
def test_tensors_of_each_type(here, save, name, dtype):
    frames = torch.cat([A, B]).to(dtype)
    save({"frames": frames, "lengths": torch.tensor([2, 3]), "labels": torch.tensor([1, 0])}, name)
    corpus = pickle.loads(pickle.dumps(Corpus.open(name, labels=name)))
    assert_holds(corpus, {"0": frames[:2].float().numpy(), "1": frames[2:].float().numpy()})
    assert labels_of(corpus) == {"0": [1, 1], "1": [0, 0, 0]}


def test_a_folder_of_bare_tensors(here):
    torch.save(A.clone().requires_grad_(), "length.pt")
    torch.save(B.T.contiguous().T, "u.pt")
    (here / "notes.txt").write_text("none")
    assert_holds(Corpus.open(here), {"length": A.numpy(), "u": B.numpy()})


def test_a_model_beside_the_data_is_left_alone(here):
    np.save("u.npy", A)
    torch.save({"weight": B}, "model.pt")
    save_file({"weight": B}, "model.safetensors")
    assert Corpus.open(here).ids == ["u"]


def test_lists_of_tensors_and_names(here):
    for name in ("p.pt", "q.pt"):
        torch.save({"frames": [A, B], "labels": ["y", "n"], "rate": 100, "note": None}, name)
    assert labels_of(Corpus.open("p.pt", labels="p.pt", classes=["n", "y"])) == {"0": [1, 1], "1": [0, 0, 0]}
    assert Corpus.open("*.pt").ids == ["p/0", "p/1", "q/0", "q/1"]


def test_code_is_never_run(here):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, ("made",)

    torch.save({"frames": A, "other": MakesFolder()}, "x.pt")
    with pytest.raises(DataError, match=r"x\.pt holds objects other than tensors"):
        Corpus.open("x.pt")
    assert not (here / "made").exists()


@pytest.mark.parametrize(("save", "name"), [(save_file, "x.safetensors"), (torch.save, "x.pt")])
def test_a_cut_file(here, save, name):
    save({"frames": A}, name)
    os.truncate(name, os.path.getsize(name) - 4)
    with pytest.raises(DataError, match=f"{name} is (truncated|a damaged)"):
        Corpus.open(name)
