"""Importing this cuts the two costs that outweigh the training of a miniature.

Hydra reads and merges czsl's own config files once per process. Overrides are still applied every time, and a search
path with any other folder is never cached. A run's intervals come from a few resamples, unless a test asks for the
`all_resamples` fixture.
"""

import pickle

from hydra._internal.config_repository import ConfigRepository

from czsl.config.composition import CONFIG_DIR, OverlayLoader
from czsl.evaluation import metrics, paired  # noqa: F401  (paired takes the full number first)

ALL_RESAMPLES = metrics.BOOTSTRAP_RESAMPLES
_load, _merge = ConfigRepository.load_config, OverlayLoader._compose_config_from_defaults_list
_pickled = {}


def _once(repository, key, compute):
    """Each caller gets a copy of its own, as Hydra changes what it is given."""
    sources = tuple((source.scheme(), source.path) for source in repository.get_sources())
    if any(scheme == "file" and path != str(CONFIG_DIR) for scheme, path in sources):
        return compute()
    if (sources, key) not in _pickled:
        _pickled[sources, key] = pickle.dumps(compute())
    return pickle.loads(_pickled[sources, key])


def _cached_load(repository, config_path):
    return _once(repository, config_path, lambda: _load(repository, config_path))


def _cached_merge(loader, defaults, repo):
    files = tuple((default.config_path, default.package) for default in defaults)
    key = files, loader._typed.get("recipe"), loader._typed.get("budget")
    config, loader._found = _once(repo, key, lambda: (_merge(loader, defaults, repo), loader._found))
    return config


ConfigRepository.load_config = _cached_load
OverlayLoader._compose_config_from_defaults_list = _cached_merge
metrics.BOOTSTRAP_RESAMPLES = 20
