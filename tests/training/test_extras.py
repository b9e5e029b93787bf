"""Lightning's callbacks and loggers, named in a config."""

import csv
from importlib.util import find_spec

import pytest
from lightning.pytorch.loggers import CSVLogger

from crayfish_mm import Predictor, train
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.training.extras import LOGGERS, build_callbacks, build_loggers
from tests.toys import DHBC, quick, write_toys


def test_they_take_part_in_a_run_and_stay_out_of_its_model_files(tmp_path, monkeypatch):
    made = []

    class Service(CSVLogger):
        def __init__(self, token):
            super().__init__(tmp_path / "service")
            made.append(token)

    monkeypatch.setitem(LOGGERS.module_dict, "Service", Service)
    changes = quick(write_toys(tmp_path / "toys", 10), tmp_path / "run", epochs=9) | {
        "schedule.val_interval": 2,
        "loggers": [dict(type="CSVLogger", name="table"), dict(type="Service", token="a-private-word")],
        "callbacks": [
            dict(type="EarlyStopping", monitor="segm_mAP", min_delta=1, patience=1),
            dict(type="ModelCheckpoint", filename="kept", monitor="bbox_mAP"),
            dict(type="LearningRateMonitor", logging_interval="epoch"),
        ],
    }
    run = train(DHBC, cfg_options=changes)
    with (run.work_dir / "table" / "version_0" / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["epoch"] for row in rows if row["loss_cls"]] == ["1", "2", "3"]
    assert any(name.startswith("lr-") for name in rows[0])
    for file in (run.best, run.last, run.work_dir / "checkpoints" / "kept.ckpt"):
        assert not any(secret.encode() in file.read_bytes() for secret in ("a-private-word", str(tmp_path)))
        assert Predictor(file).card.classes == ["bar", "disc"]
    assert made == ["a-private-word"]
    # A run that a callback has stopped stays stopped, and other loggers are no other recipe.
    assert train(DHBC, cfg_options=changes | {"loggers": []}, resume=True).metrics["epochs"] == 3


@pytest.mark.parametrize(("name", "package"), [("MLFlowLogger", "mlflow"), ("WandbLogger", "wandb")])
def test_a_loggers_missing_package_is_named(name, package, tmp_path):
    if find_spec(package):
        pytest.skip(f"{package} is installed")
    with pytest.raises(CrayfishError, match=f"pip install {package}"):
        build_loggers([dict(type=name)], tmp_path)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (dict(type="EarlyStoping"), "Did you mean 'EarlyStopping'"),
        (dict(type="EarlyStopping", monitor="bbox_mAP", patiense=1), "Did you mean 'patience'"),
        (dict(type="EarlyStopping", monitor="val_loss"), "cannot monitor 'val_loss'.*bbox_mAP"),
        (dict(type="EarlyStopping", monitor="bbox_mAP", mode="up"), "`mode` can be"),
        (dict(type="StochasticWeightAveraging"), "schedule.ema_decay"),
    ],
)
def test_mistakes_are_named(spec, message, tmp_path):
    with pytest.raises(CrayfishError, match=message):
        build_callbacks([spec], tmp_path)
