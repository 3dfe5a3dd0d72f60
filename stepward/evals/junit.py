"""A report as JUnit XML, for CI."""

import re
from xml.etree import ElementTree as ET

from stepward.evals.report import Report

_NOT_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def junit(report: Report) -> str:
    """One test case for each case. A case that an outage stopped is an error, not a failure."""
    record = report.record
    counts = {"tests": len(report.results), "failures": len(report.failed), "errors": len(report.unfinished)}
    totals = {name: str(count) for name, count in counts.items()} | {"time": f"{report.seconds:.3f}"}
    root = ET.Element("testsuites", totals)
    suite = ET.SubElement(root, "testsuite", totals, name=record.dataset, skipped="0")
    properties = ET.SubElement(suite, "properties")
    about = record.model_dump(
        mode="json", include={"release", "dataset_hash", "live", "repeats", "pass_rate"}
    )
    for name, value in (about | {"answered_by": ", ".join(record.answered_by)}).items():
        ET.SubElement(properties, "property", name=name, value=str(value))
    for result in report.results:
        seconds = sum(trial.trace.steps[-1].at - trial.trace.steps[0].at for trial in result.trials)
        case = ET.SubElement(
            suite,
            "testcase",
            classname=f"{record.flow}.{record.dataset}" + ".offline" * bool(result.script),
            name=result.case.name,
            time=f"{min(seconds, report.seconds):.3f}",
        )
        if faults := result.faults():
            ET.SubElement(case, "failure", message=faults[0]).text = "\n".join(faults)
        elif outage := next((trial.outage for trial in result.trials if trial.outage), None):
            ET.SubElement(case, "error", message=outage)
    ET.indent(root)
    return _NOT_XML.sub("\ufffd", ET.tostring(root, "unicode", xml_declaration=True)) + "\n"
