"""Putting a finished policy on the Hugging Face Hub, when asked."""

from pathlib import Path

from huggingface_hub import HfApi, ModelCard, ModelCardData, get_token
from huggingface_hub.errors import HFValidationError
from huggingface_hub.utils import validate_repo_id

from lerobot_craft.errors import CraftError
from lerobot_craft.formats.runs import HISTORY_FILE, POLICY, RUN_FILE, History, RunRecord
from lerobot_craft.support.progress import say


def check_upload(repo_id: str) -> None:
    """Refuse a bad name or a missing token before training begins."""
    try:
        validate_repo_id(repo_id)
    except HFValidationError as error:
        raise CraftError(f"{repo_id!r} is not a Hub id. Give --push-to-hub as OWNER/NAME.") from error
    if get_token() is None:
        raise CraftError("--push-to-hub needs a Hub token. Run `hf auth login`, or set HF_TOKEN.")


def model_card(run: Path, repo_id: str) -> ModelCard:
    record = RunRecord.read(run / RUN_FILE)
    history = History.read(run / HISTORY_FILE)
    base_is_public = record.base and not Path(record.base).exists()  # A local path must not be published.
    base = record.base if base_is_public else None
    setting_rows = "".join(f"| {key} | {value} |\n" for key, value in record.recipe.items())
    data = ModelCardData(library_name="lerobot", pipeline_tag="robotics", tags=["lerobot", "craft"], base_model=base)
    return ModelCard(
        f"---\n{data.to_yaml()}\n---\n\n"
        f"# A {record.backbone} policy trained with {record.recipe['method']}\n\n"
        f"Trained with CRAFT for LeRobot on {record.episodes - len(record.held_out)} episodes. These are the averaged "
        f"weights at step {history.best_step} of {history.step}, chosen by `{record.select}`. "
        "This card reports no success rate: test the policy before you trust it with a robot.\n\n"
        f"With `lerobot_policy_craft` installed, give LeRobot's commands `--policy.path={repo_id}`.\n\n"
        f"| Setting | Value |\n|---|---|\n{setting_rows}"
    )


def upload(run: Path, repo_id: str) -> None:
    """Upload a run's policy into a new private repository, or into an existing one that holds no policy yet."""
    api = HfApi()
    try:
        full_id = api.create_repo(repo_id, private=True, exist_ok=True).repo_id
        if api.file_exists(full_id, "config.json"):
            raise CraftError(f"{full_id} already holds a model. Repeat the command with another --push-to-hub name.")
        card = str(model_card(run, full_id)).encode()
        api.upload_file(repo_id=full_id, path_in_repo="README.md", path_or_fileobj=card)
        api.upload_folder(repo_id=full_id, folder_path=run / POLICY)
    except OSError as error:
        raise CraftError(f"The upload failed: {error}. The policy is safe in {run}; repeat the command.") from error
    say(f"Uploaded to {full_id}.")
