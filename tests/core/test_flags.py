import itertools
import re
import subprocess
import sys

import pytest

import afrnet_tf.config
import baae_tf.config
import flags
from common import presets, zsl
from common.data import catalog
from common.errors import UserError
from common.registry import METHODS, own_presets
from common.run import execution
from common.run.checks import check
from tests.helpers import ROOT

PRESETS = ("paper", "printed", "tuned")


def test_settings_alone_are_the_papers():
    baae, afrnet = baae_tf.config.Settings(), afrnet_tf.config.Settings()
    assert (baae.hidden_size, baae.critic_hidden_size, baae.batch_size) == (1024, 64, 48)
    assert (baae.classification_weight, baae.regulariser_weight) == (0.01, 0.001)
    assert (baae.learning_rate, baae.init_stddev) == (1e-4, 0.01)
    assert (afrnet.hidden_size, afrnet.critic_steps, afrnet.batch_size) == (4096, 5, 64)
    assert afrnet.selection == "absolute"
    with pytest.raises(UserError, match="--batch_size=0 must be at least 1"):
        afrnet_tf.config.Settings(batch_size=0)


@pytest.mark.parametrize("data", ["AWA1", "AWA2", "APY", "SUN"])
def test_a_benchmarks_preset_settles_only_what_the_papers_leave_open(data):
    baae, afrnet = (presets.resolve(each, [f"--dataset={data}"]) for each in ("baae", "afrnet"))
    assert baae.fit == baae_tf.config.Settings(normalisation="unit")
    assert afrnet.fit == afrnet_tf.config.Settings(
        normalisation="standard", rotate_semantics=True, noise_size=64, init_stddev=0.03
    )
    assert (baae.scoring.classifier, afrnet.scoring.classifier) == ("nn", "softmax")


def test_flags_override_the_datasets_preset_and_tuned_ignores_the_name():
    def fit(*arguments):
        return presets.resolve("afrnet", arguments).fit

    assert fit("--dataset=nab").semantic_components == 400
    assert fit("--dataset=cub", "--split=sce").semantic_components == 200
    assert fit("--semantic_components=9", "--dataset=NAB").semantic_components == 9
    assert fit("--flagfile=afrnet_authors", "--beta1=0.1").batch_size == 512
    assert len({fit("--preset=tuned", f"--dataset={name}") for name in catalog.SPLITS}) == 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("preset", ["paper", "tuned"])
def test_settings_survive_being_written_as_flags(method, preset):
    for dataset in (*catalog.SPLITS, "a folder"):
        settings = presets.resolve(method, [f"--preset={preset}", f"--dataset={dataset}"])
        assert presets.resolve(method, presets.as_flags(settings.values())) == settings


def test_every_preset_file_is_reached_and_takes_effect(monkeypatch):
    read, packaged = set(), presets._packaged
    monkeypatch.setattr(presets, "_packaged", lambda name: read.add(name) or packaged(name))
    datasets = [
        [f"--dataset={n}", f"--split={s}"] for n, its in catalog.SPLITS.items() for s in its
    ]
    for method, data, preset in itertools.product(METHODS, [*datasets, ["--dataset=x"]], PRESETS):
        presets.resolve(method, [*data, f"--preset={preset}"])
    files = {path.stem: path.read_text() for path in (flags.FOLDER / "presets").glob("*.cfg")}
    in_modules = "".join(str(own_presets(method)) for method in METHODS)
    included = set(re.findall(r"--flagfile=(?:\S+/)?(\w+)", "".join(files.values()) + in_modules))
    assert files.keys() - read - included == {"afrnet_in_auto", "prototypes_only"}


@pytest.mark.parametrize("method", ["baae", "afrnet", "fclswgan"])
@pytest.mark.parametrize("preset", ["paper", "printed"])
def test_no_limit_cuts_a_papers_training_short(method, preset):
    for dataset in (*catalog.SPLITS, "a folder"):
        values = presets.resolve(method, [f"--dataset={dataset}", f"--preset={preset}"]).values()
        assert values["epochs"] is values["patience"] is None
        assert values["classifier_max_updates"] == values["max_epoch_updates"] == 0


def test_flag_files_as_editors_save_them(tmp_path):
    (tmp_path / "inner.cfg").write_bytes(b"\xef\xbb\xbf--seed=4 \r\n\r\n  # why\r\n--novalidate")
    (tmp_path / "outer.cfg").write_text("--flagfile=inner.cfg\n--epochs=3\n")
    settings = presets.resolve("baae", ["--flagfile", str(tmp_path / "outer.cfg")])
    assert (settings.protocol.seed, settings.protocol.validate, settings.fit.epochs) == (
        4,
        False,
        3,
    )
    (tmp_path / "inner.cfg").write_text("--flagfile=outer.cfg")
    with pytest.raises(UserError, match="includes itself"):
        presets.resolve("baae", [f"--flagfile={tmp_path / 'outer.cfg'}"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--epoch=3", "Unknown command line flag 'epoch'"),
        ("--epochs=many", "--epochs=many"),
        ("--epochs=0", "must be at least 1"),
        ("--learning_rate=nan", "must be a finite number"),
        ("--classifier=tree", "must be one of nn, softmax, svm"),
        ("--residual false", "unexpected argument 'false'"),
        ("--dataset=SUN --split=SCE", "SUN has no split SCE; there are: .*CUB PS/SCS/SCE"),
        ("--flagfile=absent.cfg", "no flag file"),
    ],
)
def test_wrong_flags(arguments, message):
    with pytest.raises(UserError, match=message):
        presets.resolve("afrnet", arguments.split())


@pytest.mark.parametrize("name", ["samples_per_class", "hidden_size", "batch_size", "noise_size"])
def test_absurd_sizes_are_refused_with_an_estimate(own, name):
    settings = presets.resolve("baae", [f"--dataset={own}", f"--{name}={10**13}"])
    with pytest.raises(UserError, match=r"would need about [\d,]+ GB"):
        check(settings, execution.load(settings))


@pytest.mark.parametrize(
    "module",
    ["baae_tf.main", "afrnet_tf.main", *(f"common.zsl {name}" for name in zsl.COMMANDS)],
)
@pytest.mark.parametrize(("argument", "status"), [("--help", 0), ("--wrong", 1)])
def test_help_and_a_bad_flag_import_no_heavy_library(module, argument, status):
    call = [sys.executable, "-X", "importtime", "-m", *module.split(), argument]
    done = subprocess.run(call, capture_output=True, text=True, cwd=ROOT)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "absl.flags" in imported
    assert not imported & {"tensorflow", "keras", "sklearn", "scipy", "matplotlib"}
    assert done.returncode == status
    said = [line for line in done.stderr.splitlines() if not line.startswith("import time")]
    assert len(said) == status
    assert status or module.removeprefix("common.") in done.stdout


@pytest.mark.parametrize("name", ["train", "baselines", "predict"])
def test_help_is_short_and_helpfull_has_the_rest(name, capsys):
    shown = {}
    for flag in ("--help", "--helpfull"):
        with pytest.raises(SystemExit):
            zsl.dispatch([name, flag, *["--method=baae"] * (name == "train")])
        shown[flag] = set(re.findall(r"^  --(\w+)", capsys.readouterr().out, re.MULTILINE))
    assert 8 <= len(shown["--help"]) <= 12
    assert shown["--help"] < shown["--helpfull"]


def test_paired_noise_pairs_the_noise_alone_but_older_runs_keep_what_it_implied():
    now = presets.resolve("baae", ["--paired_noise"])
    assert (now.fit.probe_samples, now.scoring.linear_samples) == (20, 0)
    old = presets.resolve("baae", [f"--flagfile={ROOT / 'tests/stored/format-2/flags.cfg'}"])
    assert (old.fit.probe_samples, old.scoring.linear_samples) == (0, 1000)


def test_helpfull_lists_in_groups_the_flags_that_can_act(capsys):
    def listed(*arguments):
        with pytest.raises(SystemExit):
            zsl.dispatch(["train", "--method=baae", "--helpfull", *arguments])
        text = capsys.readouterr().out
        assert "\nBAAE\n  --visual_alignment_weight=1.0" in text
        return set(re.findall(r"^  --(\w+)", text, re.MULTILINE))

    idle = {"image_encoder", "prompt", "seen_test_share", "svm_penalty", "shrinkage", "text_weight"}
    assert not listed("--dataset=AWA2") & idle
    assert listed("--dataset=AWA2") >= {"image_embedding", "shots", "patience", "batch_size"}
    assert listed("--dataset=birds", "--classifier=svm", "--preset=tuned") >= idle


def test_no_command_imports_tensorflow_before_it_needs_it():
    modules = ", ".join(
        {f"common.commands.{e[0].split(':')[0].split('.')[0]}" for e in zsl.COMMANDS.values()}
    )
    program = f"import sys, {modules}; sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)
