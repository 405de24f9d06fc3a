"""A language model behind an OpenAI-compatible server, with its replies cached."""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from threading import Event
from typing import Any

from pydantic import BaseModel

from clinray.concepts.settings import JudgeSettings
from clinray.concepts.verdicts import Failure
from clinray.encoder.pace import CHARACTERS_A_TOKEN
from clinray.runtime.errors import UserError
from clinray.runtime.files import Location, publish
from clinray.runtime.progress import log
from clinray.runtime.storage import shared

KEY_VARIABLE = "CLINRAY_JUDGE_KEY"
TOKENS_A_REPLY = 50
REFUSALS = (401, 403, 404)


@dataclass(frozen=True)
class Estimate:
    """Of the calls that are not cached."""

    calls: int
    tokens: int


@dataclass(frozen=True, repr=False)
class Request:
    """`data` travels as JSON, so a note stays text. `digest` turns a reply into what is cached,
    which must hold no words of a note."""

    instruction: str
    data: dict[str, Any]
    form: type[BaseModel]
    digest: Callable[[Any], Any]
    most_tokens: int = 300

    @cached_property
    def body(self) -> dict[str, Any]:
        schema = {
            "name": self.form.__name__,
            "schema": self.form.model_json_schema(),
            "strict": True,
        }
        return {
            "messages": [
                {"role": "system", "content": self.instruction},
                {"role": "user", "content": json.dumps(self.data, ensure_ascii=False)},
            ],
            "response_format": {"type": "json_schema", "json_schema": schema},
            "max_tokens": self.most_tokens,
            "temperature": 0,
        }

    @property
    def tokens(self) -> int:
        """Roughly, in the prompt."""
        return (
            sum(len(message["content"]) for message in self.body["messages"]) // CHARACTERS_A_TOKEN
        )


class Server:
    def __init__(self, settings: JudgeSettings) -> None:
        self.settings = settings

    @cached_property
    def cache(self) -> Location:
        return shared("judgements")

    @cached_property
    def client(self) -> Any:
        import openai

        logging.getLogger("openai").setLevel(logging.WARNING)  # below that, it logs the notes
        return openai.OpenAI(
            base_url=self.settings.url,
            api_key=os.environ.get(KEY_VARIABLE) or "none",
            timeout=self.settings.timeout,
            max_retries=self.settings.retries,
            # A proxy or a redirect would take the notes to a host that the task does not name.
            http_client=openai.DefaultHttpxClient(trust_env=False, follow_redirects=False),
        )

    def __call__(self, requests: Sequence[Request]) -> list[Any]:
        """For each, its digest or a Failure."""
        files = list(map(self._file, requests))
        distinct = dict(zip(files, requests, strict=True))
        unreachable, client = Event(), self.client
        pool = ThreadPoolExecutor(self.settings.concurrency)
        try:
            replies = pool.map(lambda f: self._ask(client, distinct[f], f, unreachable), distinct)
            by_file = dict(zip(distinct, replies, strict=True))
        finally:
            pool.shutdown(cancel_futures=True)
        if unreachable.is_set():
            raise UserError(
                f"Cannot reach the judge at {self.settings.url}. Start it, or check judge.url. Its "
                "answers so far are kept."
            )
        return [by_file[file] for file in files]

    def estimate(self, requests: Sequence[Request], scale: float = 1) -> Estimate:
        """Tell what these would cost, or `scale` times as many like them."""
        distinct = {self._file(request): request for request in requests}
        new = [request for file, request in distinct.items() if not file.is_file()]
        tokens = sum(request.tokens + TOKENS_A_REPLY for request in new)
        calls, tokens = round(scale * len(new)), round(scale * tokens)
        log.info("The judge will take about %s calls and %s tokens.", f"{calls:,}", f"{tokens:,}")
        return Estimate(calls, tokens)

    def _file(self, request: Request) -> Location:
        asked = json.dumps([self.settings.url, self.settings.model, request.body])
        name = hashlib.sha256(asked.encode()).hexdigest()
        return self.cache / name[:3] / f"{name}.json"

    def _ask(self, client: Any, request: Request, file: Location, unreachable: Event) -> Any:
        import openai

        with suppress(OSError, ValueError):
            return json.loads(file.read_bytes())
        if unreachable.is_set():
            return Failure("no connection")
        try:
            reply = client.chat.completions.create(model=self.settings.model, **request.body)
            parsed = request.form.model_validate_json(reply.choices[0].message.content)
        except openai.APITimeoutError:
            return Failure("a time-out")
        except openai.APIConnectionError:
            unreachable.set()
            return Failure("no connection")
        except openai.APIStatusError as error:  # its message may quote the note
            if error.status_code not in REFUSALS:
                return Failure(f"HTTP {error.status_code}")
            raise UserError(
                f"The judge at {self.settings.url} answered HTTP {error.status_code}. Check "
                f"judge.url, which usually ends in /v1, judge.model and {KEY_VARIABLE}."
            ) from None
        except (ValueError, LookupError, AttributeError, TypeError, openai.APIError):
            return Failure("a malformed reply")
        digest = request.digest(parsed)
        publish(file, json.dumps(digest).encode())
        return digest


def all_answered(replies: Sequence[Any]) -> Sequence[Any]:
    """For work that cannot go on with a part missing."""
    if failures := [reply for reply in replies if isinstance(reply, Failure)]:
        raise UserError(
            f"The judge gave no answer to {len(failures):,} questions, the first for this cause: "
            f"{failures[0].cause}. Check the server and run this again; its other answers are kept."
        )
    return replies
