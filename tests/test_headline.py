"""The product's claim, small: from person-like recordings, `craft-plus` follows new instructions and `ft` does not."""

from lerobot_craft import collect, evaluate, train
from lerobot_craft.sim.benchmarks.pick_place import PickPlace


def test_craft_plus_does_new_combinations_and_plain_fine_tuning_does_not(tmp_path):
    collect(PickPlace.name, tmp_path / "data", scenes=25)
    results = {}
    for method in ("ft", "craft-plus"):
        train(tmp_path / "data", tmp_path / method, method=method, steps=700, seed=0, select="last")
        results[method] = evaluate(tmp_path / method / "policy", trials=4)
    assert results["ft"].demonstrated.share >= 0.5  # Or its failure would say nothing about new combinations.
    assert results["ft"].undemonstrated.share <= 0.15
    assert results["craft-plus"].undemonstrated.share >= 0.5
