import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedward_core.data.spelling import name_key
from tests.support.surveys import Seen, columns


@pytest.mark.parametrize(
    "word", ["NA", "N/A", "#N/A", "nan", "NULL", "None", "?", "--", "unknown", "not recorded"]
)
def test_a_word_for_missing_is_no_class_unless_the_user_says_so(tmp_path, word):
    path = columns(tmp_path, label=["x", "y", word])
    seen = Seen(path)
    assert (seen.catalogue.classes, seen.labels) == (("x", "y"), ["x", "y"])
    assert "row 4: it has no label" in seen.problems
    assert Seen(path, classes=["x", "y", word]).labels == ["x", "y", word]
    assert Seen(path, aliases={word: "x"}).labels == Seen(path, aliases={"": "x"}).labels == ["x", "y", "x"]


def test_none_is_a_class_beside_mild(tmp_path):
    assert Seen(columns(tmp_path, label=["None", "mild"])).labels == ["None", "mild"]


@pytest.mark.parametrize(
    "forms",
    [
        ["1", "1.0", "01", "+1", "1,0", "1.000", "1e0"],
        ["-1", "-1.0", "\u22121", "-01"],
        ["0", "0.0", "-0", "00"],
        ["0.5", "0.5", ".5", "0,50"],
        ["basal cell", "basal cell", "Basal_Cell", "basal-cell", "BasalCell", "basal cell."],
        ["lésion", "lésion", "lesion"],
        ["grade 1", "grade 1", "Grade_1", "grade-1", "GRADE1"],
    ],
)
def test_forms_of_one_label_are_one_class(tmp_path, forms):
    seen = Seen(columns(tmp_path, label=[*forms, "other"]))
    assert (seen.labels, seen.problems) == ([forms[0]] * len(forms) + ["other"], "")


@settings(max_examples=50, derandomize=True, deadline=None)
@given(
    st.integers(-(10**6), 10**6),
    st.integers(-(10**6), 10**6),
    st.sampled_from(["{}", "{:.1f}", "{:+08d}", "{:e}"]),
)
def test_numbers_are_one_label_exactly_if_they_are_equal(first, second, form):
    assert name_key(form.format(first)) == name_key(str(first))
    assert (name_key(form.format(first)) == name_key(str(second))) == (first == second)


def test_aliases_match_any_form_and_idle_ones_are_noted(tmp_path):
    seen = Seen(columns(tmp_path, label=["1.0", "0.0", "-1.0", ""]), aliases={"-1": "0", "": "0", "2": "1"})
    assert (seen.labels, seen.problems) == (list("1000"), "")
    assert 'match no label: "2"' in seen.notes


@pytest.mark.parametrize(
    "pair",
    [("tumour", "tumor"), ("benign", "begnin"), ("melanoma", "melanomas"), ("nevus", "nevis"), ("1", "TRUE")],
)
def test_near_spellings_are_queried(tmp_path, pair):
    path = columns(tmp_path, label=[pair[0], *pair, "0"])
    assert f'"{pair[1]}" (1) and "{pair[0]}" (2) may be one class' in Seen(path).problems
    assert not Seen(path, aliases={pair[1]: pair[0]}).problems
    assert not Seen(path, classes=[*pair, "0"]).problems


@pytest.mark.parametrize(
    "form", ["**{}**", "_{}_", "<b>{}</b>&nbsp;", "\x1b[32m{}\x1b[0m", "'{}'", "({})", "{}?", "?{}", "{} (?)"]
)
@pytest.mark.parametrize("label", ["melanoma", "nv"])
def test_a_label_with_stray_markup_is_queried_once(tmp_path, form, label):
    marked = form.format(label)
    path = columns(tmp_path, label=[label] * 3 + [marked, "other"] * 2)
    (problem,) = Seen(path).problems.splitlines()
    assert f'"{marked}" (2) and "{label}" (3) may be one class' in problem
    assert Seen(path, aliases={marked: label}).catalogue.classes == (label, "other")


@pytest.mark.parametrize(
    "classes",
    [
        ("HER2+", "HER2-"),
        ("T2", "T2*"),
        ("<5", "5", ">5"),
        ("grade II", "grade III"),
        ("luminal A", "luminal B"),
        ("atypical", "typical"),
        ("macrocytic", "microcytic"),
        ("classa", "classb"),
        ("ccRCC", "chRCC"),
        ("1-2", "12"),
        ("3+4", "4+3"),
        ("stage 1a", "stage 1b"),
        ("carcinoma, NOS", "sarcoma, NOS"),
        ("malignant", "normal, benign"),
        ("0", "0.5", "1", "2", "3"),
    ],
)
def test_classes_that_only_look_alike_stay_apart(tmp_path, classes):
    seen = Seen(columns(tmp_path, label=classes * 3))
    assert (set(seen.catalogue.classes), seen.catalogue.task, seen.problems) == (
        set(classes),
        "multiclass",
        "",
    )


@pytest.mark.parametrize("form", ["{}", "{}.25", "{},5", "{} mm", "{}%"])
def test_a_measurement_is_refused_as_regression(tmp_path, form):
    seen = Seen(columns(tmp_path, label=[form.format(n) for n in range(30, 60)]))
    assert "real-valued" in seen.problems
    assert "regression" in seen.problems
    assert "\n" not in seen.problems


def test_many_numbered_classes_need_the_task_set_and_free_text_is_refused(tmp_path):
    assert len(Seen(columns(tmp_path, label=range(25)), task="multiclass").catalogue.classes) == 25
    assert (
        "ids or free text" in Seen(columns(tmp_path, label=[f"seen on day {n}" for n in range(25)])).problems
    )


@pytest.mark.parametrize("cell", ["a|b", "b; a", "a, b", "['a', 'b']"])
def test_several_labels_in_a_cell_are_no_class(tmp_path, cell):
    path = columns(tmp_path, label=["a", "b", cell])
    assert "row 4" in Seen(path, task="multiclass").problems
    assert "several labels in one cell" in Seen(path, task="multiclass").problems


@pytest.mark.parametrize("cell", ["a+b", "a/b", "a & b", "a and b"])
def test_a_label_that_joins_two_others_is_queried(tmp_path, cell):
    path = columns(tmp_path, label=["a", "b", cell])
    assert "several labels in one cell" in Seen(path).problems
    assert Seen(path, classes=["a", "b", cell]).labels == ["a", "b", cell]


@pytest.mark.parametrize(("on", "off"), [("1", "0"), ("1.0", "0.0"), ("TRUE", "FALSE"), ("x", "")])
def test_one_hot_columns_are_the_classes(tmp_path, on, off):
    hot = {name: [on if n % 3 == k else off for n in range(6)] for k, name in enumerate(["MEL", "NV", "BCC"])}
    path = columns(tmp_path, **hot, label=None, UNK=[off] * 6, sex="010011", age=range(50, 56))
    seen = Seen(path)
    assert (seen.catalogue.classes, seen.labels, seen.problems) == (tuple(hot), [*hot, *hot], "")
    assert (
        Seen(path, classes=["bcc", "mel", "nv"], task="multiclass").catalogue.labels.tolist() == [1, 2, 0] * 2
    )


@pytest.mark.parametrize(("slip", "message"), [("1", "it has 2 of the one-hot"), ("l", '"b" is "l"')])
def test_a_slip_in_a_one_hot_table_is_a_problem_of_its_row(tmp_path, slip, message):
    path = columns(tmp_path, a="10" * 15, b=slip + "1" + "01" * 14, label=None)
    assert Seen(path).problems.startswith(f"table.csv row 2: {message}")
