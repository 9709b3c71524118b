"""`muviseg serve` as an administrator runs it: real processes, real signals, and storescu."""

import signal
import stat
import subprocess

import psutil
import pytest
from pydicom.uid import CTImageStorage

from tests.service.servers import Archive, Command, until
from tests.service.studies import write_study

USER, PASSWORD = "service-user", "s3cret:word"


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.filterwarnings("ignore:Invalid value for VR DA")
def test_a_day_in_a_hospital(network, model, tmp_path):
    environment = {"MUVISEG_ORTHANC_USER": USER, "MUVISEG_ORTHANC_PASSWORD": PASSWORD}
    environment["HTTP_PROXY"] = "http://127.0.0.1:9"  # where nothing listens
    with (
        Archive(tmp_path / "orthanc", AuthenticationEnabled=True, RegisteredUsers={USER: PASSWORD}) as archive,
        Command(tmp_path, "--model", model, "--method", "none", **environment) as service,
    ):
        scratch = service.state / "muviseg-scratch"

        def status(patient):
            return archive.record(archive.study_of(patient)).get("status", "waiting")

        def hold_mid_study(patient, **tags):
            """Freezes the model's process, and waits until the study's files lie ready for it."""
            until(service.is_healthy)
            (worker := service.worker()).suspend()
            folder = write_study(tmp_path, patient, **tags)
            assert archive.send(folder)
            until(lambda: sum(path.is_file() for path in scratch.rglob("*")) == len(list(folder.rglob("*.dcm"))))
            return worker

        # A malformed date makes the libraries complain, and quote it.
        worker = hold_mid_study("ID-BREAST", PatientBirthDate="19701399")
        assert stat.S_IMODE(scratch.stat().st_mode) == 0o700
        service.kill()
        worker.resume()
        until(lambda: is_gone(worker))
        (scratch / "left-over").write_text("patient data")
        assert archive.send(write_study(tmp_path, "ID-CT", Modality="CT", SOPClassUID=CTImageStorage))
        assert archive.send(write_study(tmp_path, "ID-KNEE", BodyPartExamined="KNEE", StudyDescription="MRI knee"))

        service.start()
        until(lambda: "waiting" not in map(status, ("ID-BREAST", "ID-CT", "ID-KNEE")))
        assert [status(patient) for patient in ("ID-BREAST", "ID-CT", "ID-KNEE")] == ["done", *["passed over"] * 2]
        study = archive.study_of("ID-BREAST")
        modalities = [each.Modality for each in archive.made(study).values()]
        assert (modalities.count("SEG"), modalities.count("SR"), "OT" in modalities) == (1, 1, True)
        assert archive.made(archive.study_of("ID-KNEE")) == {}
        assert list(scratch.iterdir()) == []

        second = subprocess.run(service.command, capture_output=True, text=True, env=service.environment)
        assert (second.returncode, "Another muviseg serve" in second.stderr) == (2, True)

        # Our own upload has made the study stable a second time.
        until(lambda: archive.get(f"/studies/{study}")["IsStable"])
        until(lambda: service.metrics()["muviseg_queued_studies",] == 0)
        metrics = service.metrics()
        assert (metrics["muviseg_studies_total", "done"], metrics["muviseg_studies_total", "unchanged"]) == (1, 0)
        assert metrics["muviseg_stage_seconds_count", "store"] == 1
        (listening,) = (each for each in psutil.Process(service.process.pid).net_connections() if not each.raddr)
        assert listening.laddr.ip == "127.0.0.1"

        archive.kill()
        until(lambda: not service.is_healthy())
        archive.start()
        worker = hold_mid_study("ID-NEXT")
        service.process.send_signal(signal.SIGTERM)
        assert service.process.wait(60) == 0
        assert is_gone(worker)
        assert not scratch.exists()

    log = service.log.read_text()
    assert log.count("Stopped.") == 1
    assert [
        secret for secret in (USER, PASSWORD, "ID-", "Phantom", "1970", "2.25.", "Traceback") if secret in log
    ] == []
