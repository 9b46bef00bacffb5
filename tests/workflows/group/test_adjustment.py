import numpy as np
import pytest

from bids_conn.errors import DataError, UsageError
from tests.workflows.group.group_study import SmallStudy, reasons, symmetric

CASE = np.arange(24) % 2
NOISE = np.random.default_rng(0).normal(size=24)
UNEVEN_SITES = np.where(np.arange(24) < 20, CASE, 1 - CASE) + 1


def test_site_and_motion_are_adjusted_for_automatically_associated_or_not(tmp_path):
    columns = {"Site_ID": UNEVEN_SITES, "meanFD": 3 + 1.5 * CASE + NOISE, "age": 9 * CASE + NOISE}
    study = SmallStudy.create(
        tmp_path, **columns, scanner=np.arange(24) // 12, lesion_site=UNEVEN_SITES
    )
    loaded = study.load()
    assert loaded.adjustment.automatic == ["Site_ID", "scanner", "meanFD"]
    assert np.array_equal(loaded.design.sites, UNEVEN_SITES - 1)
    assert np.allclose(loaded.design.covariates[:, -1], columns["meanFD"])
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


def test_motion_is_adjusted_for_though_the_groups_are_alike_in_it(tmp_path):
    loaded = SmallStudy.create(tmp_path, mean_fd=0.1 + np.arange(24) // 2 / 50).load()
    assert loaded.adjustment.automatic == ["mean_fd"]


def test_scan_length_is_the_reciprocal_of_all_the_retained_volumes(tmp_path):
    study, rng = SmallStudy.create(tmp_path), np.random.default_rng(1)
    study.remove("*.*")
    volumes = rng.integers(80, 200, (24, 2))
    for name, runs in zip(study.ids, volumes.tolist(), strict=True):
        for run, count in enumerate(runs):
            study.store(name, symmetric(rng), run=str(run), RetainedVolumes=count)
    for options in ("", "--confounds volumes"):
        assert np.allclose(study.load(options).design.covariates[:, 0], 1 / volumes.sum(axis=1))
    study.people["n_volumes"] = volumes[:, 0]
    study.save_table()
    assert np.allclose(study.load().design.covariates[:, 0], 1 / volumes[:, 0])


def test_what_the_others_determine_is_dropped_and_counts_as_adjusted(tmp_path, without_figures):
    columns = {"site": UNEVEN_SITES, "scanner": 10 * UNEVEN_SITES, "volumes": 100 * UNEVEN_SITES}
    study = SmallStudy.create(tmp_path, shift=1, **columns)
    adjustment = study.load().adjustment
    assert (adjustment.automatic, adjustment.redundant) == (["site"], ["scanner", "volumes"])
    assert study.run("--target group --method edgewise --permutations 99") == 0
    assert set(study.saved().tables["balance"]["adjusted"]) == {"unasked"}


def test_a_scan_length_that_determines_the_group_is_refused(tmp_path):
    study = SmallStudy.create(tmp_path, volumes=100 + 90 * CASE + np.arange(24))
    with pytest.raises(DataError, match=r"volumes determines group.*--confounds none"):
        study.load()


@pytest.mark.parametrize(("lacking", "analysed"), [(2, 22), (3, 24)])
def test_a_covariate_that_over_a_tenth_lack_costs_no_one_their_place(tmp_path, lacking, analysed):
    motion = np.where(np.arange(24) < lacking, np.nan, 3 + NOISE)
    loaded = SmallStudy.create(tmp_path, mean_fd=motion).load()
    assert len(loaded.roster) == analysed
    assert loaded.adjustment.incomplete == ["mean_fd"] * (analysed == 24)
    assert loaded.design.is_adjusted == (analysed == 22)


def test_a_site_that_families_span_is_a_plain_covariate_unless_asked_for(tmp_path):
    study = SmallStudy.create(tmp_path, family_id=np.arange(24) // 3, site=np.arange(24) // 10)
    loaded = study.load()
    assert list(loaded.adjustment.confounds) == ["site"] and loaded.design.has_relatives


def test_an_interaction_computed_from_the_covariates_is_refused(tmp_path, capsys):
    first, second = np.arange(40) % 2, np.arange(40) // 2 % 2
    study = SmallStudy.create(tmp_path, 40, arm=first, sex=second, both=first * second)
    options = "--target both --method edgewise --permutations 99"
    assert study.run(f"{options} --confounds arm sex") == 65
    message = " ".join(capsys.readouterr().err.split())
    assert "both cannot be tested: given arm and sex" in message and "--model" in message
    assert not (tmp_path / "out" / "group" / "both").exists()
