import gzip
import io
import random

import numpy as np
import pytest

from ir.errors import TosaqError
from ir.limits import Limits
from tests.tosaq.data.binding import bound, refusal, said, source, values
from tosaq.data.samples import Port

ROWS = np.float32([[0.5, -1.125, 3], [2, 0.25, -7.875], [1.5, 4, 0], [-6, 1e-5, 8], [1, 2, 2.5]])
BODY = "0.5,-1.125,3\n2,0.25,-7.875\n1.5,4,0\n-6,1e-05,8\n1,2,2.5\n"
PLAIN = "x,y,z\n" + BODY


def beside(name, cells, text=PLAIN):
    """With one more column, in front."""
    lines = zip([name, *cells], text.splitlines(), strict=True)
    return "".join(f"{cell},{line}\n" for cell, line in lines)


def by_numpy(save=np.savetxt, **how):
    file = io.BytesIO()
    save(file, ROWS, **how)
    return file.getvalue()


FORMS = {
    "plain": PLAIN,
    "no header": BODY,
    "Excel": "\ufeff" + PLAIN.replace("\n", "\r\n") + ",,\r\n\r\n",
    "a mark but no header": "\ufeff" + BODY,
    "Excel's Unicode text": PLAIN.replace(",", "\t").encode("utf-16"),
    "Windows-1252": ("°C,µT,z\n" + BODY).encode("cp1252"),
    "old Mac": PLAIN.replace("\n", "\r"),
    "German": PLAIN.replace(",", ";").replace(".", ","),
    "German with tabs": PLAIN.replace(",", "\t").replace(".", ","),
    "semicolons and points": "sep=;\n" + PLAIN.replace(",", ";"),
    "quoted": "".join(f'"{line}"\n' for line in PLAIN.replace(",", '","').splitlines()),
    "title": "Bench 2, morning\n\n" + PLAIN.replace(",", "\t"),
    "padded title": "Run,7,\n,,\n" + PLAIN,
    "title alone": "Bench 2\n" + BODY,
    "units": "x,y,z\nm,m,s\n" + BODY,
    "empty rows": PLAIN.replace("\n", "\n,,\n\n"),
    "empty columns": PLAIN.replace("\n", ",,\n"),
    "empty first column": beside("", [""] * 5),
    "spaces": PLAIN.replace(",", " , "),
    "typeset minus": PLAIN.replace("-", "\N{MINUS SIGN}"),
    "joined files": PLAIN.replace("1.5", "x,y,z\n1.5"),
    "pandas": beside("", range(5), "0,1,2\n" + BODY),
    "labels": beside("Label", "abxab"),
    "savetxt": by_numpy(),
    "savetxt with a header": by_numpy(delimiter=",", header="x,y,z"),
    "gzip": gzip.compress(PLAIN.encode()),
    "a folder": {"10.csv": "z,x,y\n2.5,1,2\n", "2.CSV": PLAIN.removesuffix("1,2,2.5\n")},
    "beside plots": {"a.csv": PLAIN, "loss.png": b"\x89PNG", "top1.png": b"\x89PNG"},
    "logs beside an array": {"a.csv": "1,2,3", "b.csv": "4,5,6", "x.npy": by_numpy(np.save)},
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(form, tmp_path):
    np.testing.assert_array_equal(values(bound(tmp_path, FORMS[form], (1, 3))), ROWS)


def test_rows_are_the_steps_of_a_window(tmp_path):
    windows = ROWS[:4].reshape(2, 2, 3)
    samples = bound(tmp_path, PLAIN, (1, 2, 3, 1))
    np.testing.assert_array_equal(values(samples)[..., 0], windows)
    assert "2 consecutive rows" in said(samples) and "last 1 row(s)" in said(samples)
    np.testing.assert_array_equal(values(bound(tmp_path, PLAIN, (1, 3, 2))), windows.swapaxes(1, 2))
    signal = bound(tmp_path, PLAIN, (1, 2), columns=["y"])
    np.testing.assert_array_equal(values(signal), windows[..., 1])


def test_a_time_stamp_does_not_turn_a_window(tmp_path):
    error = refusal(tmp_path, beside("Time (s)", range(5)), (1, 4, 3))
    assert error.suggestion == {"columns": ["x", "y", "z"]}


def test_a_lone_column_with_decimal_commas(tmp_path):
    assert values(bound(tmp_path, "Wert\n1,5\n-0,25\n2\n", (1, 3))).tolist() == [[1.5, -0.25, 2]]
    assert values(bound(tmp_path, "1,5\n-1,25\n", (1, 2))).tolist() == [[1, 5], [-1, 25]]


def test_no_window_spans_two_files_and_folders_give_labels(tmp_path):
    files = {"run/a.csv": PLAIN, "walk/a.csv": PLAIN}
    samples = bound(tmp_path, files, (1, 2, 3), "evaluation", classes=["walk", "run"])
    np.testing.assert_array_equal(values(samples), [*ROWS[:4].reshape(2, 2, 3)] * 2)
    assert samples.labels.tolist() == [1, 1, 0, 0]


def test_inputs_take_the_columns_of_their_names(tmp_path):
    ports = [Port(name, (1, 1), np.dtype("f4")) for name in "zx"]
    samples = source(tmp_path, PLAIN).bind(ports)
    np.testing.assert_array_equal(np.reshape(samples[:], (5, 2)), ROWS[:, [2, 0]])


def test_labels(tmp_path):
    def labels(text, shape=(1, 3), **options):
        return bound(tmp_path, text, shape, "evaluation", **options).labels.tolist()

    assert labels(beside("label", ["2", "0", "1.0", "1", "1"])) == [2, 0, 1, 1, 1]
    named = beside("kind", ["up", "down", "down", "up", "down"])
    assert labels(named, label_column="kind", classes=["up", "down"]) == [0, 1, 1, 0, 1]
    assert labels(named, (1, 5, 3), label_column=1, classes=["up", "down"]) == [1]
    unordered = bound(tmp_path, named, (1, 3), "evaluation", label_column="kind")
    assert unordered.labels is None and '["down", "up"]' in said(unordered, "no_labels")
    error = refusal(tmp_path, named, (1, 3), "evaluation", label_column="kind", classes=["up"])
    assert "'down', which are not among the classes" in error.detail


@pytest.mark.parametrize(
    ("text", "words", "columns"),
    [
        (beside("time", [f"10:0{n}" for n in range(5)]), "'time' holds text", ["x", "y", "z"]),
        (beside("ms", range(100, 600, 100)), "'ms' only rises", ["x", "y", "z"]),
        (beside("a", "bcde", BODY), "'1' holds text", ["2", "3", "4"]),
    ],
)
def test_a_column_that_fits_nothing_is_named_with_the_way_out(text, words, columns, tmp_path):
    error = refusal(tmp_path, text, (1, 3))
    assert words in error.detail and error.suggestion == {"columns": columns}
    np.testing.assert_array_equal(values(bound(tmp_path, text, (1, 3), **error.suggestion)), ROWS)


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (PLAIN.replace("0.25", ""), {}, "an empty cell in line 3, in the column 'y'"),
        (PLAIN.replace("0.25", "NaN"), {}, "'NaN' in line 3"),
        (BODY.replace("-1.125,3", "n/a,n/a"), {}, "'n/a' in line 1"),
        (BODY.replace("-1.125,3", ","), {}, "an empty cell in line 1"),
        (PLAIN.replace("0.25", "0,25"), {}, "4 cells in line 3"),
        (PLAIN.replace("0.25", '"0.25'), {}, "quotation mark"),
        (PLAIN.replace("0.25", '"1,250"'), {}, "both '0.5' in line 2 and '1,250' in line 3"),
        ("1,250\t2\t3\n4\t5\t6\n", {}, "decimals or thousands"),
        ("1.250;2;3\n4;5;6\n", {}, "decimals or thousands"),
        (beside("id", [1, 2, 3, 4, "Total"]), {"columns": [*"xyz"]}, "totals in line 6"),
        (PLAIN, {"role": "evaluation", "label_column": "kind"}, "no column 'kind'"),
        (beside("label", [1, "", 0, 0, 1]), {"role": "evaluation"}, "empty label in sample 1"),
        (PLAIN, {"columns": ["x", "w"]}, "no column 'w'"),
        (PLAIN, {"columns": ["x", "y"]}, "takes 3"),
        ({"a.csv": PLAIN, "b.csv": "x,y,z\n"}, {}, "no rows of numbers in 'b.csv'"),
        ({"a.csv": BODY, "b.csv": "1,2\n"}, {}, "but 2 in 'b.csv'"),
        ({"xl/workbook.xml": "", "b": ""}, {}, "Save the sheet as CSV"),
        (PLAIN, {"limits": Limits(unpacked_bytes=50)}, "more than 50 bytes"),
    ],
)
def test_a_refusal_names_its_cause(text, options, words, tmp_path):
    assert words in refusal(tmp_path, text, (1, 3), **options).detail


def test_open_shapes(tmp_path):
    assert source(tmp_path, PLAIN).shape_for("x", (1, None), ["x"]) == (1, 3)
    clips = source(tmp_path, {"a.csv": PLAIN, "b.csv": PLAIN})
    assert clips.shape_for("x", (1, None, 3), ["x"]) == (1, 5, 3)
    with pytest.raises(TosaqError, match="input_shapes"):
        source(tmp_path, PLAIN).shape_for("x", (1, None, 3), ["x"])
    assert "too short" in refusal(tmp_path, PLAIN, (1, 6, 3)).detail


def test_damage_ends_in_samples_or_a_refusal(tmp_path):
    rng, codes = random.Random(0), set()
    cleans = [form.encode() for form in FORMS.values() if isinstance(form, str)]
    for _ in range(600):
        damaged = bytearray(rng.choice(cleans))
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(damaged))
            damaged[at : at + rng.randrange(9)] = rng.choices(b'\0\xff\n\r\t ,;."-e9x', k=2)
        try:
            bound(tmp_path, bytes(damaged), rng.choice([(1, 3), (1, 2, 3)]), "evaluation")
        except TosaqError as error:
            codes.add(error.code)
    assert codes == {"invalid_evaluation"}
