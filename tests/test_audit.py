import json
from collections import Counter

import numpy as np
import pytest
from helpers import PICK_AND_PLACE, edit_column, edit_json, run, snapshot, write_dataset

from lerobot_craft import CraftError, audit, collect


def listing(tmp_path, *lines):
    (path := tmp_path / "tasks.txt").write_text("\n".join(lines))
    return path


def test_the_json_document_of_a_text_file(tmp_path):
    path = listing(tmp_path, "put the cup on the mat", "", "put the pen in the tin", "dance")
    document = json.loads(run("craft", "audit", path, "--json").stdout)
    assert [(entry["text"], entry["skills"]) for entry in document["instructions"]] == [
        ("put the cup on the mat", [["pick", "cup"], ["place", "mat"]]),
        ("put the pen in the tin", [["pick", "pen"], ["place", "tin"]]),
        ("dance", None),
    ]
    assert document["undemonstrated"] == [[["pick", "cup"], ["place", "tin"]], [["pick", "pen"], ["place", "mat"]]]
    assert [(problem["episode"], "'dance'" in problem["message"]) for problem in document["problems"]] == [(None, True)]


def test_a_windows_file_gives_the_same_and_another_encoding_says_so(tmp_path):
    path = listing(tmp_path, "put the crème on the mat", "put the pen in the tin")
    clean, text = audit(path), path.read_text()
    path.write_text(text.replace("\n", "\r\n") + "\r\n\r\n", encoding="utf-8-sig", newline="")
    assert audit(path) == clean
    for encoding in ("utf-16", "cp1252"):
        path.write_text(text, encoding=encoding)
        with pytest.raises(CraftError, match="not UTF-8"):
            audit(path)


def test_instructions_stay_text_in_the_terminal(tmp_path):
    printed = run("craft", "audit", listing(tmp_path, "[/b] :cat: \x1b[2J", "open the [red]box")).stdout
    assert "[/b] :cat:" in printed and "[red]box" in printed and "\x1b" not in printed


def test_the_skills_file_round_trips_and_corrects(tmp_path):
    path = listing(tmp_path, 'Lege "die" Tasse auf die Matte', "put the pen in the tin", "put the biro on the matte")
    audit(path, write_skills=(skills := tmp_path / "skills.toml"))
    assert audit(path, skills=skills).undemonstrated == audit(path).undemonstrated
    with pytest.raises(CraftError, match="exists"):
        audit(path, write_skills=skills)
    text = skills.read_text().replace("[]  # Not split.", '[["pick", "Tasse"], ["place", "Matte"]]')
    skills.write_text(text.replace("[aliases]", '[aliases]\npen = ["Biro"]'))
    assert audit(path, skills=skills).undemonstrated == [(("pick", "tasse"), ("place", "tin"))]
    for broken, place in (
        (text + "oops", "line 1|end of document"),
        (text + 'x = ["pick"]', "instructions > x"),
        ("version = 2", "version"),
    ):
        skills.write_text(broken)
        with pytest.raises(CraftError, match=place):
            audit(path, skills=skills)


def test_it_says_what_the_data_can_teach(tmp_path):
    for lines, verdict in {
        ("Put the cup on the mat.", "move the cup onto the mat"): "cannot teach language",
        ("put the cup on the mat", "put the pen on the mat"): "swap",
        ("put the cup on the mat", "close the box"): "nothing to work with",
    }.items():
        assert verdict in audit(listing(tmp_path, *lines)).verdict


def test_the_fewest_recordings_over_several_datasets(tmp_path):
    counts = {"put the cup on the mat": 5, "put the pen on the mat": 1, "put the cup in the tin": 2}
    roots = [write_dataset(tmp_path / str(n), [(text, PICK_AND_PLACE)] * n) for text, n in counts.items()]
    result = audit(*roots)
    assert {s.skill.entity: s.executions for s in result.scarce_skills} == {"pen": 1, "tin": 2}
    added = Counter(skill.entity for row in result.to_record for skill in row.skills * row.episodes)
    assert (sum(row.episodes for row in result.to_record), added["pen"], added["tin"] >= 3) == (4, 4, True)


def test_it_finds_what_would_kill_a_run_and_changes_nothing(dataset_copy):
    assert [problem.episode for problem in audit(dataset_copy).problems] == [None]  # No rotation is ever commanded.
    edit_column(dataset_copy, "action", lambda rows: rows[2].__setitem__(1, np.nan))
    edit_column(dataset_copy, "timestamp", lambda rows: rows.__setitem__(rows.index(0.0, 1) + 5, 9.0))
    edit_json(dataset_copy / "meta/stats.json", lambda stats: stats["action"].pop("q01"))
    outside, wrist = sorted(dataset_copy.rglob("file-001.mp4"))
    outside.write_bytes(outside.read_bytes()[: outside.stat().st_size * 15 // 16])
    before = snapshot(dataset_copy)
    result = audit(dataset_copy)
    expected = [(0, "frame 2, dimension 1"), (1, "drift"), (47, "short"), (None, "delta_roll"), (None, "action q01")]
    assert [(p.episode, word in p.message) for p, (_, word) in zip(result.problems, expected, strict=True)] == [
        (episode, True) for episode, _ in expected
    ]
    assert (result.skip, snapshot(dataset_copy)) == ([0, 47], before)
    wrist.unlink()
    assert audit(dataset_copy).skip == [0, *range(40, 48)]


def test_it_warns_only_when_the_first_frame_gives_the_task_away(demonstrations, tmp_path):
    collect("pick-one", tmp_path / "confounded", scenes=6)
    for root, warned in ((tmp_path / "confounded", True), (demonstrations, False)):
        assert any("first frame" in problem.message for problem in audit(root).problems) == warned


def test_real_blank_instructions_are_named(outside_data):
    assert [problem.episode for problem in audit(outside_data / "franka_real").problems] == [9, 12]
