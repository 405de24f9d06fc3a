import pytest

from clinray import UserError
from clinray.tasks.files import load_task

SHORTEST = """\
name: t-stage
label: {column: t_stage}
model: {kind: hierarchical, encoder: sentence-transformers/all-MiniLM-L6-v2, epochs: 1}
costs: {false_positive: 10, false_negative: 5, review: 1}
"""


def test_values_stay_as_typed(save):
    text = SHORTEST.replace("{column: t_stage}", "{column: no, positive: 0389}")
    task = load_task(save("\ufeff" + text + "limits:\none_note_per_patient: Yes\r\n", "t.yaml"))
    assert (task.label.column, task.label.positive) == ("no", "0389")
    assert task.one_note_per_patient is True
    assert (task.model.epochs, task.costs.false_positive, task.limits.given) == (1, 10, {})


def test_keywords_may_have_capitals_and_a_list_of_one_no_brackets(save):
    text = SHORTEST.replace("hierarchical", "Hierarchical") + "unit: Admission\ninputs: Notes\n"
    task = load_task(save(text, "t.yaml"))
    assert (task.model.kind, task.unit, task.inputs) == ("hierarchical", "admission", ("notes",))


def test_changes_are_laid_over_the_file(save):
    changes = {"model.learning_rate": "3e-5", "limits.max_review": 0.1, "name": "other"}
    task = load_task(save(SHORTEST, "t.yaml"), changes)
    assert (task.model.learning_rate, task.model.epochs) == (3e-5, 1)
    assert (task.limits.max_review, task.name) == (0.1, "other")


def test_changing_the_kind_sets_the_other_kinds_keys_aside(save):
    assert load_task(save(SHORTEST, "t.yaml"), {"model.kind": "ngram"}).model.kind == "ngram"


def test_paths_start_at_the_task_file(save, tmp_path):
    (tmp_path / "sub/bert").mkdir(parents=True)
    text = SHORTEST.replace("{column", "{file: y.csv, column")
    task = load_task(
        save(text.replace("sentence-transformers/all-MiniLM-L6-v2", "bert"), "sub/t.yaml")
    )
    assert task.label.file == str(tmp_path / "sub/y.csv")
    assert task.model.encoder == str(tmp_path / "sub/bert")


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("epochs", "epocs", "model: unknown key 'epocs'. Did you mean 'epochs'"),
        ("costs", "cost", "unknown key 'cost'. Did you mean 'costs'"),
        ("review: 1", "review: 1, zzz: 2", "costs: unknown key 'zzz'. The keys here are: false_"),
        ("hierarchical", "ngrams", "unknown kind 'ngrams'. Did you mean 'ngram'"),
        ("hierarchical", "ngram", "unknown key 'encoder'"),
        ("epochs: 1", "epochs: 0", "model.epochs: .* greater than or equal to 1"),
        ("review: 1", "review: .nan", "costs.review"),
        (", review: 1", "", "costs.review: this key is required"),
        ("{column: t_stage}", "t_stage", "label: expected keys with values"),
        ("t-stage", "t stage/2", "name: use letters, digits"),
        ("name: t-stage", "name: a\nname: b", "line 2: 'name' is given twice"),
        ("label:", "\tlabel:", "line 2: .* indent with spaces"),
        (SHORTEST, "just words", "not a task file"),
        (SHORTEST, "[" * 5000, "cannot be read as YAML"),
    ],
    ids=lambda value: value[:20],
)
def test_mistakes_name_the_key_and_the_cure(save, right, wrong, message):
    with pytest.raises(UserError, match=message):
        load_task(save(SHORTEST.replace(right, wrong), "t.yaml"))
