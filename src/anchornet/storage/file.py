"""The model file: safetensors holding named tensors, a JSON record, a version and a checksum. Nothing in it runs."""

import hashlib
import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from anchornet.data.io import targets
from anchornet.errors import InputError
from anchornet.runtime import replacing
from anchornet.training.methods import Method

VERSION = 3
MAX_BYTES, MAX_RECORD_BYTES = 2**31, 2**26
MAX_HOLLOW = 2**24  # cells in an empty tensor's other sides. They take no room in the file, but would in its use


def write(path: str | os.PathLike[str], record: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    targets.check_replaceable(path, targets.MODEL)
    text = np.frombuffer(json.dumps(record, default=np.generic.item).encode(), np.uint8)
    contents = {name: tensor.detach().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
    contents["record"] = torch.from_numpy(text.copy())
    if len(text) > MAX_RECORD_BYTES or sum(tensor.nbytes for tensor in contents.values()) > MAX_BYTES - 2**20:
        raise InputError(
            f"The model is larger than a model file may be ({MAX_BYTES >> 30} GB). Use fewer members or draws."
        )
    metadata = {"format": "anchornet", "version": str(VERSION), "sha256": _checksum(contents)}
    with replacing(path) as temporary:
        temporary.write_bytes(save(contents, metadata))


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The record, with the file's format under "version", and the tensors."""
    file, readable = Path(path).expanduser(), [str(number) for number in range(1, VERSION + 1)]
    try:
        with file.open("rb") as stream:
            head = stream.read(256)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if b'"format":"anchornet"' not in head:
        raise InputError(
            f"{path} is not an anchornet model file, or is truncated to almost nothing. "
            "Give one that save or --out wrote."
        )
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than a model file may be ({MAX_BYTES >> 30} GB).")
    try:
        with safe_open(file, "pt") as opened:
            metadata = opened.metadata() or {}
            version = metadata.get("version", "")
            if version.isdecimal() and version not in readable:
                raise InputError(
                    f"{path} has format version {version[:20]}, and this anchornet reads up to {VERSION}. "
                    "A newer format needs a newer anchornet."
                )
            tensors = {name: opened.get_tensor(name).clone() for name in opened.keys()}  # noqa: SIM118
        intact = version in readable and metadata.get("sha256") == _checksum(tensors)
    except (SafetensorError, RuntimeError, TypeError) as error:
        raise InputError(f"{path} is truncated or its header was altered: {error}.") from error
    if not intact:
        raise InputError(f"{path} was altered or damaged after it was saved: its checksum does not match.")
    try:
        if any(not own.numel() and math.prod(filter(None, own.shape)) > MAX_HOLLOW for own in tensors.values()):
            raise ValueError("an empty tensor claims a vast shape")
        text = tensors.pop("record")
        if text.nbytes > MAX_RECORD_BYTES:
            raise ValueError("its record is too large")
        return json.loads(text.numpy().tobytes()) | {"version": int(version)}, tensors
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not a valid model file: {error}.") from error


def _checksum(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        array = tensors[name].numpy()
        digest.update(f"{name} {array.dtype} {list(array.shape)}\n".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def check_keeps_rows(method: Method, keep_rows: bool, *, by_stage: bool) -> None:
    if not isinstance(keep_rows, bool | np.bool_):
        raise InputError(f"keep_rows must be True or False, not {keep_rows!r:.60}.")
    if method.predictor.keeps_rows and not keep_rows:
        raise InputError(
            f"The method {method.name!r} predicts from its training rows, so its file would give them away. If that "
            "is acceptable, save it with keep_rows=True."
        )
    if by_stage and not keep_rows:
        raise InputError(
            "With effort='best' a fit may predict from its nearest training rows, so its file would give them away. If "
            "that is acceptable, save it with keep_rows=True. If not, fit with the method's option neighbours=False."
        )
