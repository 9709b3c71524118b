"""series selection -> volume -> adaptation -> inference -> DICOM-SEG writing"""

from concurrent.futures import Future

from monai.deploy.conditions import CountCondition
from monai.deploy.core import Application

from muviseg.outputs.result import Result
from muviseg.pipeline import Job
from operators.stages import (
    AdaptationOperator,
    InferenceOperator,
    SegWriterOperator,
    SeriesSelectionOperator,
    VolumeOperator,
)


class MuviSegApp(Application):
    def __init__(self, job: Job) -> None:
        self.job = job
        self.outcome: Future[Result] = Future()
        super().__init__([""])  # Holoscan must not read our command line

    def compose(self) -> None:
        select = SeriesSelectionOperator(self, CountCondition(self, 1), job=self.job, outcome=self.outcome)
        volume = VolumeOperator(self, job=self.job, outcome=self.outcome)
        adapt = AdaptationOperator(self, job=self.job, outcome=self.outcome)
        infer = InferenceOperator(self, job=self.job, outcome=self.outcome)
        write = SegWriterOperator(self, job=self.job, outcome=self.outcome)

        self.add_flow(select, volume)
        self.add_flow(volume, adapt)
        self.add_flow(adapt, infer)
        self.add_flow(infer, write)


def run_graph(job: Job) -> Result:
    app = MuviSegApp(job)
    app.run()
    return app.outcome.result(timeout=0)  # a graph that ends without an outcome is a failure, not a wait
