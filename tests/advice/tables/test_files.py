"""Files as spreadsheets and databases write them: the same answer, or the cause named."""

import decimal
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

import bayesband as bb
from bayesband.advice.request import Request
from bayesband.advice.tables.files import read_sheet
from bayesband.advice.tables.times import read_times

TEST = pd.DataFrame({"variant": ["A", "B"], "visitors": [1000, 1100], "conversions": [100, 150]})
BY_DEVICE = pd.concat([TEST.assign(device="pc"), TEST.assign(device="phone", conversions=[7, 9])])


def assert_same(advice, table=TEST, **flags):
    pd.testing.assert_frame_equal(advice.table, bb.advise(table, **flags).table)


def as_workbook(change, table=TEST):
    book, raw = openpyxl.Workbook(), io.BytesIO()
    for row in [list(table), *table.to_numpy().tolist()]:
        book.active.append(row)
    change(book)
    book.save(raw)
    return raw.getvalue()


def as_zip(name):
    with zipfile.ZipFile(raw := io.BytesIO(), "w") as archive:
        archive.writestr(name, TEST.to_csv(index=False))
    return raw.getvalue()


def test_decimal_commas_are_not_taken_for_separators(advise):
    table = advise("A;B\n11,5;12,5\n10,5;13,5\n12,5;14,5\n", wide=True).table
    assert (list(table.arm), list(table["mean"])) == (["A", "B"], [11.5, 13.5])


def test_a_merged_cell_holds_for_all_its_rows(tmp_path):
    BY_DEVICE.groupby(["device", "variant"]).sum().to_excel(tmp_path / "t.xlsx")
    assert_same(bb.advise(tmp_path / "t.xlsx", where={"device": "pc"}))


@pytest.mark.parametrize("row", [["#REF!"] * 3, ["=A2", "=B2", "=C2"]])
def test_a_row_of_errors_or_of_formulas_without_values_is_refused(advise, row):
    with pytest.raises(ValueError, match=r"row 4|A4"):
        advise(as_workbook(lambda book: book.active.append(row)))


def test_a_hidden_sheet_and_a_formatted_empty_cell_are_passed_over(advise):
    def change(book):
        hidden = book.create_sheet("lookup", 0)
        hidden["A1"], hidden.sheet_state = "x", "hidden"
        book["Sheet"]["Z1048576"].number_format = "0.0"
        book.active = 1

    assert_same(advise(as_workbook(change)))


def test_wide_tables_lose_no_arm_and_count_no_summary(advise):
    with pytest.raises(ValueError, match=r"\$3.5"):
        advise("A,B,C\n1,2,$3.5\n2,3,$4.5\n3,5,$1\n", wide=True)
    advice = advise(",A,B\nx,1,2\ny,2,3\nz,6,7\nw,9,20\nMedian,4,5\nCount,4,4\n", wide=True)
    assert list(advice.table["count"]) == [4, 4]
    assert len(advice.notes) == 2
    with pytest.raises(ValueError, match="20,001 columns"):
        advise("\n".join(",".join(f"{x}{i}" for i in range(20_001)) for x in "a12"), wide=True)


@pytest.mark.parametrize("label", ["All Users", "Total: Account", "", "alle"])
def test_subtotals_are_found_by_their_numbers(advise, label):
    sums = BY_DEVICE.groupby("variant", as_index=False).sum().assign(device=label)
    advice = advise(pd.concat([BY_DEVICE, sums]))
    assert_same(advice, BY_DEVICE)
    assert "Left out" in advice.notes[0]


@pytest.mark.parametrize(
    "audience", [["All users", "members", "guests", "members"], ["All users", "members"] * 2]
)
def test_single_rewards_that_add_up_by_chance_are_all_kept(advise, audience):
    rows = {"arm": ["A"] * 4 + ["B"] * 4, "reward": [1, 1, 0, 0] * 2}
    rows["audience"] = audience + (["members"] * 4 if "guests" in audience else audience)
    assert advise(pd.DataFrame(rows)).table["count"].tolist() == [4, 4]


def read_days(texts, **flags):
    request = Request(**flags)
    sheet = read_sheet(request, {"": pd.DataFrame({"day": texts})})
    return list(read_times(sheet, 0, request).astype("datetime64[D]").astype(str))


@pytest.mark.parametrize(
    "texts",
    [
        ["5. 3. 2025", "13. 3. 2025"],
        ["Wed 05/03/2025", "Thu 13/03/2025"],
        ["3/5/2025", "3/13/2025"],
        ["3/5/25", "3/13/25"],
        ["5 March 2025", "13 March 2025"],
        ["20250305", "20250313"],
        ["2025-03-05T00:00:00+09:00", "2025-03-13 23:30-08:00"],
        ["Wed Mar 05 2025 23:00:00 GMT-0800", "Thu Mar 13 2025 01:00:00 GMT-0700"],
        pd.to_datetime(["2025-03-05", "2025-03-13"]).tz_localize("Asia/Tokyo"),
    ],
)
def test_dates_have_one_format_and_keep_the_day_as_written(texts):
    assert read_days(texts) == ["2025-03-05", "2025-03-13"]


@pytest.mark.parametrize(
    ("texts", "form", "days"),
    [
        (["Dec-24", "Jan-25"], "%b-%y", ["2024-12-01", "2025-01-01"]),
        (["25-03-10", "25-03-11"], "%y-%m-%d", ["2025-03-10", "2025-03-11"]),
        (["01/03/2025", "02/03/2025"], "%d/%m/%Y", ["2025-03-01", "2025-03-02"]),
        (["Dec 30", "Jan 1"], None, None),
        (["2025-03-01", "2/3/2025"], None, None),
    ],
)
def test_unclear_dates_are_refused_until_their_format_is_given(texts, form, days):
    with pytest.raises(ValueError, match="--date-format"):
        read_days(texts)
    assert form is None or read_days(texts, date_format=form) == days


def test_a_day_picks_its_timestamps():
    times = pd.to_datetime(["2025-03-01 09:30"] * 2 + ["2025-03-02 10:00"] * 2)
    assert_same(bb.advise(BY_DEVICE.assign(day=times), where={"day": "2025-03-01"}))


# Arrow 17 lacks the small one.
SMALL_DECIMAL = getattr(pa, "decimal32", pa.decimal128)(5, 2)


@pytest.mark.parametrize(
    "column",
    [
        pd.cut([1, 5], 2),
        np.float16([1, 2]),
        pd.array(["x", "y"], pd.ArrowDtype(pa.string_view())),
        pd.array([decimal.Decimal(1), decimal.Decimal(2)], pd.ArrowDtype(SMALL_DECIMAL)),
        [np.ones(2), np.ones(3)],
        [{"a": 1}, 7],
        [1j, 2j],
        [2**70, 1],
        pd.to_timedelta([1, 2], "D"),
        pd.period_range("2025Q1", periods=2, freq="Q"),
    ],
)
def test_an_unused_column_of_any_kind_is_harmless(column, tmp_path):
    table = pd.concat([TEST.assign(extra=column)] * 3)
    assert_same(bb.advise(table), table.drop(columns="extra"))
    try:
        table.to_parquet(tmp_path / "t.parquet")
    except (pa.ArrowException, OverflowError):
        return
    assert_same(bb.advise(tmp_path / "t.parquet"), table.drop(columns="extra"))


def test_a_zip_gives_the_file_that_was_asked_for(advise):
    assert_same(advise(as_zip("./t.csv")))
    with pytest.raises(ValueError, match=r"april\.csv.*march\.csv"):
        advise(as_zip("march.csv"), sheet="april.csv")


def test_a_category_that_is_huge_as_text_is_not_spelt_out(tmp_path):
    codes = pa.array(np.arange(300_000, dtype=np.int32) % 2)
    page = pa.DictionaryArray.from_arrays(codes, ["x" * 10_000, "y" * 10_000])
    pyarrow.parquet.write_table(
        pa.table({"arm": codes, "reward": codes, "page": page}), tmp_path / "t"
    )
    try:
        assert bb.advise(tmp_path / "t").next == "1"
    except ValueError as refusal:
        assert "limit" in str(refusal)  # noqa: PT017


def test_typed_names_are_shown_as_they_were_meant():
    quarters = BY_DEVICE.assign(device=pd.PeriodIndex(["2025Q1"] * 2 + ["2025Q2"] * 2, freq="Q"))
    assert list(bb.advise(quarters, by="device").table.segment[::2]) == ["2025Q1", "2025Q2"]
    assert bb.advise(TEST.assign(variant=np.float32([4.99, 9.99]))).next == "9.99"
    assert bb.advise(TEST.assign(variant=[b"blue", b"red"])).next == "red"


@pytest.mark.parametrize(
    ("text", "offered", "withheld"),
    [
        ("arm,sc\x1bore\nA,1\nB,2\nA,5\nB,3", r"--reward $'sc\x1bore'", "\x1b"),
        ("Page,Time\nA,1.5\nB,2.5\nA,0.7\nB,3.1", "--reward Time", "--reward Page"),
        (
            "arm,Order,Gross Sales\nA,100234,5\nB,100871,7\nA,100419,2\nB,100555,9",
            "--reward 'Gross Sales'",
            "--reward Order",
        ),
    ],
)
def test_a_suggested_command_is_safe_and_sensible(advise, text, offered, withheld):
    with pytest.raises(ValueError, match="bayesband advise") as refusal:
        advise(text)
    assert offered in str(refusal.value)
    assert withheld not in str(refusal.value)


def test_each_file_or_sheet_is_an_arm_unless_it_names_its_arms(tmp_path):
    paths = [tmp_path / "A.csv", tmp_path / "B.csv"]
    with pd.ExcelWriter(tmp_path / "t.xlsx") as book:
        for path, (arm, rows) in zip(paths, TEST.groupby("variant"), strict=True):
            rows.drop(columns="variant").to_csv(path, index=False, sep=";" if arm == "A" else ",")
            rows.drop(columns="variant").to_excel(book, sheet_name=arm, index=False)
    assert_same(bb.advise(paths))
    assert_same(bb.advise(tmp_path / "t.xlsx", arm_per_sheet=True))
    assert_same(bb.advise(dict(list(BY_DEVICE.groupby("device")))), BY_DEVICE)
    paths[1].write_text("visitors,conversions\n1100,many\n")
    with pytest.raises(ValueError, match="line 2 of 'B"):
        bb.advise(paths)
