import pytest
import torch

from streamer import Corpus, Loader

lightning = pytest.importorskip("lightning")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

EPOCHS, BATCHES = 3, 5


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.seen = torch.nn.Linear(1, 1), []

    def training_step(self, x):
        self.seen.append(x.flatten().tolist())
        return self.layer(x / 1e4).square().mean()

    def validation_step(self, x):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


def make_loader(budget, device):
    store = Corpus.from_arrays([range(1, 4601)]).load(device=device, budget=budget)
    return Loader(store, batch_size=1000, dropout=0.1, framework="torch")


def fit(loader, checkpoints=None, validation=None, **fitting):
    trainer = lightning.Trainer(
        accelerator=loader.store.device.partition(":")[0],
        devices=1,
        max_epochs=EPOCHS,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        enable_checkpointing=bool(checkpoints),
        callbacks=checkpoints,
    )
    trainer.fit(model := Model(), loader, validation, **fitting)
    return model


@pytest.mark.parametrize("validates", [False, True])
@pytest.mark.parametrize("budget", [None, 8000], ids=["resident", "streamed"])
def test_fit_has_a_new_order_each_epoch_and_resumes_from_any_checkpoint(tmp_path, device, budget, validates):
    def saving(name, **when):
        return lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, name + "{step}", save_top_k=-1, **when)

    def validation():
        return make_loader(budget, device) if validates else None

    unbroken = fit(
        make_loader(budget, device),
        [saving("mid-", every_n_train_steps=1), saving("end-", every_n_epochs=1)],
        validation(),
    )
    plain = make_loader(budget, device)
    assert unbroken.seen == [x.flatten().tolist() for _ in range(EPOCHS) for x in plain]

    for kind, step in [("mid", 2), ("mid", BATCHES), ("mid", BATCHES + 1), ("mid", 9), ("end", BATCHES), ("end", 10)]:
        resumed = fit(make_loader(budget, device), None, validation(), ckpt_path=tmp_path / f"{kind}-step={step}.ckpt")
        assert resumed.seen == unbroken.seen[step:], (kind, step)
        assert torch.equal(resumed.layer.weight, unbroken.layer.weight)
