"""The settings that depend on the devices and on the data. They are chosen when a run starts, and stored with it."""

import math
from collections.abc import Sequence
from statistics import median

from crayfish_mm.animals.parts import part_roles
from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.config import override
from crayfish_mm.data.label_statistics import has_upright, size_for_detail
from crayfish_mm.data.records import Record
from crayfish_mm.detection.resize import STRIDE
from crayfish_mm.training.settings import Settings

_ENOUGH_STEPS = 2000
"""An automatic batch grows only as far as the run keeps this many steps."""
_ENOUGH_FOR_BN = 8
"""With fewer images than this on each device, BN takes its statistics from all devices."""


def chosen_for(settings: Settings, train: Sequence[Record]) -> Settings:
    """The settings of a new run on the images `train`, with a fixed length, batch size, rate and input size."""
    data, schedule = settings.data, settings.schedule
    changes: dict[str, object] = {}
    if data.batch_size == "auto":
        usual, processes = data.batch_per_device, settings.processes
        affordable = len(train) * data.repeat * settings.epochs // (_ENOUGH_STEPS * schedule.accumulate * processes)
        total = processes * min(max(affordable, math.ceil(usual / processes)), usual)
        # The square root is the rule for optimisers that normalise their steps (Malladi et al., 2022).
        power = 1.0 if settings.optimizer.get("type") == "SGD" else 0.5
        changes |= {"data.batch_size": total, "schedule.lr_scale": schedule.lr_scale * (total / usual) ** power}
    if schedule.epochs == "auto":
        batch_size = data.batch_per_device if data.batch_size == "auto" else data.batch_size
        # A student can learn only so much from a teacher's labels, and has done so in half the time.
        epochs = schedule.usual_epochs / (2 if settings.teacher else 1)
        images = max(len(train) * data.repeat * epochs, schedule.min_steps * schedule.accumulate * batch_size)
        # A small set is shown several times in each epoch, since more epochs would each be validated and saved.
        shown = len(epoch_of(train, settings))
        repeat = max(round(images / (shown * epochs)), data.repeat)
        changes |= {"schedule.epochs": math.ceil(images / (shown * repeat)), "data.repeat": repeat}
    if data.max_short_side:
        aspect = median(max(each.width, each.height) / min(each.width, each.height) for each in train)
        long_side = STRIDE * max(round(data.max_short_side * aspect / STRIDE), 2)
        changes |= {"data.img_size": min(data.img_size, long_side), "data.max_short_side": None}
    elif data.crop_size == "auto" and (size := size_for_detail(train, data.img_size)) > data.img_size:
        changes |= {"data.img_size": size, "data.crop_size": data.img_size}
    if data.crop_size == "auto":
        changes.setdefault("data.crop_size", None)
    if data.upright == "auto":
        # Crayfish that were laid out head up for their photographs will lie any way on a belt.
        crayfish = part_roles({str(each.label) for record in train for each in record.instances})
        changes["data.upright"] = "mostly" if not crayfish and has_upright(train) else False
    return Settings.of(override(settings.plain(), changes))


def epoch_of(train: Sequence[Record], settings: Settings) -> list[Record]:
    """The images of one pass. With a teacher, its labels and the exact ones each make up at least about a third."""
    kinds = [[each for each in train if each.model_made == made] for made in (False, True)]
    fewer, more = sorted(kinds, key=len)
    return [*train, *fewer * (round(len(more) / len(fewer) / 2) - 1)] if settings.teacher and fewer else list(train)


def chosen_before(settings: Settings, stored: Settings) -> Settings:
    """`settings` with the choices of the run that it resumes, which hold on any number of devices."""
    changes: dict[str, object] = {}
    if settings.data.batch_size == "auto":
        changes |= {"data.batch_size": stored.data.batch_size, "schedule.lr_scale": stored.schedule.lr_scale}
    if settings.schedule.epochs == "auto":
        changes |= {"schedule.epochs": stored.epochs, "data.repeat": stored.data.repeat}
    if settings.data.max_short_side:
        changes |= {"data.img_size": stored.data.img_size, "data.max_short_side": stored.data.max_short_side}
    if settings.data.crop_size == "auto":
        changes["data.crop_size"] = stored.data.crop_size
        if stored.data.crop_size == settings.data.img_size:
            changes["data.img_size"] = stored.data.img_size
    if settings.data.upright == "auto":
        changes["data.upright"] = stored.data.upright
    return Settings.of(override(settings.plain(), changes))


def images_per_device(settings: Settings, resuming: bool = False) -> int:
    total, processes = int(settings.data.batch_size), settings.processes
    if total % processes:
        counts = ", ".join(str(count) for count in range(1, total + 1) if total % count == 0)
        other = "A resumed run keeps its batch size" if resuming else f"Give a --batch-size that {processes} divides"
        raise CrayfishError(
            f"a batch of {total} images cannot be shared among {processes} devices, but only among {counts}. {other}"
        )
    return total // processes


def shares_statistics(settings: Settings) -> bool:
    """Whether the run uses SyncBN."""
    wanted = images_per_device(settings) < _ENOUGH_FOR_BN if settings.sync_bn == "auto" else settings.sync_bn
    return settings.processes > 1 and wanted


def describe(settings: Settings, batches_per_epoch: int) -> str:
    """A line that says what the run uses."""
    schedule, several = settings.schedule, settings.processes > 1
    steps = math.ceil(batches_per_epoch / schedule.accumulate) * settings.epochs
    batch = f"batches of {settings.data.batch_size}"
    if several:
        norm = "SyncBN" if shares_statistics(settings) else "BN per device"
        batch += f" ({images_per_device(settings)} on each device, {norm})"
    crops = f" in crops of {settings.data.crop_size}" if settings.data.crop_size else ""
    line = f"{steps:,} steps at {settings.data.img_size} px{crops}, {batch}"
    if isinstance(rate := settings.optimizer.get("lr"), int | float):
        line += f", learning rate {rate * schedule.lr_scale:.3g}"
        line += f" ({rate:g} x {schedule.lr_scale:.3g} for this batch size)" if schedule.lr_scale != 1 else ""
    if settings.data.upright == "mostly":
        line += "\nThe labels show an upright, so most pictures keep it. If any way may be up, set data.upright=False"
    return line
