import csv

import pytest

from crayfish_mm.common.files import replacing, write_csv


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "best.ckpt"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as partial:
        partial.write_text("half of the n")
        raise KeyboardInterrupt
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"best.ckpt": "old"}


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    write_csv(tmp_path / "a.csv", ["=head"], [["=1+1", "\t@x", "-a", -1.5, '螯,"\n']])
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [["'=head"], ["'=1+1", "'\t@x", "'-a", "-1.5", '螯,"\n']]
