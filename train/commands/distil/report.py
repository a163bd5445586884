"""What a distilled model records of how it was made."""

from pathlib import Path

from pydantic import BaseModel

from edge.core.console import table
from groundtruth.evaluate import percent
from train.commands.distil.agreement import TeacherAgreement

REPORT = "distilled.json"
POOR_COUNT_ERROR = 0.2


class DistilInputs(BaseModel):
    """Fingerprints of all that decides the result. They name no file or place."""

    footage: str
    teacher: str
    start: str
    minutes: float


class DistilReport(BaseModel):
    inputs: DistilInputs
    network: str  # the digest of its FP32 graph
    training_frames: int
    trained: bool  # False: training did not help, so the model has the start's weights
    before: TeacherAgreement
    after: TeacherAgreement
    has_interval: bool
    int8_fault: str | None


def distil_text(report: DistilReport, out: Path) -> str:
    rows = [
        (
            name,
            f"{each.threshold:.2f}",
            f"{each.count} of {each.teacher_count}",
            percent(each.count_error),
            percent(each.f1),
        )
        for name, each in (("before", report.before), ("after", report.after))
    ]
    lines = [
        table(("against the teacher", "threshold", "counted", "count error %", "F1"), rows),
        f"\nMeasured on {report.after.frames} held-out frames, which also chose the threshold; "
        f"{report.training_frames} others were for training.",
        "This is agreement, not accuracy: where the teacher is wrong, so is this model.",
    ]
    if not report.trained:
        lines.append("Training did not help, so the weights are unchanged.")
    if report.after.count_error > POOR_COUNT_ERROR:
        lines.append("It is still far from its teacher. Give it more footage or more --minutes.")
    if not report.has_interval:
        lines.append("Its counts have no interval, because the teacher's have none.")
    if report.int8_fault:
        cure = f"edge-export calibrate {out} --images PATH"
        lines.append(f"{out}: works, but has no INT8: {report.int8_fault}. With more footage, run `{cure}`.")
    else:
        lines.append(f"{out}: INT8 is within budget")
    return "\n".join(lines)
