import pandas as pd
import pyarrow as pa
import pytest

from clinray import UserError
from clinray.records.cells import class_names
from clinray.records.scores import read_scores
from clinray.records.times import TimeReader, parse_time


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["Yes", "no ", "TRUE", "0.0", "1,0", ""], ["1", "0", "1", "0", "1", None]),
        (["T1", "t1", " T1", "T2", "N/A"], ["T1", "T1", "T1", "T2", None]),
        (["1.0", "2", "3.0", "0389"], ["1", "2", "3", "0389"]),
        (["428.0", "428", "428.1"], ["428.0", "428", "428.1"]),
        (["yes", "no", "maybe", "none"], ["yes", "no", "maybe", "none"]),
    ],
)
def test_class_names(cells, names):
    assert [None if pd.isna(name) else name for name in class_names(pd.Series(cells))] == names


def times(*cells):
    rows = pa.chunked_array([range(2, 2 + len(cells))])
    return TimeReader("f")(pa.chunked_array([cells]), rows).to_pylist()


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-03-31 14:05",
        "2024-03-31T16:05:00+02:00",
        "2024/03/31 14:05:00.000",
        "31/03/2024 14:05",
        "31.3.2024 14:05",
        "3/31/2024 2:05 PM",
        "31-Mar-2024 14:05",
        "March 31, 2024 14:05",
        "20240331T140500Z",
    ],
)
def test_spellings_of_one_time(spelling):
    assert times(spelling)[0] == pd.Timestamp("2024-03-31 14:05")


def test_one_clear_date_settles_the_order_for_its_file():
    assert times("01/02/2024", "13/02/2024")[0] == pd.Timestamp("2024-02-01")
    assert times("01/02/2024", "02/13/2024")[0] == pd.Timestamp("2024-01-02")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["2024-01-01", "01/02/2024"], "row 3: the date could be day/month"),
        (["13/02/2024", "02/13/2024"], "day/month"),
        (["10/23/64 21:09"], "row 2: the date has lost its century"),
        (["March 2024"], "not a whole date"),
        (["2024-13-01"], "not a whole date"),
        (["45382"], "not a whole date"),
    ],
)
def test_unclear_times_are_refused(cells, message):
    with pytest.raises(UserError, match=message):
        times(*cells)


def test_an_unclear_option_is_refused():
    with pytest.raises(UserError, match="--since 01/02/2024"):
        parse_time("01/02/2024", "--since")


@pytest.mark.parametrize(
    "content",
    [
        "score,label\n0.25,1\n0.5,0\n",
        "Label;Score\nyes;0,25\nNO;,5\n",
        "score,label\n25%,1\n50 %,0\n",
    ],
)
def test_scores_as_spreadsheets_save_them(save, content):
    scores, labels = read_scores(save(content))
    assert (scores.tolist(), labels.tolist()) == ([0.25, 0.5], [1, 0])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0.2,1\n,0", "row 3: the score"),
        ("inf,1", "row 2: the score"),
        ("0.2,2", "row 2: the label"),
    ],
)
def test_bad_scores_are_refused(save, rows, message):
    with pytest.raises(UserError, match=message):
        read_scores(save(f"score,label\n{rows}\n"))
