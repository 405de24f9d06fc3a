"""`explain`: the notes, passages, events or concepts that moved one prediction."""

from collections.abc import Mapping
from dataclasses import dataclass

from clinray.decisions.costs import REVIEW
from clinray.models.explanations import Account, Reason, account_of
from clinray.pipelines.reading import Reading
from clinray.registry.bundle import Bundle
from clinray.registry.versions import find_model
from clinray.runtime.errors import UserError
from clinray.runtime.files import PathLike
from clinray.runtime.spool import fetch, places_of
from clinray.runtime.storage import working_folder


@dataclass(frozen=True)
class Explanation:
    """The reasons are for or against `about`: the positive class, or else the likeliest."""

    target: str
    prediction: str | None
    about: str
    probability: float
    reasons: list[Reason]


@dataclass(frozen=True)
class Explained:
    explanations: list[Explanation]
    uncorrected: list[Explanation] | None = None


def explain(
    model: PathLike,
    data: PathLike,
    example: str,
    *,
    correct: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
) -> Explained:
    """Explain the example with this id, for each target. The result quotes its notes.

    For a model of concepts, `correct` gives some of them other answers. Nothing is stored.
    """
    with working_folder() as work:
        bundle = find_model(model, work).bundle
        task = bundle.manifest.task
        index = Reading.of(task.recipe, data, work, task.columns, columns).examples()
        row = index[index["example_id"] == str(example).strip()]
        if row.empty:
            raise UserError(f"{data} has no {task.unit} with that id. Check --id.")
        if row["left_out"].notna().all():
            raise UserError(f"That {task.unit} is not scored: {row['left_out'].iloc[0]}.")
        account = account_of(task.model, bundle.model(), fetch(places_of(row)).to_pylist()[0])
        as_judged = _explanations(bundle, account)
        if not correct:
            return Explained(as_judged)
        account.correct(correct)
        return Explained(_explanations(bundle, account), as_judged)


def _explanations(bundle: Bundle, account: Account) -> list[Explanation]:
    explanations, classes, raw = [], bundle.classes, account.raw
    for t, (target, policy) in enumerate(bundle.manifest.policies.items()):
        calibrated, decision = policy.calibrator(raw[:, t])[0], policy.decide(raw[:, t])[0]
        about = int(bundle.targets.spoken_of(calibrated))
        prediction, chance = None if decision == REVIEW else classes[decision], calibrated[about]
        explanations.append(
            Explanation(
                target, prediction, classes[about], float(chance), account.reasons((t, about))
            )
        )
    return explanations
