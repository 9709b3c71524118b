"""What the five operators share: their ports, and getting a failure out of the graph."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, ClassVar

from monai.deploy.core import Condition, Fragment, Operator, OperatorSpec

from muviseg.outputs.result import Result
from muviseg.pipeline import Job


@dataclass(frozen=True)
class Message:
    """Holoscan converts dicts and arrays in passing, but leaves other objects as they are."""

    value: Any


class StageOperator(Operator):
    """Calls one function of muviseg.pipeline on what arrives, and sends on what it returns."""

    stage: ClassVar[Callable[..., Any]]
    takes: ClassVar[str | None] = None
    gives: ClassVar[str | None] = None

    def __init__(self, fragment: Fragment, *conditions: Condition, job: Job, outcome: Future[Result]) -> None:
        self.job, self.outcome = job, outcome
        super().__init__(fragment, *conditions, name=type(self).stage.__name__)

    def setup(self, spec: OperatorSpec) -> None:
        if self.takes:
            spec.input(self.takes)
        if self.gives:
            spec.output(self.gives)

    def compute(self, op_input: Any, op_output: Any, context: Any) -> None:
        inputs = [op_input.receive(self.takes).value] if self.takes else []
        try:
            value = type(self).stage(self.job, *inputs)
        except Exception as error:  # Holoscan would print a traceback even for a refusal
            self.outcome.set_exception(error)
            return
        if self.gives:
            op_output.emit(Message(value), self.gives)
        else:
            self.outcome.set_result(value)
