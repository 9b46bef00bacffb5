import numpy as np
import pytest

from bids_conn.errors import DataError, UsageError
from tests.workflows.group.group_study import SmallStudy, reasons, symmetric

CASE = np.arange(24) % 2
NOISE = np.random.default_rng(0).normal(size=24)
UNEVEN_SITES = np.where(np.arange(24) < 20, CASE, 1 - CASE) + 1


def test_site_and_motion_are_adjusted_for_automatically_only_when_associated(tmp_path):
    columns = {"Site_ID": UNEVEN_SITES, "meanFD": 3 + 1.5 * CASE + NOISE, "age": 9 * CASE + NOISE}
    study = SmallStudy.create(
        tmp_path, **columns, scanner=np.arange(24) // 12, lesion_site=UNEVEN_SITES
    )
    loaded = study.load()
    assert loaded.adjustment.automatic == ["Site_ID", "meanFD"]
    assert np.array_equal(loaded.design.sites, UNEVEN_SITES - 1)
    assert np.allclose(loaded.design.covariates[:, 0], columns["meanFD"])
    assert not study.load("--confounds none").design.is_adjusted


def test_motion_comes_from_the_participant_level_when_the_table_has_none(tmp_path):
    study, rng = SmallStudy.create(tmp_path), np.random.default_rng(1)
    motion = 0.3 + 0.1 * CASE + 0.05 * NOISE
    for name, measured in zip(study.ids, motion, strict=True):
        study.store(name, symmetric(rng), MeanFramewiseDisplacement=measured)
    assert study.load().adjustment.automatic == ["mean_fd"]
    asked = study.load("--confounds mean_fd")
    assert not asked.adjustment.automatic
    assert np.allclose(asked.design.covariates[:, 0], motion)


def test_categories_become_indicators_and_missing_values_exclude(tmp_path):
    age = [np.nan, *(30 + NOISE[1:])]
    study = SmallStudy.create(tmp_path, sex=["M", "male", "f", "F"] * 6, age=age)
    loaded = study.load("--confounds AGE sex")
    assert reasons(loaded) == {"sub-01": "No value for age, which is adjusted for."}
    assert loaded.design.covariates[:3, 1:].tolist() == [[0, 1], [1, 0], [1, 0]]


@pytest.mark.parametrize("options", ["", "--site site", "--confounds site"])
def test_a_target_that_site_determines_is_refused(tmp_path, options):
    with pytest.raises(DataError, match="site determines group"):
        SmallStudy.create(tmp_path, site=np.arange(24) % 4).load(options)


def test_families_are_numbered_and_may_not_span_sites(tmp_path):
    family = ["a", "a", np.nan, np.nan, *np.arange(20) // 4]
    study = SmallStudy.create(tmp_path, family=family, site=np.arange(24) // 10)
    families = study.load("--family family").design.families
    assert sorted(np.bincount(families)) == [1, 1, 2, 4, 4, 4, 4, 4]
    with pytest.raises(DataError, match="family 1 has members at several values of site"):
        study.load("--family family --site site")


def test_a_column_of_families_is_used_automatically_but_a_family_history_is_not(tmp_path):
    study = SmallStudy.create(
        tmp_path, family=["yes", "no", "no"] * 8, Family_ID=np.arange(24) // 2
    )
    loaded = study.load()
    assert np.array_equal(loaded.design.families, np.arange(24) // 2)
    assert "Family_ID is taken to name families" in loaded.ledger.notes[0]
    assert study.load("--confounds none").design.families.max() == 23


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ("--confounds group", UsageError, "is the target"),
        ("--confounds mean_fd", UsageError, "measured no head motion"),
        ("--cv site", UsageError, "--site"),
        ("--confounds iq", DataError, "'-9999', the iq of sub-01, looks like a code"),
        ("--confounds age", DataError, "'20y', the age of sub-01, is not a number"),
        ("--confounds town", DataError, "need 12 terms"),
    ],
)
def test_confounds_that_cannot_be_used_are_refused(tmp_path, options, error, message):
    towns = [f"t{k // 2}" for k in range(24)]
    study = SmallStudy.create(tmp_path, iq=[-9999, *range(23)], age=["20y", *range(23)], town=towns)
    with pytest.raises(error, match=message):
        study.load(options)
