"""The photographs of a folder that no person has labelled."""

from functools import cache
from pathlib import Path

from crayfish_mm.data.records import Dataset
from crayfish_mm.inference.writers.earlier import is_overlay


def unlabelled_images(dataset: Dataset) -> dict[str, Path]:
    """By name, those with no labels or only a model's. Overlays and plots that we drew into the folder are not."""
    names = {each.image or each.file for each in dataset.problems if each.kind in ("unlabelled", "pre-label")}
    names -= {record.name for record in dataset.records if record.prompted or not record.model_made}

    @cache
    def holds(folder: Path, pattern: str) -> bool:
        return any(folder.glob(pattern))

    def is_ours(image: Path) -> bool:
        folders = [folder for folder in image.parents if folder.is_relative_to(dataset.root)]
        in_a_run = any(holds(folder, "last.ckpt") or holds(folder, "pr_curves.png") for folder in folders[:-1])
        return in_a_run or any(holds(folder, ".crayfish-*.json") and is_overlay(image, folder) for folder in folders)

    images = {name: dataset.root / name for name in sorted(names)}
    return {name: image for name, image in images.items() if image.is_file() and not is_ours(image)}
