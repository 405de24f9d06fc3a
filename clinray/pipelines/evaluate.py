"""`evaluate`: a model's report on other labelled data."""

from dataclasses import replace

from clinray.cohorts.steps import Step
from clinray.decisions.candidates import FEWEST_CASES
from clinray.pipelines import studies
from clinray.pipelines.labelled import read_cohort
from clinray.pipelines.release import Reported, report
from clinray.registry.patients import were_seen
from clinray.registry.runs import start_run
from clinray.registry.versions import find_model
from clinray.reports.page import Report
from clinray.runtime.errors import UserError
from clinray.runtime.files import PathLike, locate
from clinray.runtime.storage import working_folder


def evaluate(
    model: PathLike, data: PathLike, *, labels: PathLike | None = None, all_patients: bool = False
) -> Reported:
    """Report on `data` with the model's own thresholds.

    Patients that the model learnt from are left out, unless `all_patients` says that these ids
    belong to other people. `labels` stands in for the task's file of labels.
    """
    with working_folder() as work:
        found = find_model(model, work)
        manifest, targets = found.bundle.manifest, found.bundle.targets
        task = manifest.task
        if labels and not task.label.table_columns:
            raise UserError(
                "This model's labels come from the records' codes or orders, and --labels stands "
                "in for a file with a label column. Leave it out."
            )
        if labels:
            label = task.label.model_copy(update={"file": str(locate(labels))})
            task = task.model_copy(update={"label": label})
        cohort = read_cohort(task, data, work).without_copies()
        if not all_patients:
            try:
                seen = were_seen(manifest.trained_in, cohort.index["patient"])
            except UserError as error:
                raise UserError(
                    f"{error} If all these patients are new, add --all-patients."
                ) from None
            cohort = cohort.without(seen, Step.SEEN)
        cohort = replace(cohort, index=cohort.index.assign(split="test"))
        classes = [len(set(column)) for column in targets.numbers(cohort.index).T]
        if len(cohort.index) < FEWEST_CASES or min(classes) < 2:
            raise UserError(
                f"A report takes {FEWEST_CASES} examples, of two or more classes for each label, "
                f"and there are {len(cohort.index)}.{cohort.tell_left_out()} Add examples."
            )
        with start_run(found.name, "evaluate") as run:
            scorer = found.bundle.model()
            findings = {
                "ablation": studies.ablation(scorer, task.recipe.inputs, cohort.index, targets)
            }
            study = studies.describe(cohort, targets).model_copy(update=findings)
            run.log_task(task, study, manifest.trained_in)
            run.log_parameters({"version": found.version})
            test = studies.hold_out(cohort.index, targets, {"model": scorer}).split("test")
            return report(run, manifest, study, Report({"model": manifest.policies}, test))
