# For a lab's own crayfish parts: with the four classes fixed, a misspelt label stops the run.
_base_ = "dhbc_n.py"

data = dict(
    root="data/crayfish_parts",
    read=dict(
        classes=["cephalothorax", "abdomen", "claw", "walking_leg"],
        aliases={"头胸部": "cephalothorax", "腹部": "abdomen", "螯": "claw", "螯足": "claw", "步足": "walking_leg"},
    ),
)
