"""A guard on disk: JSON and safetensors, never a pickle.

`guard.json` names every other file by its content, and is replaced last, so a save is atomic.
"""

import hashlib
import json
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Any

import huggingface_hub
import safetensors.torch
import torch

from onfold.backbones.backbone import Backbone
from onfold.backbones.loading import quiet_transformers
from onfold.core.errors import ModelError, SettingsError, first_line
from onfold.core.files import check_folder, staged, write_json
from onfold.core.seeds import digest
from onfold.core.settings import build
from onfold.defenses.base import DEFENSES, Defense
from onfold.guard.stages import Policy, Stages

MANIFEST = "guard.json"
FORMAT_VERSION = 1
_OUR_FILES = re.compile(r"stages-[0-9a-f]{16}\.safetensors|model-[0-9a-f]{16}")


def save(backbone: Backbone, stages: Stages, folder: Path, with_model: bool) -> None:
    check_folder(folder, MANIFEST)
    if (folder / MANIFEST).exists() or (folder.exists() and folder.samefile(Path.cwd())):
        _write(backbone, stages, folder, with_model)
    else:
        with staged(folder) as partial:
            _write(backbone, stages, partial, with_model)


def find(target: Any) -> Path | None:
    """The folder of a saved guard, on disk or from the hub. None if `target` is something else."""
    if not isinstance(target, str | os.PathLike):
        return None
    folder = Path(target)
    if folder.is_dir():
        return folder if any(p.name == MANIFEST or _OUR_FILES.fullmatch(p.name) for p in folder.iterdir()) else None
    try:
        # A model that is already cached loads without waiting for the network.
        if isinstance(huggingface_hub.try_to_load_from_cache(os.fspath(target), "config.json"), str):
            return None
        huggingface_hub.hf_hub_download(os.fspath(target), MANIFEST)
    # Whatever went wrong, loading it as a model will say so.
    except Exception:
        return None
    return Path(huggingface_hub.snapshot_download(os.fspath(target)))


def load(folder: Path, model: Any, tokenizer: Any, device: str | None) -> tuple[Backbone, Stages]:
    """`model` stands in for the one that the guard names, if that has moved."""
    manifest = _read_manifest(folder)
    stages = _read_stages(folder, manifest)
    return _load_model(folder, manifest["model"], model, tokenizer, device), stages


def load_stages(folder: Path) -> Stages:
    return _read_stages(folder, _read_manifest(folder))


def pack(backbone: Backbone, stages: Stages) -> dict[str, bytes]:
    """A guard's files, with its model, for a machine that has neither."""
    with tempfile.TemporaryDirectory() as folder:
        _write(backbone, stages, Path(folder), with_model=True)
        files = (path for path in Path(folder).rglob("*") if path.is_file())
        return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def unpack(files: dict[str, bytes], device: str | None) -> tuple[Backbone, Stages]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name, content in files.items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        return load(Path(folder), None, None, device)


def identity(backbone: Backbone, stages: Stages) -> str:
    """A saved guard counts as it was saved, so that it matches its audits when a release adds a setting."""
    if saved := stages.saved:
        return digest([backbone.fingerprint, saved["stages"], saved["policy"], saved["tensors"]["sha256"]])
    tensors = hashlib.sha256(_serialise(stages)).hexdigest()
    return digest([backbone.fingerprint, stages.describe(), vars(stages.policy), tensors])


def _serialise(stages: Stages) -> bytes:
    tensors = {
        f"{name}/{key}": tensor.cpu().contiguous()
        for name, defense in stages.defenses.items()
        for key, tensor in defense.state_dict().items()
    }
    for name, defense in stages.defenses.items():
        # A vocabulary would drown guard.json, so layouts are kept here, as the bytes of their JSON.
        tensors[name] = torch.frombuffer(bytearray(json.dumps(defense.layout).encode()), dtype=torch.uint8)
    return safetensors.torch.save(tensors)


def _write(backbone: Backbone, stages: Stages, folder: Path, with_model: bool) -> None:
    content = _serialise(stages)
    checksum = hashlib.sha256(content).hexdigest()
    tensors = {"file": f"stages-{checksum[:16]}.safetensors", "sha256": checksum}
    with staged(folder / tensors["file"]) as partial:
        partial.write_bytes(content)
    # A model that came as an object has nowhere else to be loaded from.
    copy = f"model-{digest(backbone.fingerprint)[:16]}" if with_model or backbone.source is None else None
    if copy and not (folder / copy).exists():
        with staged(folder / copy) as partial, quiet_transformers():
            backbone.model.save_pretrained(partial)
            backbone.tokenizer.save_pretrained(partial)
    manifest = {
        "format": "onfold-guard",
        "format_version": FORMAT_VERSION,
        "model": {"source": None if copy else backbone.source, "copy": copy, "fingerprint": backbone.fingerprint},
        "notes": stages.notes,
        "policy": vars(stages.policy),
        "tensors": tensors,
        "stages": stages.describe(),
    }
    write_json(folder / MANIFEST, manifest | {"checksum": digest(manifest)})
    for path in folder.iterdir():
        if _OUR_FILES.fullmatch(path.name) and path.name not in (tensors["file"], copy):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def _damaged(folder: Path, cause: str) -> ModelError:
    return ModelError(f"The guard in {folder} is damaged: {cause}. Restore it from a copy, or fit it again.")


def _read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        version, checksum = int(manifest["format_version"]), manifest.pop("checksum", None)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise _damaged(folder, f"{MANIFEST} cannot be read ({first_line(error)})") from error
    if version > FORMAT_VERSION:
        raise ModelError(
            f"The guard in {folder} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade onfold."
        )
    if checksum != digest(manifest):
        raise _damaged(folder, f"{MANIFEST} was changed after it was saved")
    return manifest


def _read_stages(folder: Path, manifest: dict[str, Any]) -> Stages:
    tensors = _read_tensors(folder, manifest["tensors"])
    defenses = {stage["name"]: _rebuild(stage, tensors, folder) for stage in manifest["stages"]}
    stages = Stages(defenses, build(Policy, manifest["policy"]), tuple(manifest["notes"]))
    stages.saved.update(manifest)
    return stages


def _read_tensors(folder: Path, entry: dict[str, str]) -> dict[str, torch.Tensor]:
    path = folder / Path(entry["file"]).name
    if not path.is_file():
        raise _damaged(folder, f"{path.name} is missing")
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != entry["sha256"]:
        raise _damaged(folder, f"{path.name} does not match its checksum")
    return safetensors.torch.load(content)


def _rebuild(stage: dict[str, Any], tensors: dict[str, torch.Tensor], folder: Path) -> Defense:
    try:
        kind = DEFENSES[stage["name"]]
    except SettingsError as error:
        raise ModelError(
            f"The guard in {folder} uses the defense {stage['name']!r}. Upgrade onfold, or load the plugin that has it."
        ) from error
    defense = kind(build(kind.Settings, stage["settings"]), **json.loads(tensors[stage["name"]].numpy().tobytes()))
    prefix = f"{stage['name']}/"
    defense.load_state_dict(
        {key.removeprefix(prefix): value for key, value in tensors.items() if key.startswith(prefix)}
    )
    return defense


def _load_model(folder: Path, entry: dict[str, Any], model: Any, tokenizer: Any, device: str | None) -> Backbone:
    own_copy = model is None and entry["copy"]
    source = folder / Path(entry["copy"]).name if own_copy else entry["source"]
    try:
        backbone = Backbone.load(source if model is None else model, tokenizer, device)
    except ModelError as error:
        raise ModelError(f"{error} If the guard's model has moved, give its new place with --model.") from error
    if changed := [part for part, value in entry["fingerprint"].items() if backbone.fingerprint[part] != value]:
        raise ModelError(
            f"The model's {' and '.join(changed)} changed since the guard in {folder} was fitted. "
            "Fit the guard again, or give the original model with --model."
        )
    if own_copy:
        # So that saving this guard elsewhere takes the model along.
        backbone.source = None
    return backbone
