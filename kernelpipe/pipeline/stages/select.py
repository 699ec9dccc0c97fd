"""Select the set of variants for each op."""

from kernelpipe.pipeline.job import Job
from kernelpipe.pipeline.selection import write_selection
from kernelpipe.pipeline.settings_types import SelectSettings


def main(job: Job) -> None:
    selection = write_selection(job.folder, job.settings(SelectSettings))
    for row in selection.ranked:
        if row["uncovered"]:
            job.log(f"{row['op']}: {row['variant']} leaves {row['uncovered']} of the problems to cover")
        else:
            job.log(f"{row['op']}: {row['variant']} brings the score to {row['score']:.4f}")
    for summary in selection.summaries.values():
        if summary["warning"]:
            job.log(summary["warning"])
