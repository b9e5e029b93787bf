# Labels that are only boxes turn by quarter turns. Class names come from the data.
data = dict(
    img_size=640,
    crop_size="auto",  # where gonads would be too small at that size, pictures stay larger and are cropped
    batch_size="auto",  # 8 on one device; on several, the batch and the rate grow as far as the data allows
    batch_per_device=8,
    augment=[
        dict(type="Mosaic", prob=0.5, off_last=0.2),
        dict(type="HideGonads", prob=0.35, glare=0.75),
        dict(type="RandomAffine", scale=0.3, degrees=180, translate=0.1),
        dict(type="RandomFlip", horizontal=0.5, vertical=0.5),
        dict(type="RandomHSV", hue=0.015, saturation=0.5, value=0.3),
    ],
)
