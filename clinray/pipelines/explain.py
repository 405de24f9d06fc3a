"""`explain`: the notes, passages, events and static values that moved one prediction."""

from collections.abc import Mapping
from dataclasses import dataclass

from clinray.decisions.costs import REVIEW
from clinray.models.explanations import Explainer, Reason
from clinray.pipelines.reading import Reading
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


def explain(
    model: PathLike, data: PathLike, example: str, *, columns: Mapping[str, str] | None = None
) -> Explained:
    """Explain the example with this id, for each target. The result quotes its notes."""
    with working_folder() as work:
        bundle = find_model(model, work).bundle
        task, classes = bundle.manifest.task, bundle.manifest.classes
        index = Reading.of(task.recipe, data, work, task.columns, columns).examples()
        row = index[index["example_id"] == str(example).strip()]
        if row.empty:
            raise UserError(f"{data} has no {task.unit} with that id. Check --id.")
        if row["left_out"].notna().all():
            raise UserError(f"That {task.unit} is not scored: {row['left_out'].iloc[0]}.")
        inputs, scorer = fetch(places_of(row)), bundle.model()
        raw = scorer.predict(scorer.prepare(inputs))
        explanations = []
        for t, (target, policy) in enumerate(bundle.manifest.policies.items()):
            calibrated, decision = policy.calibrator(raw[:, t])[0], policy.decide(raw[:, t])[0]
            about = int(bundle.targets.spoken_of(calibrated))
            reasons = Explainer(scorer, inputs.to_pylist()[0], t, about).reasons()
            prediction = None if decision == REVIEW else classes[decision]
            explanations.append(
                Explanation(target, prediction, classes[about], float(calibrated[about]), reasons)
            )
    return Explained(explanations)
