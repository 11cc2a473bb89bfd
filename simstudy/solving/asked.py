"""The last question that was solved in a folder, kept so that its answer can be checked."""

import json
from dataclasses import asdict, dataclass, replace

from simstudy.atomic import replacing
from simstudy.declarations import Declarations
from simstudy.errors import InputError
from simstudy.runner import Runner
from simstudy.solving.axis import Axis
from simstudy.solving.question import Question
from simstudy.store.manifest import Manifest
from simstudy.store.store import Store

FILE = "question.json"


@dataclass(frozen=True)
class Asked:
    """All that decides a search, beside the study. `axis` is its low end, high end and unit."""

    seed: int
    setting: str
    axis: list[float]
    measure: str
    target: float
    tolerance: float
    max_replications: int
    methods: list[str]

    def question_about(self, declared: Declarations) -> Question:
        """The same question, about today's study."""
        low, high, unit = self.axis
        question = Question.of(
            declared, self.setting, between=(low, high), measure=self.measure, target=self.target,
            tolerance=self.tolerance, multiple_of=int(unit) or None,
        )  # fmt: skip
        return replace(question, axis=Axis(low, high, int(unit)))


def save_question(runner: Runner, question: Question) -> None:
    asked = Asked(
        seed=runner.blueprint.design.program.seed,
        setting=question.setting,
        axis=[question.axis.low, question.axis.high, question.axis.unit],
        measure=question.measure,
        target=question.target,
        tolerance=question.tolerance,
        max_replications=int(runner.options.max_replications),
        methods=list(runner.subset.chosen),
    )
    with replacing(runner.store.folder / FILE) as partial:
        partial.write_text(json.dumps(asdict(asked), indent=1), encoding="utf-8")


def read_question(store: Store) -> Asked | None:
    if not (path := store.folder / FILE).is_file():
        return None
    try:
        return Asked(**json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged. Solve again, which recomputes nothing.") from error


def is_of_a_search(manifest: Manifest, asked: Asked) -> bool:
    """A search lists its conditions one by one, with its setting as the last factor."""
    return manifest.conditions.explicit and list(manifest.factors)[-1:] == [asked.setting]
