# Animals seen from above have no upright, so they are turned freely. Class names come from the data.
data = dict(
    img_size=640,
    crop_size="auto",  # trays whose parts would be too thin at that size stay larger, and are cropped
    upright="auto",  # things that the labels show to have an upright are seldom turned
    batch_size="auto",  # 8 on one device; on several, the batch and the rate grow as far as the data allows
    batch_per_device=8,
    augment=[
        dict(type="Mosaic", prob=0.5, off_last=0.2),
        dict(type="RandomAffine", scale=0.3, degrees=180, translate=0.1),
        dict(type="RandomFlip", horizontal=0.5, vertical=0.5),
        dict(type="RandomHSV", hue=0.015, saturation=0.5, value=0.3),
        dict(type="GaussianBlur", prob=0.05),
        dict(type="GaussianNoise", prob=0.05),
        dict(type="SaltAndPepper", prob=0.05),
    ],
)
