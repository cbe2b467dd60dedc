"""A stand-in for the Hugging Face hub, which downloads into a real cache folder."""

import hashlib
import json
from pathlib import Path

import httpx
import huggingface_hub
import safetensors.torch


class FakeHub:
    def __init__(self, folder, monkeypatch):
        self.cache, self.revisions, self.main, self.requests = folder / "hub", {}, {}, []
        self.reachable = True
        monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "user-cache"))
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(self.cache))
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", self.download)

    def publish(self, repository, weights, file="model.safetensors", **configs):
        """Returns the digest of the weights. Each keyword is a JSON file."""
        content = safetensors.torch.save({key: values.contiguous() for key, values in weights.items()})
        digest = hashlib.sha256(content).hexdigest()
        files = {f"{name}.json": json.dumps(values).encode() for name, values in configs.items()}
        self.main[repository] = digest[:40]
        self.revisions[repository, digest[:40]] = files | {file: content}
        return digest

    def download(self, repository, file, revision=None):
        self.requests.append(file)
        if not self.reachable:
            raise ConnectionError("no route")
        commit, folder = (
            revision or self.main[repository],
            self.cache / f"models--{repository.replace('/', '--')}",
        )
        if revision is None:
            write(folder / "refs" / "main", commit.encode())
        if file not in self.revisions[repository, commit]:
            write(folder / ".no_exist" / commit / file, b"")
            response = httpx.Response(404, request=httpx.Request("HEAD", "https://hub.invalid"))
            raise huggingface_hub.errors.RemoteEntryNotFoundError("absent", response=response)
        return str(write(folder / "snapshots" / commit / file, self.revisions[repository, commit][file]))


def write(path: Path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path
