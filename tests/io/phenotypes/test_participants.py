import json

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bids_conn.analysis.study.variable import read_groups
from bids_conn.errors import DataError
from bids_conn.io.phenotypes import columns
from bids_conn.io.phenotypes.joining import read_participants
from bids_conn.io.phenotypes.request import TableRequest

KNOWN = {"sub-01", "sub-02", "sub-03", "sub-10"}
CLEAN = (
    "participant_id\tsex\tage\nsub-01\tM\t20.5\nsub-02\tF\t31\nsub-03\tF\tn/a\nsub-10\tM\t4.25\n"
)
VARIANTS = {
    "clean": CLEAN,
    "commas": CLEAN.replace("\t", ","),
    "semicolons and decimal commas": CLEAN.replace("\t", ";").replace(".", ","),
    "byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title": "Study of sex, 2024\n\n" + CLEAN,
    "wide title": "Study,site A,2024\n" + CLEAN.replace("\t", ","),
    "empty rows": CLEAN.replace("\n", "\n\t\t\n\n"),
    "stray spaces and case": CLEAN.replace(
        "participant_id\tsex\tage", " Participant ID\t SEX \tAge"
    ),
    "spellings of sex": CLEAN.replace("1\tM", "1\tmale").replace("2\tF", "2\tFEMALE"),
    "no prefix": CLEAN.replace("sub-", ""),
    "zeros lost": CLEAN.replace("sub-0", "").replace("sub-", ""),
    "ids as floats": CLEAN.replace("sub-0", "").replace("sub-", "").replace("\tM", ".0\tM"),
    "upper-case prefix": CLEAN.replace("sub-", "SUB-"),
    "repeated row": CLEAN + "01\tm\t20.5\n",
    "repeated header": CLEAN.replace("sub-03", "participant_id\tsex\tage\nsub-03"),
    "index column": "".join(
        f"{i or ''},{row}\n" for i, row in enumerate(CLEAN.splitlines())
    ).replace("\t", ","),
    "descriptions under the header": CLEAN.replace("\n", "\nWho it is\tSex\tIn years\n", 1),
    "short row": CLEAN.replace("\tn/a", ""),
}


def codes_of(groups):
    return groups.values.map({name: code for code, name in enumerate(groups.levels)})


def read(tmp_path, text, known=KNOWN, levels=None, **options):
    path = tmp_path / "participants.tsv"
    path.write_bytes(text.encode())
    if levels:
        path.with_suffix(".json").write_text(json.dumps({"group": {"Levels": levels}}))
    return read_participants([path], TableRequest(known, **options))


def assert_clean(table):
    codes = codes_of(read_groups(table, "sex", ()))
    assert codes.to_dict() == {"sub-01": 1, "sub-02": 0, "sub-03": 0, "sub-10": 1}
    assert columns.numbers(table, table.column("age")).fillna(-1).tolist() == [20.5, 31, -1, 4.25]


def with_groups(*values):
    return "id\tgroup\n" + "".join(f"{k}\t{value}\n" for k, value in enumerate(values))


@pytest.mark.parametrize("name", VARIANTS)
def test_a_table_as_people_save_it_reads_as_the_clean_one(tmp_path, name):
    assert_clean(read(tmp_path, VARIANTS[name], expected=["sex"]))


def test_a_workbook_reads_as_the_clean_table(tmp_path):
    book = openpyxl.Workbook()
    rows = [[1, "M", 20.5], [2, "F", 31], [3, "F"], [10, "M", 4.25]]
    for row in [["My study"], [], ["ID", "Sex", "Age"], *rows]:
        book.active.append(row)
    book.save(tmp_path / "people.xlsx")
    assert_clean(read_participants([tmp_path / "people.xlsx"], TableRequest(KNOWN, ["sex"])))


@given(st.lists(st.integers(0, 999), min_size=1, unique=True))
def test_ids_that_lost_their_zeros_find_their_owners(tmp_path_factory, numbers):
    text = "id,number\n" + "".join(f"{k},{k}\n" for k in numbers)
    table = read(tmp_path_factory.mktemp("ids"), text, {f"sub-{k:04d}" for k in numbers})
    assert table.cells["number"].to_dict() == {f"sub-{k:04d}": str(k) for k in numbers}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "sub-01\tF\t20.5\n", "lists sub-01 2 times, with different values of 'sex'"),
        ("id,age\n7,20\n", "could be sub-007 or sub-07"),
        ("id,age\n1,20\n2,30,5\n3,40\n", "has 3 cells, and the header has 2"),
        ("participant_id\tsex\n", "lists no participant"),
        ("", "lists no participant"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, text, {*KNOWN, "sub-07", "sub-007"})


@pytest.mark.parametrize("cell", ["1,234", "1.234", "1,401,234", "1 401 234,5"])
def test_thousands_separators_make_neither_a_fraction_nor_a_category(tmp_path, cell):
    table = read(tmp_path, f"id\tvolume\n1\t{cell}\n2\t987\n")
    assert columns.holds_numbers(table, "volume")
    with pytest.raises(DataError, match="thousands separator"):
        columns.numbers(table, "volume")


@pytest.mark.parametrize(
    ("values", "names"),
    [
        (["AVH+", "AVH-"], ("AVH+", "AVH-")),
        (["ASD", "control", "Control ", "control"], ("control", "ASD")),
        (["AD", "HC"], ("HC", "AD")),
        (["10", "9", "9.0"], ("9", "10")),
        (["none", "glioma"], ("none", "glioma")),
    ],
)
def test_the_default_groups(tmp_path, values, names):
    assert read_groups(read(tmp_path, with_groups(*values)), "group", ()).levels == names


def test_levels_name_the_control_group_and_can_be_asked_for(tmp_path):
    levels = {"1": "Patient", "2": {"Description": "Healthy"}}
    table = read(tmp_path, with_groups("1", "2", "patient"), levels=levels)
    groups = read_groups(table, "group", ())
    assert (groups.meanings, list(codes_of(groups))) == (("Healthy", "Patient"), [1, 0, 1])
    assert list(codes_of(read_groups(table, "group", ["Patient", "healthy"]))) == [0, 1, 0]


def test_letter_case_counts_when_the_groups_differ_only_by_it(tmp_path):
    table = read(tmp_path, with_groups("AA", "aa", "Aa"))
    assert codes_of(read_groups(table, "group", ["AA", "aa"])).fillna(-1).tolist() == [0, 1, -1]


SAMPLES = {
    "ds000030": (272, "diagnosis", ["control", "SCHZ"], [130, 50]),
    "ds000119": (73, "age", [], None),
    "ds000171": (39, "group", [], [20, 19]),
    "ds000208": (76, "gender", [], None),
    "ds000220": (26, "sex", [], None),
    "ds000245": (45, "gender", [], None),
    "ds001226": (36, "sex", [], None),
    "ds002424": (79, "adhd_diagnosis", ["no", "yes"], None),
    "ds002748": (72, "group", [], [21, 51]),
    "ds004302": (71, "group", ["AVH-", "AVH+"], [23, 23]),
    "ds004504": (88, "group", ["C", "F"], [29, 23]),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_real_tables(real_data, name):
    rows, target, asked, counts = SAMPLES[name]
    path = real_data / "samples" / "participants" / name / "participants.tsv"
    table = read_participants([path], TableRequest((), [target]))
    if counts is None:
        plain = pd.read_csv(path, sep="\t").rename(columns=lambda each: each.strip().lower())
        counts = plain[target].value_counts().sort_index().tolist()
    assert len(table.cells) == rows
    assert (
        codes_of(read_groups(table, target, asked)).value_counts().sort_index().tolist() == counts
    )


def test_a_real_table_without_a_usable_sex(real_data):
    path = real_data / "samples" / "participants" / "ds004284" / "participants.tsv"
    with pytest.raises(DataError, match="holds no value"):
        read_groups(read_participants([path], TableRequest(())), "sex", ())
