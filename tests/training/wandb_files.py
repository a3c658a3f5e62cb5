"""Reads what wandb recorded offline, and keeps wandb away from the home folder and the machine."""

import json
import struct
from typing import NamedTuple

BLOCK, HEADER = 32768, 7  # of LevelDB's log format, which .wandb files have
ENDS_RECORD = (1, 4)


def private_environment(folder):
    places = {f"WANDB_{kind}_DIR": str(folder / "wandb-home") for kind in ("CONFIG", "CACHE", "DATA")}
    probes = {f"WANDB__DISABLE_{kind}": "true" for kind in ("STATS", "META", "MACHINE_INFO")}
    return places | probes | {"NETRC": str(folder / "netrc")}


class Recording(NamedTuple):
    id: str
    group: str
    config: dict
    rows: list[dict]
    summary: dict
    exit_code: int


def recordings(run_folder):
    return [_read(path) for path in sorted(run_folder.glob("wandb/offline-run-*/*.wandb"))]


def _read(path):
    by_kind = {}
    for record in _records(path.read_bytes()):
        kind = record.WhichOneof("record_type")
        by_kind.setdefault(kind, []).append(getattr(record, kind))
    (run,), (end,) = by_kind["run"], by_kind["exit"]
    rows = [_values(row.item) for row in by_kind.get("history", [])]
    summary = _values(item for change in by_kind.get("summary", []) for item in change.update)
    return Recording(run.run_id, run.run_group, _values(run.config.update), rows, summary, end.exit_code)


def _values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def _records(data):
    from wandb.proto.wandb_internal_pb2 import Record

    place, content = HEADER, b""
    while place + HEADER <= len(data):
        if (left := BLOCK - place % BLOCK) < HEADER:
            place += left
            continue
        _, length, kind = struct.unpack_from("<IHB", data, place)
        content += data[place + HEADER : place + HEADER + length]
        place += HEADER + length
        if kind in ENDS_RECORD:
            yield Record.FromString(content)
            content = b""
