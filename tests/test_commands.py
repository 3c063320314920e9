"""The command line from end to end."""

import json
import os
import platform
import shutil
import subprocess
import sys

import pytest
from helpers import edit_json, run, snapshot
from playwright.sync_api import expect

from lerobot_craft import CraftError, write_report
from lerobot_craft.cli import main, show
from lerobot_craft.commands import demo as demo_command
from lerobot_craft.formats.results import Collisions, Evaluation, Rate
from lerobot_craft.sim.benchmarks import builtin_names
from lerobot_craft.sim.interface import all_benchmarks, get_benchmark
from lerobot_craft.support.workers import workers

DEMO = ["demo", "--scenes", 3, "--steps", 20, "--trials", 1, "--json", "--out"]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo") / "out"
    assert json.loads(run("craft", *DEMO, out).stdout) == json.loads((out / "results.json").read_text())
    return out


def craft(monkeypatch, capsys, *args):
    monkeypatch.setattr(sys, "argv", ["craft", *map(str, args)])
    with pytest.raises(SystemExit) as stop:
        main()
    return stop.value.code, capsys.readouterr()


def test_the_demo_trains_three_methods_and_goes_on_where_it_stopped(demo):
    results = json.loads((demo / "results.json").read_text())
    assert list(results) == ["ft", "craft", "craft-plus"]
    for method, terms in zip(results, (1, 4, 6), strict=True):
        assert [results[method][key]["trials"] for key in ("demonstrated", "undemonstrated", "right_first_entity")] == [
            4,
            12,
            12,
        ]
        assert len(json.loads((demo / "runs" / method / "history.json").read_text())["losses"][0]) == 3 + terms
    before = snapshot(demo / "dataset") | snapshot(demo / "runs" / "ft")
    shutil.rmtree(demo / "runs" / "craft" / "evaluations")
    again = run("craft", *DEMO, demo)
    assert json.loads(again.stdout) == results and "Training" not in again.stderr and "Recording" not in again.stderr
    assert "seed was 0, now 1" in run("craft", *DEMO, demo, "--seed", 1, status=2).stderr
    assert snapshot(demo / "dataset") | snapshot(demo / "runs" / "ft") == before


def test_the_demo_with_three_operations(tmp_path, monkeypatch):
    monkeypatch.setattr(demo_command, "workers", lambda _: workers(1))
    monkeypatch.setattr(get_benchmark("pick-place-press"), "max_steps", 130)
    results = demo_command.demo(tmp_path, benchmark="pick-place-press", scenes=2, steps=2, trials=1)
    assert [(r.demonstrated.trials, r.undemonstrated.trials) for r in results.values()] == [(2, 6)] * 3
    assert "blue plate, red button" in (tmp_path / "report.html").read_text()


def test_the_report_in_chromium(demo, page, tmp_path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(shutil.copy(demo / "report.html", tmp_path / "alone.html").as_uri())
    expect(page.locator(".score")).to_have_count(3)
    expect(page.locator(".heat td")).to_have_count(48)
    for number in (0, 3):
        page.locator("nav button").nth(number).click()
        expect(page.locator("video:visible")).to_have_count(3)
        playing = (
            f"[...document.querySelectorAll('.take')[{number}].querySelectorAll('video')].every(v => v.currentTime > 0)"
        )
        page.wait_for_function(playing)
    assert page.evaluate("document.images[0].naturalWidth") > 0
    assert [url for url in requests if not url.startswith("data:")] == [page.url]


def test_a_report_keeps_text_as_text_and_compares_like_with_like(demo, page, tmp_path):
    name = "<img src=x onerror=boom()> $x^$"
    odd = shutil.copytree(demo / "runs" / "ft", tmp_path / name)
    page.goto(write_report([odd, demo / "runs" / "craft"], tmp_path / "report.html").as_uri())
    expect(page.locator(".score h3").first).to_contain_text(name)
    (tmp_path / "notes.html").write_text("mine")
    with pytest.raises(CraftError, match="not a CRAFT report"):
        write_report([odd], tmp_path / "notes.html")
    edit_json(next(odd.glob("evaluations/*.json")), lambda result: result.update(seeds=[9]))
    with pytest.raises(CraftError, match="different scenes"):
        write_report([odd, demo / "runs" / "craft"], tmp_path / "report.html")


def test_eval_takes_several_seeds_and_prints_one_document(trained, monkeypatch, capsys):
    options = ["eval", trained / "policy", "--benchmark", "pick-one", "--trials", 1, "--seeds", 3, 4]
    status, printed = craft(monkeypatch, capsys, *options, "--json")
    result = json.loads(printed.out)
    assert (status, result["seeds"], result["demonstrated"]["trials"]) == (0, [3, 4], 10)
    assert "purple cube" in craft(monkeypatch, capsys, *options[:-1])[1].out


def test_eval_prints_collisions_and_wordings_where_the_result_has_them(capsys):
    half = Rate(successes=1, trials=2)
    rates = dict.fromkeys(["demonstrated", "undemonstrated", "right_first_entity"], half)
    result = Evaluation.model_construct(method="ft", combinations=[], outcomes={}, **rates)
    show.evaluation(result)
    plain = capsys.readouterr().out
    assert "obstacle" not in plain and "Wording" not in plain

    result.collisions = Collisions(demonstrated=half, undemonstrated=Rate(successes=3, trials=4))
    result.wordings = {"{0} in the {1}": Rate(successes=4, trials=5)}
    show.evaluation(result)
    printed = " ".join(capsys.readouterr().out.split())
    assert "Undemonstrated 75% (3/4;" in printed and "{0} in the {1} 80% (4/5;" in printed


def test_collect_names_the_datasets_that_it_wrote(tmp_path, monkeypatch, capsys):
    options = ["--out", tmp_path / "data", "--scenes", 1, "--image-size", 16, "--without", "all"]
    status, printed = craft(monkeypatch, capsys, "collect", "so101", *options)
    named = [line.strip() for line in printed.out.splitlines() if line.startswith(" ")]
    assert (status, len(named)) == (0, 3)
    assert set(named) == set(map(str, (tmp_path / "data").iterdir()))


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("train nowhere --out OUT", "no dataset at nowhere"),
        ("train RUN --out OUT", "meta/info.json"),
        ("train DATA --out OUT --backbone pi5", "Did you mean 'pi05'"),
        ("train DATA --out OUT --method best", "craft, craft-plus, ft"),
        ("train DATA --out OUT --steps 0", "steps cannot be 0"),
        ("train DATA --out OUT --set learningrate=1", "Did you mean 'learning_rate'"),
        ("train DATA --out OUT --set tiny=1", "own option"),
        ("train DATA --out OUT --adapt lora", "random weights"),
        ("train DATA --out OUT --camera top", "image, image2"),
        ("train DATA --out OUT --skip 99", "no episode 99"),
        ("train DATA --out OUT --select best", "Unknown benchmark"),
        ("train DATA --out OUT --labels nowhere.json", "Cannot read nowhere.json"),
        ("train DATA --out OUT --backbone pi0 --base RUN/policy", "type 'craft', not 'pi0'"),
        ("train DATA --out DATA", "already holds other files"),
        ("collect pick-plaice --out OUT", "Did you mean 'pick-place'"),
        ("collect pick-place --out OUT --scenes 0", "at least 1 scene"),
        ("collect pick-place --out OUT --seed -1", "0 or more"),
        ("demo --out RUN", "already holds other files"),
        ("demo --out OUT --trials 0", "--trials cannot be 0"),
        ("eval DATA", "no run or LeRobot policy"),
        ("eval RUN --seeds 1 1", "all different"),
        ("report RUN --out OUT", "has not been evaluated"),
        ("segment DATA --out OUT --server http://127.0.0.1:1/v1", "needs --vlm"),
        ("reproduce mian --out OUT", "Did you mean 'main'"),
        ("reproduce main --out OUT --method crafty", "Did you mean 'craft'"),
        ("reproduce main --out OUT --trials 0", "--trials cannot be 0"),
        ("reproduce main --out OUT --seeds 1 1", "all different"),
        ("reproduce main --out OUT --set adapt=lora", "itself"),
        ("reproduce main --out OUT --base nowhere", "no run or LeRobot policy"),
        ("reproduce objectives --out OUT --policy RUN", "takes no --policy"),
        ("reproduce libero-goal --out OUT", "`libero` extra"),
        ("guide RUN RUN --out OUT", "not vision-only"),
        ("collect pick-place --out OUT --teleop joystick", "keyboard, spacemouse"),
        ("eval RUN --benchmark pick-place-joints", "an action of 8"),
        ("train DATA --out OUT --backbone groot --tiny --set shared_prefix=true", "cannot be changed"),
        ("bench --only trian", "train/, infer/"),
        ("bench --size huge", "small, large"),
        ("bench --only sim/", "libero extra"),
        ("audit nowhere.txt", "nowhere.txt"),
    ],
)
def test_bad_input_exits_with_2_names_the_cause_and_writes_nothing(
    args, message, demonstrations, trained, tmp_path, monkeypatch, capsys
):
    places = {"DATA": demonstrations, "RUN": trained, "RUN/policy": trained / "policy", "OUT": tmp_path / "out"}
    status, printed = craft(monkeypatch, capsys, *(places.get(arg, arg) for arg in args.split()))
    assert status == 2 and message in printed.err
    assert not list(tmp_path.iterdir())


def test_the_help_lists_the_commands_in_the_order_of_work_and_every_benchmark(monkeypatch, capsys):
    listing = craft(monkeypatch, capsys, "--help")[1].out.partition("Commands:\n")[2]
    commands = " ".join(line.split()[0] for line in listing.splitlines())
    assert commands.startswith("demo collect audit segment review preview train probe eval report trials")
    assert builtin_names() == list(all_benchmarks())


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
def test_only_commands_that_train_or_time_tune_the_allocator(monkeypatch, capsys, tmp_path):
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "4096")
    craft(monkeypatch, capsys, "audit", tmp_path / "nowhere.txt")
    assert "MALLOC_TRIM_THRESHOLD_" not in os.environ
    craft(monkeypatch, capsys, "demo", "--out", tmp_path / "out", "--trials", 0)
    assert os.environ["MALLOC_TRIM_THRESHOLD_"] == str(2**30)
    assert os.environ["MALLOC_MMAP_THRESHOLD_"] == "4096"


def test_the_light_commands_never_import_pytorch(demonstrations, demo, tmp_path):
    script = (
        "import sys, lerobot_craft as craft, lerobot_craft.cli\n"
        "assert 'numpy' not in sys.modules\n"
        "data, run, out = sys.argv[1:]\n"
        "craft.audit(data), craft.segment(data, out + '/labels.json')\n"
        "craft.write_report([run], out + '/report.html')\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, demonstrations, demo / "runs" / "ft", tmp_path], check=True)


def test_the_gpu_check_needs_neither_datasets_nor_av_nor_mujoco():
    script = (
        "import sys; sys.modules.update(datasets=None, av=None, mujoco=None); import lerobot_craft.cli as c; c.main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", script, "gpu-check", "--tiny", "--json"], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    rows = json.loads(result.stdout)
    assert [(row["samples"], row["failures"]) for row in rows] == [(32, [])] * 8
