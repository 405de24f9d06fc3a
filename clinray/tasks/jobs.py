"""A job file: one command, to run on a cluster."""

import re
import shlex
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from string import Template

from pydantic import field_validator

from clinray.runtime.errors import UserError, did_you_mean
from clinray.runtime.files import Location
from clinray.runtime.settings import Settings
from clinray.tasks.files import read_yaml

# Anyone with the cluster's token can read a job's command, variables and log.
SECRET_NAME = re.compile(r"SECRET|TOKEN(?!S|IZER)|PASS|KEY|CREDENTIAL", re.IGNORECASE)
LOGIN_IN_URL = re.compile(r"://[^/\s]*@|[?&]\w*(?:password|token|signature)=", re.IGNORECASE)
NOT_JOBS = {
    "explain": "it would print notes into the job's log",
    "submit": "jobs do not nest",
    "demo": "it keeps its files on one machine",
}


class Job(Settings):
    command: str
    # What `$name` stands for in the command and the variables. One with no value must be given.
    parameters: dict[str, str | None] = {}
    env: dict[str, str] = {}

    @field_validator("env")
    @classmethod
    def _no_secrets(cls, env: dict[str, str]) -> dict[str, str]:
        for name in filter(SECRET_NAME.search, env):
            raise ValueError(f"{name} looks like a secret. Set it on the cluster's nodes instead.")
        return env


def load_job(file: Location, changes: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The command's words and the variables. A parameter's value stays within its word."""
    if not file.is_file():
        raise UserError(f"There is no job file at {file}. Check the path.")
    job = Job.parse(read_yaml(file), str(file))
    for name in changes.keys() - job.parameters:
        cure = did_you_mean(name, job.parameters) or " Add it under `parameters`."
        raise UserError(f"{file} has no parameter '{name}'.{cure}")
    today = datetime.now(UTC).date()
    dates = {"today": str(today), "yesterday": str(today - timedelta(1))}
    values = dict(dates)
    for name, value in {**job.parameters, **changes}.items():
        if value is None:
            raise UserError(f"{file} needs a value for '{name}'. Add --set {name}=VALUE.")
        values[name] = Template(value).safe_substitute(dates)
    try:
        words = [Template(word).substitute(values) for word in shlex.split(job.command)]
        env = {name: Template(value).substitute(values) for name, value in job.env.items()}
    except KeyError as error:
        raise UserError(f"{file}: ${error.args[0]} is not under `parameters`. Add it.") from None
    except ValueError:
        raise UserError(f"{file}: a quote is not closed, or a $ is not doubled. Fix it.") from None
    words = words[1:] if words[:1] == ["clinray"] else words
    if not words:
        raise UserError(f"{file}: the command is empty. Add one, such as `score MODEL ...`.")
    if words[0] in NOT_JOBS:
        raise UserError(f"{file}: `{words[0]}` cannot be a job, as {NOT_JOBS[words[0]]}.")
    if any(map(LOGIN_IN_URL.search, [*words, *env.values()])):
        raise UserError(f"{file}: an address holds a login. Set it on the cluster's nodes instead.")
    return words, env
