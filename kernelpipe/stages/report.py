"""The report: a static folder to publish, and the summary that a run prints."""

from kernelpipe.report.render import write_report
from kernelpipe.stages.job import Job


def main(job: Job) -> None:
    job.log(f"wrote {write_report(job.results, job.settings['title'])}")
