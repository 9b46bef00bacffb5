import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score

from bids_conn import api
from bids_conn.analysis.engine import Engine
from bids_conn.analysis.final_models import fit_models
from bids_conn.analysis.plan import plan_analyses
from bids_conn.analysis.study.adjustment import coded_confounds
from bids_conn.analysis.study.for_models import load_for_models
from bids_conn.cli.main import main
from bids_conn.cli.parser import parse_settings
from bids_conn.io.atlases import known_atlases
from bids_conn.io.store.matrices import find_matrices, read_matrix
from bids_conn.models.description import TWO_GROUPS
from bids_conn.models.registry import methods_for, methods_with
from tests.workflows.group.design_studies import scored
from tests.workflows.group.group_study import NODES, SmallStudy, dataset_of, loaded, symmetric

pytestmark = pytest.mark.usefixtures("without_figures")

CLASSIFIERS = " ".join(methods_with(methods_for(TWO_GROUPS), tests="predictions"))
TRAINING = "--target group --permutations 0 --site site --confounds age sex --cv 2"


def with_series(root, first, seed, sites):
    """A study of regional series and streamline counts."""
    rng = np.random.default_rng(seed)
    columns = {"site": np.resize(sites, 24), "age": rng.normal(size=24), "sex": list("MMFF") * 6}
    study = SmallStudy.create(root, first=first, seed=seed, **columns)
    study.remove("*relmat*")
    for k, name in enumerate(study.ids):
        series = rng.normal(size=(60, 6))
        series[:, 1] += k % 2 * series[:, 0]
        np.savetxt(root / "in" / f"{name}.txt", series)
        counts = np.triu(rng.poisson(2, (6, 6)), 1)
        np.savetxt(root / "in" / f"{name}.counts", counts + counts.T)
    imports = "--timeseries sub-{subject}.txt --matrices dwi=sub-{subject}.counts"
    options = f"participant --nprocs 1 {imports} --matrix-kind dwi=counts".split()
    assert main([str(root / "in"), str(root / "out"), *options]) == 0
    return study


def compare_saved_with_memory(old, new, options):
    """Train with the first arguments, apply with the second; both must give equal scores."""
    settings = parse_settings(old)
    study = loaded(settings)
    planned = plan_analyses(settings, study.connectomes, study.design, True)
    engine = Engine(study.design, permutations=0)
    results = engine.evaluate([each.analysis for each in planned])
    models, _ = fit_models(study, engine, dict(zip(planned, results, strict=True)))
    assert main(old) == 0
    folder = settings.output_dir / "group" / settings.target
    assert main([*new, "--apply-model", str(folder), "--analysis-name", "applied", *options]) == 0
    applying = parse_settings(new)
    written = api.load_analysis(applying.output_dir / "group" / "applied")
    dataset = dataset_of(applying)
    others, connectomes = load_for_models(dataset, applying, models, folder)
    everyone = others.variable.design(others.roster)
    confounds = coded_confounds(models[0].description, others.adjustment, others.roster, everyone)
    by_model = written.tables["predictions"].groupby(["connectome", "method"], sort=False)
    for model, connectome, (_, rows) in zip(models, connectomes, by_model, strict=True):
        features = connectome.features(with_gaps=bool(model.description["Colouring"]))
        if model.takes_logarithms:
            with pytest.raises(ValueError, match="was fitted on matrix logarithms"):
                model.score(features, confounds)
            features = connectome.logarithms
        assert np.array_equal(rows["score"], model.score(features, confounds))
    return written


def test_every_saved_model_predicts_exactly_as_in_memory(tmp_path):
    old = with_series(tmp_path / "old", 1, 0, ["a", "b", "c"])
    new = with_series(tmp_path / "new", 50, 1, ["A", "d", "d"])
    options = f"--connectome func func+dwi --features tangent --method {CLASSIFIERS} --trees 30"
    training = old.arguments(f"{TRAINING} {options} --ensemble-size 1 --top-edges 3")
    written = compare_saved_with_memory(training, new.arguments(""), ["--target", "group"])
    performance = written.tables["performance"]
    assert len(performance) == 16
    assert performance.query("method == 'elrc'")["p_fwer"].max() < 0.05
    assert (
        "no correction for the site of 16 participant(s) (among them: d)"
        in written.settings["Notes"][0]
    )


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    study = SmallStudy.create(tmp_path_factory.mktemp("trained"), age=np.arange(24) % 7, shift=0.6)
    rng = np.random.default_rng(5)
    for name in study.ids[:6:2]:
        matrix = symmetric(rng)
        matrix[10] = matrix[:, 10] = np.nan
        study.store(name, matrix)
    options = "--method elrc --ensemble-size 1 --confounds age --permutations 0"
    assert study.run(f"--target group {options}") == 0
    return study


def applying(trained):
    return f"--apply-model {trained.saved().folder}"


def test_one_participant_needs_only_the_nodes_that_training_kept(tmp_path, trained):
    new = SmallStudy.create(tmp_path, n=1, first=90, age=3)
    matrix = symmetric(np.random.default_rng(9), 0.6, NODES[:10])
    new.store("sub-90", matrix, nodes=NODES[:10], Denoise="simple")
    assert new.run(applying(trained)) == 0
    saved = new.saved("group_applied")
    (row,) = saved.tables["predictions"].itertuples()
    assert row.predicted == "case"
    assert saved.tables["performance"]["accuracy"].isna().tolist() == [True]
    assert "Denoise is simple here" in saved.settings["Notes"][0]


def test_training_participants_are_named_and_not_scored(tmp_path, trained):
    new = SmallStudy.create(tmp_path, first=24, seed=7, shift=0.6, age=np.arange(24) % 7)
    new.store("sub-31", read_matrix(*find_matrices(trained.root / "out", "sub-08"))[1])
    assert new.run(f"{applying(trained)} --target group --permutations 99") == 0
    saved = new.saved()
    assert saved.tables["performance"][["n", "p_value"]].to_numpy().tolist() == [[23, 0.01]]
    assert list(saved.tables["excluded"]["id"]) == ["sub-31"]
    seen, namesake = saved.settings["Notes"]
    assert "sub-31" in seen
    assert "sub-24" in namesake


def test_applying_to_the_training_study_keeps_the_models_and_scores_no_one(trained):
    assert trained.run(f"{applying(trained)} --target group") == 0
    assert trained.saved("group_applied").tables["performance"]["n"].tolist() == [0]
    assert list(api.load_models(trained.saved().folder)) == [("func", "toy", "elrc")]


@pytest.mark.parametrize("trained_on", ["old names", "numbers"])
def test_a_model_fits_the_same_parcels_under_their_current_names(tmp_path, trained_on):
    old, current = known_atlases._names(100, 7)
    then = old if trained_on == "old names" else [str(number + 1) for number in range(100)]

    def study(name, nodes, first):
        made = SmallStudy.create(tmp_path / name, first=first)
        rng = np.random.default_rng(first)
        for person in made.ids:
            made.store(person, symmetric(rng, 0, nodes), nodes=nodes, Denoise="gigaSimple")
        return made

    training, scores = study("training", then, 0), []
    assert training.run("--target group --method logistic --permutations 0") == 0
    assert ("old names" in str(training.saved().settings["Notes"])) == (then == old)
    for name, nodes in (("then", then), ("now", current)):
        new = study(name, nodes, 50)
        assert new.run(applying(training)) == 0
        scores.append(new.saved("group_applied").tables["predictions"]["score"].tolist())
    assert scores[0] == scores[1]


def test_other_nodes_and_absent_confounds_are_refused(tmp_path, trained, capsys):
    new = SmallStudy.create(tmp_path, n=1, first=90)
    assert new.run(applying(trained)) == 65
    assert "adjusted for 'age'" in capsys.readouterr().err
    new.store("sub-90", symmetric(np.random.default_rng(0)), nodes=["x", *NODES[1:]])
    assert new.run(applying(trained)) == 65
    assert "lacks n0, and adds x" in capsys.readouterr().err


def test_the_api_loads_what_the_group_level_analyses(trained):
    loaded = api.load_connectomes(trained.root / "out")
    assert loaded.X.shape == (24, 45)
    assert list(loaded.excluded["id"]) == ["n10"]
    people = trained.people.set_index("participant_id").loc[loaded.participants]
    result = api.permutation_test(
        api.LassoEnsemble(ensemble_size=1),
        *(loaded.X, people["group"] == "case"),
        confounds=people["age"],
        permutations=0,
    )
    assert np.allclose(result.scores, trained.saved().tables["predictions"]["score"])


def test_a_model_of_some_abide_sites_predicts_the_others(tmp_path, real_data):
    import pandas as pd

    people = pd.read_csv(real_data / "abide" / "participants.tsv", sep="\t")
    sites = {"old": ["PITT", "OLIN"], "new": ["OHSU"]}
    chosen = people[people["site"].isin([*sites["old"], *sites["new"]])]
    folders = [str(real_data / "abide"), str(tmp_path / "out")]
    imports = ["--timeseries", "timeseries/sub-{subject}.1D.gz", "--atlas", "AAL116"]
    labels = ["--participant-label", *chosen["participant_id"]]
    assert main([*folders, "participant", "--nprocs", "1", *imports, *labels]) == 0
    commands = {}
    for name, names in sites.items():
        people[people["site"].isin(names)].to_csv(tmp_path / f"{name}.csv", index=False)
        table = ["--participants-file", str(tmp_path / f"{name}.csv")]
        commands[name] = [*folders, "group", "--nprocs", "1", *table]
    options = "--target diagnosis --site site --confounds age --permutations 0 --ensemble-size 1"
    training = [*commands["old"], *options.split(), "--trees", "50"]
    written = compare_saved_with_memory(training, commands["new"], ["--target", "diagnosis"])
    assert written.tables["performance"]["n"].min() > 15


def test_r2_in_a_new_study_is_never_above_the_usual_one(tmp_path):
    """The old study's mean is a poor guess here, and beating it says nothing."""
    old, new = scored(tmp_path / "old"), scored(tmp_path / "new", seed=1, first=50)
    new.people["y"] += 40
    new.save_table()
    assert old.run("--target y --method ridge --permutations 0") == 0
    assert new.run(f"--apply-model {old.saved('y').folder} --target y --permutations 19") == 0
    tables = new.saved("y").tables
    usual = r2_score(tables["predictions"]["true"], tables["predictions"]["predicted"])
    assert usual < 0 and tables["performance"]["r2"].item() == pytest.approx(usual, rel=1e-4)


def test_a_saved_model_removes_curved_effects_of_age_and_scan_length(tmp_path):
    def cohort(name, first):
        rng = np.random.default_rng(first)
        age, volumes = rng.uniform(20, 80, 120), rng.integers(40, 300, 120)
        study = SmallStudy.create(tmp_path / name, 120, first=first, age=age, volumes=volumes)
        effects = np.array([0.3 * (np.arange(120) % 2), ((age - 50) / 40) ** 2, 30 / volumes])
        for person, shift in zip(study.ids, effects.sum(axis=0), strict=True):
            study.store(person, symmetric(rng, shift))
        return study, effects

    (old, _), (new, effects) = cohort("old", 100), cohort("new", 300)
    options = "--method elrc --ensemble-size 1 --confounds age --permutations 0"
    assert old.run(f"--target group {options}") == 0
    assert new.run(applying(old)) == 0
    scores = new.saved("group_applied").tables["predictions"]["score"]
    group, age, length = LinearRegression().fit(effects.T, scores).coef_
    assert max(abs(age), abs(length)) < 0.25 * abs(group)
