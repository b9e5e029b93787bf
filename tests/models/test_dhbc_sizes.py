import pytest

from crayfish_mm.config import load_config
from crayfish_mm.models.complexity import complexity
from crayfish_mm.models.detectors.base import build_detector

TABLE = {"model.backbone.preset": "table"}
# Two operations for each of 25 neighbours and 64 channels, at 40x40 and 80x80 outputs.
REASSEMBLY = 2 * 25 * 64 * (40**2 + 80**2) / 1e9


def built(config, changes):
    return build_detector(load_config(f"configs/{config}.py", changes)["model"], 4)


@pytest.mark.parametrize(
    ("config", "changes", "params", "fused", "gflops"),
    [
        ("yolo/yolo11n_seg", {}, 2_843_372, 2_835_332, 9.634),
        ("dhbc/ablation_2_dhgnet", {"model.backbone.type": "HGNetV2"}, 2_405_756, 2_396_312, 9.045),
        ("dhbc/ablation_2_dhgnet", {}, 2_625_614, 2_616_890, 8.853),
        ("dhbc/ablation_3_bifpn", {}, 1_864_890, 1_857_014, 8.453),
        ("dhbc/dhbc_n", {}, 1_988_938, 1_980_734, 8.700 + REASSEMBLY),
        ("dhbc/dhbc_n_paper", {}, 1_988_938, 1_980_734, 8.700 + REASSEMBLY),
        ("dhbc/ablation_2_dhgnet", TABLE, 2_657_644, 2_649_640, 9.005),
        ("dhbc/ablation_3_bifpn", TABLE, 1_896_920, 1_889_764, 8.605),
        ("dhbc/dhbc_n_table", {}, 2_020_968, 2_013_484, 8.852 + REASSEMBLY),
    ],
)
def test_ablation_steps(config, changes, params, fused, gflops):
    counted = complexity(built(config, changes), 640)
    assert (counted["params"], counted["params_fused"]) == (params, fused)
    assert counted["gflops"] == pytest.approx(gflops, abs=0.004)


@pytest.mark.parametrize(
    ("scale", "baseline", "dhbc"),
    [
        ("s", 10_083_820, 6_236_454),
        ("m", 22_362_284, 13_783_644),
        ("l", 27_619_756, 18_134_032),
        ("x", 62_054_860, 39_069_804),
    ],
)
def test_scale_is_one_setting(scale, baseline, dhbc):
    for config, expected in (("yolo/yolo11n_seg", baseline), ("dhbc/dhbc_n", dhbc)):
        assert sum(p.numel() for p in built(config, {"model.scale": scale}).parameters()) == expected
