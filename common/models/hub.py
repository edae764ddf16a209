"""A model's names, and its commit in the local copy of the hub or on the hub itself. None of it needs torch."""

import json
import logging
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

ADAPTER_CONFIG = "adapter_config.json"
_HUB_TIMEOUT = 3  # seconds
_RENAMED = {"openai-community/gpt2": "gpt2", "distilbert/distilgpt2": "distilgpt2"}


def official_name(name: str) -> str:
    """The folder or the hub name that a TransformerLens alias stands for."""
    return name if Path(name).is_dir() else _aliases().get(name, name)


def canonical_name(name: str) -> str:
    """One spelling for all names of a model."""
    official = str(Path(name).resolve()) if Path(name).is_dir() else official_name(name).casefold()
    return _RENAMED.get(official, official)


def may_be_same_model(one: str, other: str) -> bool:
    """A folder, or a name with no owner, is taken for any owner's model of that name."""
    if canonical_name(one) == canonical_name(other):
        return True
    if all("/" in name and not Path(name).is_dir() for name in (one, other)):
        return False
    ones, others = ({Path(name).name.casefold(), Path(canonical_name(name)).name.casefold()} for name in (one, other))
    return bool(ones & others)


@cache
def _aliases() -> dict[str, str]:
    """From TransformerLens's own table. Importing it would take seconds."""
    table = distribution("transformer-lens").locate_file(
        "transformer_lens/tools/model_registry/data/model_aliases.json"
    )
    return {
        alias: name
        for name, aliases in json.loads(Path(str(table)).read_bytes())["aliases"].items()
        for alias in aliases
    }


def commit_of(name: str, revision: str | None) -> str | None:
    """None for a folder, and for a model that has not been downloaded."""
    snapshot = snapshot_of(name, revision)
    return snapshot.name if snapshot else None


def snapshot_of(name: str, revision: str | None) -> Path | None:
    """The local copy's folder."""
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir():
        return None
    try:
        config = try_to_load_from_cache(name, "config.json", revision=revision)
    except ValueError:  # not a hub name
        return None
    return Path(config).parent if isinstance(config, str) else None


def newest_commit(name: str, revision: str | None) -> str | None:
    """The commit that loading a downloaded model would use: the hub's, or without an answer the local copy's.

    It fetches nothing. A newer config with no weights beside it would keep the model from loading offline.
    """
    local = commit_of(name, revision)
    if local in (None, revision):
        return local
    try:
        return _commit_on_hub(name, revision) or local
    except Exception:  # the errors of its HTTP client have no base in common with its own
        return local


def is_hub_down(name: str, revision: str | None) -> bool:
    """Ask once whether it fails to answer for this model, or is too busy."""
    try:
        if not Path(name).is_dir():
            _commit_on_hub(name, revision)
    except Exception as error:
        return (status := _status(error)) is None or _is_passing(status)
    return False


def _commit_on_hub(name: str, revision: str | None) -> str | None:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    logger = logging.getLogger("huggingface_hub")
    level = logger.level
    logger.setLevel(logging.CRITICAL)  # it would print the hub's advice to log in, on every command
    try:
        url = hf_hub_url(name, "config.json", revision=revision)
        return get_hf_file_metadata(url, timeout=_HUB_TIMEOUT).commit_hash
    finally:
        logger.setLevel(level)


def hub_fault(error: BaseException, revision: str | None = None) -> str | None:
    """Say why a download failed and what to do, if the error came from the hub."""
    from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError, RevisionNotFoundError

    cause: BaseException | None = error
    while cause is not None:
        status = _status(cause)
        if isinstance(cause, GatedRepoError):
            return "it is gated. Accept its terms on huggingface.co and set HF_TOKEN."
        if isinstance(cause, RevisionNotFoundError):
            return f"it has no revision '{revision}'. Check --revision." if revision else "it has no such revision."
        if status == 403:
            return "the hub denies access to it (403). Check that your token may read it, and gated repositories too."
        if status in (401, 404):
            return "the hub has no such model, or it is private. Check the name and the revision, or set HF_TOKEN."
        if status == 429:
            return "the hub has had too many requests from here (429). Try again in some minutes, or set HF_TOKEN."
        if status and _is_passing(status):
            return f"the hub is failing ({status}), and there is no whole local copy. Try again later."
        if isinstance(cause, LocalEntryNotFoundError) and not hasattr(cause.__cause__, "response"):
            return "it is not in the local cache and the hub cannot be reached. Connect, or name a local folder."
        cause = cause.__cause__ or cause.__context__
    return None


def _status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _is_passing(status: int) -> bool:
    return status in (408, 429) or status >= 500


def base_of(folder: Path) -> tuple[str, str | None] | None:
    """The name and revision of the model that the folder's adapter is for, unless the folder holds that too."""
    if (folder / "config.json").is_file() and any(folder.glob("model*.safetensors")):
        return None
    try:
        config = json.loads((folder / ADAPTER_CONFIG).read_bytes())
        return str(config["base_model_name_or_path"]), config.get("revision")
    except (OSError, ValueError, LookupError, TypeError):
        return None
