"""Every key that a config may have. docs/configs.md says what each means."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from crayfish_mm.config import Section, parse
from crayfish_mm.data.formats import ReadOptions
from crayfish_mm.data.label_statistics import LONGEST_TRAINED
from crayfish_mm.data.split import SplitOptions
from crayfish_mm.detection.resize import STRIDE
from crayfish_mm.training.custom_imports import CustomImports

Fraction = Annotated[float, Field(ge=0, le=1)]

_NOT_PART_OF_THE_RECIPE = {"devices", "num_nodes", "accelerator", "precision", "cuda_graph", "work_dir", "note"}
_NOT_PART_OF_THE_RECIPE |= {"data.workers", "data.root", "data.split.file", "custom_imports.folder"}
_NOT_PART_OF_THE_RECIPE |= {"sync_bn", "data.batch_per_device", "callbacks", "loggers"}
_NOT_PART_OF_THE_RECIPE |= {"schedule.usual_epochs", "schedule.min_steps"}


class DataSettings(Section):
    root: str | None = None
    img_size: Annotated[int, Field(ge=2 * STRIDE, le=LONGEST_TRAINED, multiple_of=STRIDE)] = 640
    crop_size: Annotated[int, Field(ge=2 * STRIDE, multiple_of=STRIDE)] | Literal["auto"] | None = None
    upright: bool | Literal["auto", "mostly"] = False
    max_short_side: PositiveInt | None = None
    batch_size: PositiveInt | Literal["auto"] = 16
    batch_per_device: PositiveInt = 4
    repeat: PositiveInt = 1
    variants: PositiveInt | None = None
    train_on_empty: bool = True
    workers: NonNegativeInt | None = None
    read: ReadOptions = ReadOptions()
    split: SplitOptions = SplitOptions()
    augment: list[dict[str, Any]] = Field(default_factory=list)
    mirror_pairs: list[tuple[str, str]] = Field(default_factory=list)


class ScheduleSettings(Section):
    epochs: PositiveInt | Literal["auto"]
    usual_epochs: PositiveInt = 60
    min_steps: PositiveInt = 2000
    warmup_share: Fraction = 0.0
    warmup_steps: NonNegativeInt = 0
    decay_share: Fraction = 1.0
    final_lr: Fraction = 0.01
    param_scheduler: list[dict[str, Any]] | None = None
    scheduler_epochs: PositiveInt | None = None
    lr_scale: PositiveFloat = 1.0
    paramwise_cfg: dict[str, Any] | None = None
    lr_factors: dict[str, NonNegativeFloat] = Field(default_factory=dict)
    pretrained_factor: NonNegativeFloat = 1.0
    accumulate: PositiveInt = 1
    loss_scale: PositiveFloat = 1.0
    clip_norm: PositiveFloat | None = 10.0
    ema_decay: Annotated[float, Field(ge=0, lt=1)] = 0.9999
    ema_ramp: NonNegativeInt | None = None
    ema_buffers: bool = True
    l1_from: Fraction | None = None
    val_interval: PositiveInt = 1
    patience: PositiveInt | None = 100


class ViewSettings(Section):
    count: Annotated[int, Field(ge=1, le=8)] = 1
    trunk_size: PositiveInt | None = None


class Settings(Section):
    model: dict[str, Any]
    note: str | None = None
    data: DataSettings = DataSettings()
    optimizer: dict[str, Any]
    schedule: ScheduleSettings
    max_det: Annotated[int, Field(gt=10)] = 100
    sexing: dict[str, str | bool | float] = Field(default_factory=dict)
    views: ViewSettings = ViewSettings()
    needs_claws: bool = False
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    devices: PositiveInt = 1
    num_nodes: PositiveInt = 1
    accelerator: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "bf16", "float32"] = "auto"
    cuda_graph: bool = True
    sync_bn: bool | Literal["auto"] = "auto"
    callbacks: list[dict[str, Any]] = Field(default_factory=list)
    loggers: list[dict[str, Any]] = Field(default_factory=list)
    work_dir: str | None = None
    load_from: str | None = None
    teacher: str | None = None
    custom_imports: CustomImports = CustomImports()

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Settings":
        """Check a config. This imports none of its `custom_imports`."""
        return parse(cls, config)

    @property
    def processes(self) -> int:
        return self.devices * self.num_nodes

    @property
    def epochs(self) -> int:
        """The run's length, once `scaling.chosen_for` has settled it."""
        return self.schedule.usual_epochs if self.schedule.epochs == "auto" else self.schedule.epochs

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def difference(self, other: "Settings", also_root: bool = False) -> str | None:
        """The first setting by which `other` would learn something else. Where and on what a run is made may differ."""
        ignored = _NOT_PART_OF_THE_RECIPE - ({"data.root"} if also_root else set())
        before, after = dict(_leaves(self.plain())), dict(_leaves(other.plain()))
        for key in sorted((before.keys() | after.keys()) - ignored):
            if before.get(key) != after.get(key) and key.partition(".")[0] not in ignored:
                return f"{key} was {before.get(key)!r} and is now {after.get(key)!r}"
        return None


def _leaves(node: Any, path: tuple[object, ...] = ()) -> Iterator[tuple[str, Any]]:
    if isinstance(node, dict | list):
        for key, value in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _leaves(value, (*path, key))
    else:
        yield ".".join(map(str, path)), node
