import logging

import pytest
from pydicom import Dataset, dcmread

from tests.outputs import cases, readers


def written(segmentation, out):
    cases.write([cases.emptied(segmentation)], out)
    return [dcmread(out / f"{name}.dcm") for name in ("segmentation", "measurements", "overview")]


@pytest.mark.parametrize(
    ("character_set", "name", "text"),
    [
        ("ISO_IR 100", "Müller^Zoë", "Süd"),
        ("ISO_IR 144", "Иванова^Анна", "Юг"),
        (["", "ISO 2022 IR 87"], "Yamada^Hanako=山田^花子=やまだ^はなこ", "南"),
        ("GB18030", "Wang^Fang=王^芳", "南"),
    ],
)
def test_identity_is_copied_in_any_character_set(phantom, tmp_path, character_set, name, text):
    other = Dataset()
    other.PatientID, other.TypeOfPatientID = f"7-{text}", "TEXT"
    identity = {"PatientName": name, "PatientID": f"1-{text}", "IssuerOfPatientID": text, "AccessionNumber": "A 1"}
    changed = cases.with_header(
        phantom, SpecificCharacterSet=character_set, OtherPatientIDsSequence=[other], **identity
    )
    for dataset in written(changed, tmp_path):
        assert {keyword: str(dataset.get(keyword)) for keyword in identity} == identity
        assert dataset.OtherPatientIDsSequence[0].PatientID == f"7-{text}"
        assert dataset.StudyInstanceUID == phantom.scan.frames[0].header.StudyInstanceUID
        assert (dataset.PatientBirthDate, dataset.PatientSex, dataset.StudyDate) == ("19700101", "F", "20200102")
        assert readers.dciodvfy_errors(dataset.filename) == []


def test_absent_attributes(phantom, tmp_path):
    absent = """PatientName PatientID PatientBirthDate PatientSex AccessionNumber StudyID StudyDate StudyTime Modality
        ReferringPhysicianName SliceThickness InstanceNumber SeriesNumber Manufacturer FrameOfReferenceUID
        SOPClassUID"""
    changed = cases.with_header(phantom, **dict.fromkeys(absent.split()))
    result = cases.write([changed], tmp_path)
    assert result.lesions[0].slice.instance_number is None
    for path in tmp_path.glob("*.dcm"):
        assert readers.dciodvfy_errors(path) == []


@pytest.mark.parametrize("birth_date", [b"00000000", b"00/00/0000", b"19700231", b"unknown"])
def test_malformed_attributes_are_repaired_or_left_empty(phantom, tmp_path, birth_date, caplog):
    changed = cases.with_header(
        phantom,
        PatientBirthDate=birth_date,
        PatientSex=b"U",
        StudyTime=b"10:10:10",
        StudyDate=b"2020.01.02",
        PatientWeight=b"70.123456789012345678",
        PatientAge=b"old",
        PatientIdentityRemoved=b"YES",
    )
    for dataset in written(changed, tmp_path):
        repaired = (dataset.PatientBirthDate, dataset.PatientSex, dataset.StudyDate, dataset.StudyTime)
        assert repaired == ("", "", "20200102", "101010")
        assert readers.dciodvfy_errors(dataset.filename) == []
    assert caplog.text.count("PatientBirthDate is malformed") == 1
    assert birth_date.decode() not in caplog.text


def test_a_faulty_identity_is_copied_as_it_is_and_reaches_no_log_or_report(phantom, tmp_path, caplog, recwarn, capfd):
    caplog.set_level(logging.DEBUG)
    name, accession = "Rosalind Quince " * 5 + "X", "123456789012345678901"
    changed = cases.with_header(
        phantom,
        PatientName=name.encode(),
        AccessionNumber=accession.encode(),
        PatientBirthDate=b"1931/07/14",
        InstanceNumber=b"n/a",
    )
    cases.write([changed], tmp_path)
    warned = [str(warning.message) for warning in recwarn]
    public = "".join([caplog.text, *warned, *capfd.readouterr(), (tmp_path / "report.json").read_text()])
    assert not [secret for secret in ("Quince", "1931/07/14", "19310714") if secret in public]
    seg = dcmread(tmp_path / "segmentation.dcm")
    assert (seg.PatientName, seg.AccessionNumber, seg.PatientBirthDate) == (name, accession, "19310714")
