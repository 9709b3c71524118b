"""No study is missed, and the archive is left alone, whatever happens to the change log."""

import shutil
import time
from datetime import UTC, datetime

import pytest

from tests.service.servers import until
from tests.service.studies import PRE


def arrive(site, name):
    """A CT, as passing it over is the quickest sign that it was seen."""
    return site.receive(site.study(name, Modality="CT") / PRE)


def next_second():
    """Orthanc dates its changes to the second."""
    now = datetime.now(UTC).second
    until(lambda: datetime.now(UTC).second != now)
    time.sleep(0.02)


def test_a_first_start_leaves_the_archive_alone_unless_asked(site):
    old = arrive(site, "old")
    next_second()
    site.archive.kill()
    site.start("another state")  # and Orthanc cannot be reached until a study has come
    site.archive.start()
    next_second()
    new = arrive(site, "new")
    assert site.work()
    assert (site.archive.record(old), site.outcome(new)) == ({}, "passed over")

    site.archive.http.delete("/changes")
    assert site.work()
    assert site.archive.record(old) == {}
    site.start("another state", backfill=True)
    assert site.work()
    assert site.outcome(old) == "passed over"


def test_the_log_is_read_in_pages(site, monkeypatch):
    monkeypatch.setattr("muviseg.service.changes.PAGE", 4)
    studies = [arrive(site, name) for name in "AB"]
    site.requests.clear()
    site.service.step()
    assert len(site.state) == 1
    assert site.requests.count(("GET", "/changes")) > 4
    assert ("GET", "/studies") not in site.requests
    assert site.work()
    assert [site.outcome(study) for study in studies] == ["passed over"] * 2


def test_a_study_whose_changes_were_cleared_unread_is_found(site):
    study = arrive(site, "A")
    site.archive.http.delete("/changes")
    assert site.work()
    assert site.outcome(study) == "passed over"


@pytest.mark.parametrize(("before", "after"), [("AB", "C"), ("A", "BCD")], ids=["shorter", "longer"])
def test_another_database_is_noticed(site, before, after):
    for name in before:
        arrive(site, name)
    site.work()
    site.archive.kill()
    shutil.rmtree(site.archive.folder / "storage")
    site.archive.start()
    studies = [arrive(site, name) for name in after]
    assert site.work(20)
    assert {site.outcome(study) for study in studies} == {"passed over"}


def test_lost_state_duplicates_nothing(site):
    study = site.receive(site.study())
    site.work()
    site.start("another state", backfill=True)
    assert site.work()
    assert (site.outcome(study), site.analyses) == ("done", 1)
