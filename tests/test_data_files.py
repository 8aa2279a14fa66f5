import bz2
import contextlib
import gzip
import io
import lzma
import random
import zipfile
from datetime import datetime

import numpy as np
import openpyxl
import pytest
import xlsxwriter

from srlang import SrlangError
from srlang.data import files, parse_table, read_data, read_table

pytestmark = pytest.mark.filterwarnings("error")
CLEAN = "θ,y\n0.5,12\n-1.75,1234.5\n2.125,0.003\n"
VALUES = [[0.5, 12], [-1.75, 1234.5], [2.125, 0.003]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
BODY = CLEAN.partition("\n")[2]


def read(content):
    data = read_data(parse_table(content.encode() if isinstance(content, str) else content, "f"))
    return [*data.features, data.target], np.c_[data.X, data.y].tolist(), " ".join(data.notes)


def make_workbook(*sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(row)
    book.remove(book.worksheets[0])
    book.save(content)
    return content.getvalue()


SAME_TABLE = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "decimal commas and spaces": GERMAN.replace(";", "  "),
    "quoted decimal commas": '"' + GERMAN.replace(";", '","').replace("\n", '"\n"')[:-1],
    "declared separator": "sep=;\n" + GERMAN,
    "grouped by points": GERMAN.replace("1234", "1.234"),
    "grouped by spaces": GERMAN.replace("1234", "1\u202f234"),
    "grouped by commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "aligned by spaces": "   " + CLEAN.replace(",", "    ").replace("\n", " \n  "),
    "aligned by tabs": CLEAN.replace(",", "\t\t").replace("75\t", "75"),
    "spaces around cells": CLEAN.replace(",", " , "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,\n \t\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in the body": "θ,y\n" + BODY.replace("\n", ",\n"),
    "minus sign": CLEAN.replace("-", "−"),
    "fortran": CLEAN.replace("0.003", "3.0D-03"),
    "title": "Pump test, 2 March\n\n" + CLEAN,
    "padded title": "Pump test;\n;\n" + GERMAN,
    "long preamble": "".join(f"key {n},{n}\n" for n in range(40)) + CLEAN,
    "comments": "# made, by me\n" + CLEAN.replace("\n-", '\n#9,9 "odd\n-'),
    "numpy header": "# " + CLEAN.replace(",", " "),
    "units": "θ,y\nrad,m/s\n" + BODY,
    "no units": "θ,y\n-,-\n" + BODY,
    "markdown": "|θ|y|\n|--|--:|\n" + "".join(f"|{x}|{y}|\n" for x, y in VALUES),
    "total and remark": CLEAN + "Total,1246.503\n\nSource: lab book\n",
    "text and dates": "n,θ,day,y\n" + "".join(f'"a,\nb",{x},1.2.2024,{y}\n' for x, y in VALUES),
    "hash labels": "n,θ,y\n" + "".join(f"#1,{x},{y}\n" for x, y in VALUES),
    "optional remarks": CLEAN.replace("y", "y,remark").replace("34.5", "34.5,odd"),
    "pandas index": ",θ,y\n" + "".join(f"{n},{x},{y}\n" for n, (x, y) in enumerate(VALUES)),
    "r row names": '"θ" "y"\n' + "".join(f'"{n}" {x} {y}\n' for n, (x, y) in enumerate(VALUES, 1)),
    "xlsx": make_workbook([["θ", "y"], *VALUES]),
    "xlsx with trimmings": make_workbook(
        [["Cover"], ["Year", 2024]],
        [
            [None, "Pump test"],
            [],
            [None, " θ ", "day", "y"],
            *([None, str(x), datetime(2024, 1, 2), y] for x, y in VALUES),
            [None, "Total", None, 1246.503],
        ],
    ),
}


@pytest.mark.parametrize("name", SAME_TABLE)
def test_files_as_people_save_them(name):
    assert read(SAME_TABLE[name])[:2] == (["θ", "y"], VALUES)


def test_aligned_names_may_hold_spaces():
    assert read("flow rate   head loss\n1.5   2\n3   4\n")[0] == ["flow rate", "head loss"]


def test_windows_1252(tmp_path):
    (tmp_path / "a.csv").write_bytes("T °C;µ\n1,5;–2\n".encode("cp1252"))
    assert read_table(tmp_path / "a.csv").to_dict("list") == {"T °C": [1.5], "µ": [-2]}


@pytest.mark.parametrize("title", ["", "Pumps\n"])
@pytest.mark.parametrize("text", [CLEAN, GERMAN, GERMAN.replace(";", " ")])
def test_no_header(title, text):
    names, values, notes = read(title + text.partition("\n")[2])
    assert (names, values) == (["x1", "x2"], VALUES)
    assert "no header" in notes


def test_what_is_skipped_is_noted():
    notes = read("Title\nx,y\ns,m\n1,2\n#3,4\n5,6\nMean,4\n")[2]
    assert all(f"Skipped line {row} " in notes for row in (1, 3, 5, 7))


def test_the_table_settles_what_a_comma_means():
    assert read("x;y\n1,234;2,5\n")[1] == [[1.234, 2.5]]
    assert read('x,y\n"1,234","1,000.5"\n')[1] == [[1234, 1000.5]]
    assert read("x;y\n1.234;1.000,5\n")[1] == [[1234, 1000.5]]
    assert read("x;y\n1.234;0.5\n")[1] == [[1.234, 0.5]]
    assert read("x\ty\n1.234\t5\n")[1] == [[1.234, 5]]


@pytest.mark.parametrize("unit", ["Pa*s", "mPa·s", "N m", "kg m-3", "s⁻¹", "cm3", "cP", "kcal"])
def test_a_row_of_compound_units_is_no_header(unit, tmp_path):
    (tmp_path / "drag.csv").write_text(f"liquid,x,F\n,{unit},N\noil,1,2\nwater,3,5\n", "utf-8")
    assert read_data(tmp_path / "drag.csv").stated_units == {"x": unit, "F": "N"}


def test_a_row_of_units_is_recorded():
    table = parse_table(b"t,v,n,y\ns,[m/s],-,(kg)\n1,2,3,4\n", "f")
    assert read_data(table).stated_units == {"t": "s", "v": "m/s", "y": "kg"}


LABELLED = "run,x,y\nA,1,2.5\nB,2,4.1\nC,4,9.3\nD,7,12.9\nE,11,30.2\n"


@pytest.mark.parametrize(
    "footer",
    [
        "Mean,5,11.8\nSD,4.06,11.08\n",
        "\nTotal,25,59\nn,5,5\nMin,1,2.5\nMax,11,30.2\nMedian,4,9.3\nSEM,1.82,4.96\n",
        "Average:,,11.80\n",
        "# F,1,1\n",
    ],
)
def test_summaries_are_not_data(footer):
    _, values, notes = read(LABELLED + footer)
    assert values == read(LABELLED)[1] and "Skipped line" in notes


def test_subtotals_are_not_data():
    text = "run,x,y\nA,1,2\nB,3,8\nMean,2,5\nSD,1.4,4.2\nC,5,9\nD,9,13\nMean,7,11\nSD,2.8,2.8\n"
    assert read(text)[1] == [[1, 2], [3, 8], [5, 9], [9, 13]]


@pytest.mark.parametrize("label", ["average", "Total", "#1", "# 2", "#F", "max"])
@pytest.mark.parametrize("at", [1, 3, 6])
def test_a_row_with_numbers_is_data_whatever_its_label(label, at):
    lines, values = LABELLED.splitlines(), read(LABELLED)[1]
    lines.insert(at, f"{label},3,7.7")
    values.insert(at - 1, [3, 7.7])
    assert read("\n".join(lines))[:2] == (["x", "y"], values)
    in_doubt = label == "#F" or (at == 6 and label.isalpha())
    assert (f"Line {at + 1} of 'f' is data" in read("\n".join(lines))[2]) == in_doubt


@pytest.mark.parametrize("x", [[100, 200, 300], [-2, -1, 1, 2, 3, -3, 0], [1, 2, 3, 4, 5, 5]])
def test_a_last_row_may_equal_a_statistic_by_chance(x):
    values = [[value, 2 * value] for value in x]
    assert read("x,y\n" + "".join(f"{x},{y}\n" for x, y in values))[1] == values


@pytest.mark.parametrize("units", ["", "-,K,m\n"])
def test_a_header_may_begin_with_a_number_sign(units):
    names, values, _ = read(f"# fatigue\n# of cycles,T,y\n{units}10,2,3\n40,5,6\n")
    assert (names, values) == (["# of cycles", "T", "y"], [[10, 2, 3], [40, 5, 6]])


def make_zip(content, names=("a.csv", "__MACOSX/._a.csv")):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, content)
    return packed.getvalue()


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [("gz", gzip.compress), ("bz2", bz2.compress), ("xz", lzma.compress), ("zip", make_zip)],
)
def test_compressed_tables(suffix, pack, tmp_path, monkeypatch):
    path = tmp_path / f"hot.csv.{suffix}"
    path.write_bytes(pack(CLEAN.encode()))
    data = read_data([path])
    assert (np.c_[data.X, data.y].tolist(), data.view_names) == (VALUES, ("hot",))
    with pytest.raises(SrlangError, match="Cannot unpack"):
        parse_table(path.read_bytes()[:30], path.name)
    monkeypatch.setattr(files, "MAX_BYTES", 2000)
    path.write_bytes(pack(CLEAN.encode() * 100))
    with pytest.raises(SrlangError, match="larger than the limit"):
        read_table(path)


def test_an_archive_of_several_files_is_refused():
    with pytest.raises(SrlangError, match="holds 2 files"):
        parse_table(make_zip(CLEAN, ["a.csv", "b.csv"]), "both.zip")


@pytest.mark.parametrize("spell", [str, lambda text: text.replace("-", "−")])
@pytest.mark.parametrize("mark", ".,")
def test_numbers_are_read_exactly(spell, mark):
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(3000, 2)) * 10.0 ** rng.integers(-320, 300, (3000, 2))).tolist()
    text = "".join(f"{x!r};{y:.18e}\n" for x, y in values)
    assert read("x;y\n" + spell(text).replace(".", mark))[1] == values


FACTORIAL_DESIGN = "a,b,y\n" + "".join(
    f"{a},{b},{3 * a + 0.125 * b}\n"
    for a, b in [*((a, b) for a in (10, 20, 30) for b in (1, 3, 5) if (a, b) != (20, 3)), (20, 3)]
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x;y\n1;2\n1,234;5\n", "line 3, column 'x': '1,234' could mean 1234 or 1.234"),
        ("x;y\n1,5;2\n2.125;5\n", "line 3, column 'x': '2.125' could mean 2125 or 2.125"),
        ("x;y\n950;1\n980;2\n1.020;3\n", "line 4, column 'x': '1.020' could mean 1020 or 1.020"),
        ("x\ty\n950\t1\n1.100\t3\n", "line 3, column 'x': '1.100' could mean"),
        (LABELLED + "Mean,5,11.8\nCV,81,94\n", "line 8 may be data or a statistic"),
        (LABELLED + ",25,59.0\n", "line 7 may be data or a statistic"),
        ("w,x,y\n1,2,#DIV/0!\n2,3,NA\n", "'y' of 'f' would be the target"),
        (FACTORIAL_DESIGN, "line 10 may be data or a statistic"),
        ("w,x,y\n1,2,ND\n2,3,ND\n3,5,0.4\n", "line 2, column 'y': 'ND' is not a number"),
        ("w,x,y\n1,2,n.d.\n2,3,<LOD\n", "line 2, column 'y': 'n.d.' is not a number"),
        ("w,x,y\n1,2,failed\n2,3,failed\n3,5,0.4\n", "line 2, column 'y': 'failed'"),
        ("w,x,y\n1,lost,2\n2,lost,3\n3,0.4,5\n", "line 2, column 'x': 'lost'"),
        ("w,x,y\n1,2,9 ± 0.2\n2,3,8 ± 0.1\n", "line 2, column 'y': '9 ± 0.2' is not a number"),
        ("w,x,y\n1,2,9.1(2)\n2,3,8.4(1)\n", "line 2, column 'y'"),
        ("w,x,y\n1,2,9 mg\n2,3,8 g\n", "line 2, column 'y'"),
        ("x,y\n<0.5,<0.05\n1,2\n3,4\n", "line 2, column 'y': '<0.05' is not a number"),
        ("<0.5,<0.05\n1,2\n3,4\n", "line 1, column 'x2': '<0.05' is not a number"),
        ("x,y\nND,ND\n1,2\n3,4\n", "line 2, column 'y': 'ND'"),
        ("x,y\n5mg,3mg\n1,2\n3,4\n", "line 2, column 'y': '3mg'"),
        ("x,y\n5%,3%\n1,2\n3,4\n", "line 2, column 'y': '3%'"),
        (LABELLED + "#6,,2\n", "line 7, column 'x': the value is missing"),
        ("x,y\n1,5,2,5\n", "line 2 has 4 cells, but the header in line 1 has 2"),
        ("x,y\n" + "1,2\n" * 2000 + "3,4,5\n", "line 2002 has 3 cells"),
        ("x y z\n1 2 3\n4 5\n6 7 8\n", "line 3 has 2 cells"),
        ("x,y\n1,2\n5,6\n3;4\n", "line 4 has 1 cell"),
        ("Title\n\nx,y\n# note\n1,2\n\nabc,4\n5,6\n", "line 7, column 'x': 'abc' is not a number"),
        ('n,x,y\n"a\nb",1,2\nc,3,\n', "line 4, column 'y': the value is missing.*drop"),
        ("x,y\nabc,2\n3,4\n5,6\n", "line 2, column 'x': 'abc'"),
        (",2\n3,4\n5,6\n", "line 1, column 'x1': the value is missing"),
        ("x,y\n#N/A,2\n3,4\n", "line 2, column 'x': the value is missing"),
        ("x,y\n1,2\nNA,NA\n3,4\n", "line 3"),
        ("x,y\n1,2\n-inf,4\n", "line 3, column 'x': -inf is not finite"),
        ("w,x,y\n1,1,12%\n1,2,13%\n", "line 2, column 'y': '12%' is not a number"),
        ('n,x,y\n"a,1,2\n"b,3,4\nc,5,6\n', "line 2: a quotation mark is not closed"),
        ('n,x,y\na,1,2\n"b,3,4\nc,5,6\n', "line 3: a quotation mark is not closed"),
        ("flow rate head\n1 2\n3 4\n", "line 1 has 3 names, but the rows below have 2"),
        ("T, K,y\n1,2\n3,4\n", "line 1 has 3 names"),
        ("x, x\n1,2\n", "Two columns of 'f' are named 'x'"),
        ("x,y\n", "no rows"),
        (" \n", "empty"),
        (b"\xd0\xcf\x11\xe0\0\0\0", "neither text nor xlsx"),
        (SAME_TABLE["xlsx"][:900], "damaged"),
        (make_workbook([["x", "y"], [1, 2], [], [3, "?!"], [4, 5]]), "line 4, column 'y'"),
        (
            make_workbook([["x", "z", "y"], [1, 2, "=A2*2"]]),
            "cell C2: the formula has no stored result",
        ),
        (make_workbook([["only"], ["words"]]), "No sheet"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "binary",
)
def test_refusals_name_the_place(content, message):
    with pytest.raises(SrlangError, match=message):
        read(content)


def test_missing_and_oversized_files(tmp_path, monkeypatch):
    with pytest.raises(SrlangError, match=r"Cannot read .*absent\.csv"):
        read_data(tmp_path / "absent.csv")
    content = make_workbook([["x", "y"], *[[1, 2]] * 3000])
    monkeypatch.setattr(files, "MAX_BYTES", len(content))
    with pytest.raises(SrlangError, match="too large"):
        read(content)
    with pytest.raises(SrlangError, match="larger than the limit"):
        read(CLEAN * 5000)


def test_damaged_text_is_read_or_refused_and_never_crashes():
    rng = random.Random(0)
    texts = [text for text in SAME_TABLE.values() if isinstance(text, str)]
    pieces = [*',;\t "\n#.-|e1\x0c\u2028', "", "NA", "inf", "True", "9" * 400]
    readable = 0
    for _ in range(600):
        text = rng.choice(texts)[: rng.choice([6, 15, None, None])]
        for _ in range(rng.randrange(4)):
            index = rng.randrange(len(text) + 1)
            text = text[:index] + rng.choice(pieces) + text[index + rng.randrange(2) :]
        with contextlib.suppress(SrlangError):
            readable += np.isfinite(read(text)[1]).all()
    assert readable > 100


@pytest.mark.parametrize("before", [0, 1, 2**18 - 1, 2**18, 2**18 + 1])
def test_a_long_row_is_found_at_the_edges_of_the_chunks_that_pandas_reads(before):
    with pytest.raises(SrlangError, match=f"line {before + 2} has 3 cells"):
        read("x,y\n" + "1,2\n" * before + "3,4,5\n1,2\n1,2\n")


@pytest.mark.parametrize("labels", ["1A 2B 3C", "1-butanol 2-propanol water", "S1 S2 S3"])
def test_labels_with_digits_are_text(labels):
    rows = zip(VALUES, labels.split(), strict=True)
    assert read("θ,y,n\n" + "".join(f"{x},{y},{n}\n" for (x, y), n in rows))[1] == VALUES


def write_formula_workbook(results):
    with xlsxwriter.Workbook(content := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["x", "y"])
        for row, result in enumerate(results, 1):
            sheet.write(row, 0, row - 1)
            sheet.write_formula(row, 1, f"=2*A{row + 1}+1", None, result)
    return content.getvalue()


def test_uncomputed_formulas_are_refused():
    assert read(write_formula_workbook([1, 3, 5]))[1] == [[0, 1], [1, 3], [2, 5]]
    for results, cell in ([0, 0, 0], "B2"), ([1, 3, 0], "B4"):
        with pytest.raises(SrlangError, match=f"cell {cell}: the formula has no stored result"):
            read(write_formula_workbook(results))


def test_a_computed_zero_is_data():
    source = zipfile.ZipFile(io.BytesIO(write_formula_workbook([0, 3, 5])))
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for part in source.namelist():
            archive.writestr(part, source.read(part).replace(b' fullCalcOnLoad="1"', b""))
    assert read(content.getvalue())[1] == [[0, 0], [1, 3], [2, 5]]


def test_numeric_cells_are_independent_of_the_notation_of_text_cells():
    names, values, _ = read(
        make_workbook([["x", "y"], [1.125, "1.004,5"], [2.25, 1.125], [3, 0.1]])
    )
    assert (names, values) == (["x", "y"], [[1.125, 1004.5], [2.25, 1.125], [3, 0.1]])
    with pytest.raises(SrlangError, match="could mean"):
        read(make_workbook([["x", "y"], [1, 0.5], [2, "2,5"], [3, "1.234"]]))
    assert read(make_workbook([["x", "z", 0.5], [1, 2, 3.5], [2, 3, 4]]))[0] == ["x", "z", "0.5"]
