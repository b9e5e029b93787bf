"""A lab's sheet gives the same numbers however it was saved."""

import openpyxl
import pytest

from crayfish_mm.common.errors import CrayfishError
from crayfish_mm.common.sheets import Sheet, path_ends


def weights(path, column="weight"):
    sheet = Sheet(path, [column])
    rows = [found[0] for found in sheet.rows_naming([path_ends(f"day/{n}.jpg") for n in "abc"], values=[column])]
    return sheet.numbers(column, rows), sheet.unit(column)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("image,weight (g)\na.jpg,12.5\nb.jpg,1300\nc.jpg,\n", "utf-8"),
        (
            "Pond 3, weight\n\nNo.,Photo,Weight_g,Note\r\n1,A.JPG,12.5\r\n\r\n2,b,1300\r\n3,c,NA\r\n,Mean,?!\r\n",
            "utf-8-sig",
        ),
        ("sep=;\nimage;weight, g\na.jpg;12,5\nb.jpg;1.300,0\nc.jpg;-\n", "utf-8"),
        ("image\tWEIGHT [g]\nC:\\day\\a.jpg\t12,5\nb.jpg\t1300\nc.jpg\n", "utf-16"),
        ('image,weight\n,(g)\na.jpg,12.5\nb.jpg,"1,300"\nc.jpg,n/a\n', "utf-8"),
        ("image|weight\na.jpg|12.5 g\nb.jpg|1300g\nc.jpg|\n", "utf-8"),
    ],
)
def test_csv_as_labs_save_it(tmp_path, text, encoding):
    (path := tmp_path / "sheet.csv").write_bytes(text.encode(encoding))
    assert weights(path) == ([12.5, 1300, None], "g")


def test_chinese_headers(tmp_path):
    (path := tmp_path / "s.csv").write_bytes(
        "小龙虾测量记录表\n照片,体重（克）\na.jpg,１２.５\nb.jpg,1300\nc.jpg,无\n".encode("gbk")
    )
    assert weights(path, "体重") == ([12.5, 1300, None], "g")


def test_a_workbook_with_a_title_and_another_tab(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes", "none"])
    tab = book.create_sheet("Data")
    for row in [
        [],
        [None, "Pond 3"],
        [None, "Photo", "Weight (g)"],
        [None, "a", 12.5],
        [None, "b", "1300"],
        [None, "c"],
    ]:
        tab.append(row)
    book.save(path := tmp_path / "s.xlsx")
    assert weights(path) == ([12.5, 1300, None], "g")
    book.copy_worksheet(tab)
    book.save(path)
    with pytest.raises(CrayfishError, match="both have 'weight'"):
        weights(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(CrayfishError, match="not a readable workbook"):
        weights(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('image,weight\na,"1,250"\nb,"2,500"\nc,3\n', "a decimal mark"),
        ("image,weight\na,12,5\nb,13,1\nc,9,0\n", "more cells than the header"),
        ("image,weight (g)\na,12\nb,0.2 kg\nc,3\n", "row 3: '0.2 kg'"),
        ("image,weight\na,12\nb,dead\nc,3\n", "row 3: 'dead'"),
        ("image,weight (g),weight (kg)\na,1,1\n", "two columns"),
        ("image,wieght\na,1\n", "wieght"),
        ("first,second,weight\na,b,1\nb,c,2\nc,a,3\n", "could both name the images"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(tmp_path, text, cause):
    (path := tmp_path / "sheet.csv").write_text(text)
    with pytest.raises(CrayfishError, match=cause):
        weights(path)
