import csv
import gzip
import io
import json

import datasets
import numpy as np
import pandas
import polars
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from onfold.core.errors import DataError
from onfold.core.settings import TableSettings
from onfold.core.task import Task
from onfold.data import sampling
from onfold.data.labels import attach_labels, check_label_order, infer_task
from onfold.data.tables import read_rows

SPAM = Task(("ham", "spam"))
TEXTS = ["NA", "007", 'say "hi", then; go', "two\nlines", "café"]
CLASSES = [0, 1, 1, 0, 1]


def delimited(separator=",", header=("text", "label"), labels=("ham", "spam"), above="", ending="\n"):
    buffer = io.StringIO()
    rows = [header, *((text, labels[index]) for text, index in zip(TEXTS, CLASSES, strict=True))]
    csv.writer(buffer, delimiter=separator, lineterminator=ending).writerows(rows)
    return above + buffer.getvalue()


def read(source, task=SPAM, **options):
    settings = TableSettings(**options)
    return attach_labels(read_rows(source, settings), task, settings)


def assert_clean(source):
    data = read(source)
    assert (data.texts, data.truth.argmax(1).tolist()) == (TEXTS, CLASSES)


AS_SAVED = {
    "plain.csv": delimited(),
    "bom.csv": "\ufeff" + delimited(),
    "crlf.CSV": delimited(ending="\r\n"),
    "semicolons.csv": delimited(";"),
    "tabs.csv": delimited("\t"),
    "tabs.tsv": delimited("\t"),
    "excel-export.txt": delimited("\t"),
    "title.csv": delimited(above="Messages\nexported 2026, by the team\n\n"),
    "title-with-semicolons.csv": delimited(";", above="Messages\n"),
    "sep-line.csv": delimited(";", above="sep=;\n"),
    "empty-rows.csv": delimited(above="\n,\n") + "\n,\n\n",
    "case.csv": delimited(header=(" TEXT", "Label "), labels=("Ham", " SPAM")),
    "spaces.csv": "label, text\n"
    + "".join(f'{c}, "{t.replace(chr(34), 2 * chr(34))}"\n' for t, c in zip(TEXTS, CLASSES, strict=True)),
    "floats.csv": delimited(labels=("0.0", "1.0")),
    "booleans.csv": delimited(header=("Message", "class"), labels=("FALSE", "True")),
    "rows.jsonl": "\n\n".join(json.dumps({"Text": t, "label": c}) for t, c in zip(TEXTS, CLASSES, strict=True)),
}


@pytest.mark.parametrize("name", AS_SAVED)
@pytest.mark.parametrize("zipped", [False, True])
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, name, zipped):
    path = tmp_path / (name + ".gz" * zipped)
    path.write_bytes((gzip.compress if zipped else bytes)(AS_SAVED[name].encode()))
    assert_clean(path)


def test_workbooks_parquet_and_frames(tmp_path):
    columns = {"text": TEXTS, "label": CLASSES}
    polars.DataFrame(columns).write_parquet(tmp_path / "rows[1].parquet")
    with xlsxwriter.Workbook(tmp_path / "rows.xlsx") as book:
        book.add_worksheet("About").write(0, 0, "Notes")
        sheet = book.add_worksheet()
        sheet.write(0, 0, "Our messages")
        for number, row in enumerate([("Text", "Label"), *zip(TEXTS, CLASSES, strict=True)]):
            sheet.write_row(2 + 2 * number, 1, row)
    frames = (pandas.DataFrame(columns), polars.DataFrame(columns), datasets.Dataset.from_dict(columns), columns)
    for source in (tmp_path / "rows[1].parquet", tmp_path / "rows.xlsx", *frames):
        assert_clean(source)


def test_a_hub_data_set_is_loaded_by_name_and_split(monkeypatch):
    asked = []
    table = datasets.Dataset.from_dict({"sentence": TEXTS, "label": CLASSES})
    monkeypatch.setattr(datasets, "load_dataset", lambda *name, split: asked.append((*name, split)) or table)
    assert read("some-org/glue:sst2", split="validation").texts == TEXTS
    assert asked == [("some-org/glue", "sst2", "validation")]


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0")), min_size=1, max_size=5),
    st.sampled_from(",;|"),
)
def test_any_texts_survive_a_csv_file(tmp_path_factory, texts, separator):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    with path.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream, delimiter=separator).writerows([("text", "label"), *((text, "ham") for text in texts)])
    assert read(path).texts == texts


def test_quotation_marks_in_an_unquoted_tsv_file_are_text(tmp_path):
    (tmp_path / "a.tsv").write_text('text\tlabel\n"Great" they said\t0\n"never closed\t1\nlast\t0\n')
    assert read(tmp_path / "a.tsv").texts == ['"Great" they said', '"never closed', "last"]


def test_lines_are_texts(tmp_path):
    (tmp_path / "a.txt").write_text("one, two\n\ntext\n")
    assert [row.text for row in read_rows(tmp_path / "a.txt", TableSettings())] == ["one, two", "text"]


def test_the_fields_of_a_pair_stay_apart():
    assert read([{"premise": "a", "hypothesis": "b", "label": 0}]).texts == [("a", "b")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"v1,v2\nham,hello\n", "--text-column"),
        ("a.csv", b"review,comment,label\na,b,0\n", "could each be meant"),
        ("a.csv", b"text,kind\nhello,ham\n", "--label-column"),
        ("a.csv", b"text,label\nhello, you,ham\n", "Line 2 has 3 cells"),
        ("a.csv", b'text,label\n"open,ham\nnext,ham\n', "line 2 has a stray quotation mark"),
        ("a.csv", b"text,label\ncaf\xe9,ham\n", "not UTF-8"),
        ("a.csv", b"text,label\na,ham\nb,eggs\n", r"'eggs' \(row 3\).*--label-map"),
        ("a.csv", b"text,label\na,1\nb,2\n", "'2'.*--label-map"),
        ("a.csv", b"text,label\na,-1\nb,1\n", "-1=ham,1=spam"),
        ("a.csv", b"text,label\n", "no rows"),
        ("a.csv.gz", b"text,label\n", "gzip"),
        ("a.jsonl", b'{"text": "a"}\n{"text": \n', "Line 2 is not JSON"),
        ("a.jsonl", b'{"text": "a"}\n{"body": "b"}\n', "Row 2: The field 'text' is missing"),
        ("a.parquet", b"nonsense", "Parquet"),
        ("a.xlsx", b"nonsense", "Cannot read"),
    ],
)
def test_a_bad_file_names_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=message):
        read(tmp_path / name)


def test_unlabelled_rows_are_named_and_never_counted(caplog):
    assert read({"text": list("abcd"), "label": [0, -1, 1, ""]}).texts == ["a", "c"]
    assert "rows 2, 4" in caplog.text


def test_another_order_of_labels_stops_with_the_map_to_use():
    task, table = Task(("LABEL_0", "LABEL_1")), {"text": ["a"] * 20, "label": ["ham", "spam"] * 10}
    logits = np.array([[0, 1], [1, 0]] * 10)
    with pytest.raises(DataError, match="--label-map 'ham=LABEL_1,spam=LABEL_0'"):
        check_label_order(read(table, task), logits, task)
    assert task.correct(logits, read(table, task, label_map="ham=LABEL_1,spam=LABEL_0").truth).all()


@pytest.mark.parametrize(
    ("columns", "options", "truth"),
    [
        ({"toxic": [1, 0], "threat": ["0", ""]}, {}, [[1, 0, -1], [0, -1, -1]]),
        ({"labels": [["toxic", "insult"], []]}, {}, [[1, -1, 1], [0, -1, 0]]),
        ({"labels": [[1, 0, 1], [0, 1, 0]]}, {}, [[1, 0, 1], [0, 1, 0]]),
        ({"label": ["Toxic", "non-toxic"]}, {}, [[1, -1, -1], [0, -1, -1]]),
        ({"label": [1, 0]}, {"label_map": "0=none,1=toxic"}, [[1, -1, -1], [0, -1, -1]]),
    ],
)
def test_multi_label_truth(columns, options, truth):
    task = Task(("toxic", "threat", "insult"), multi_label=True)
    assert read({"text": ["a", "b"]} | columns, task, **options).truth.tolist() == truth


def test_a_new_models_labels_are_in_numeric_order():
    rows = read_rows({"text": list("abcd"), "label": [10, 2, "2.0", -1]}, TableSettings())
    assert infer_task(rows, TableSettings(), ()).labels == ("2", "10")


@given(st.integers(0, 99), st.integers(1, 50))
def test_a_sample_is_seeded_and_has_both_classes(seed, spam):
    truth = np.eye(2)[[0] * 50 + [1] * spam]
    chosen = sampling.sample(truth, 10, seed)
    assert chosen.tolist() == sampling.sample(truth, 10, seed).tolist()
    assert len(set(chosen)) == 10
    assert truth[chosen].any(0).all()
