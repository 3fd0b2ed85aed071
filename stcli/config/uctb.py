"""The translation of UCTB's YAML files, which stcli reads unchanged."""

import logging
from collections.abc import Callable

from stcli.data.catalog import find_uctb_entry
from stcli.data.settings import SeriesReaderConfig, SourceSettings
from stcli.errors import InputError
from stcli.settings import ConfigValue, RawConfig, Settings, setting

_NO_EFFECT = "Accepted from UCTB's files. Has no effect, there or here."

log = logging.getLogger(__name__)


class UctbSettings(Settings):
    """The keys of UCTB's files that change no forecast."""

    group: str | None = setting(None, "A label, stored with the run.")
    mark: str | None = setting(None, "A label, stored with the run.")
    model_version: str | None = setting(None, "A label, stored with the run.")
    train: bool = setting(True, "UCTB's switch. To score without training, use `stcli evaluate`.")
    build_transfer: bool | None = setting(None, _NO_EFFECT)
    temporal_gal_units: int | None = setting(None, _NO_EFFECT)
    temporal_gal_num_heads: int | None = setting(None, _NO_EFFECT)
    temporal_gal_layers: int | None = setting(None, _NO_EFFECT)


def infer_model_name(raw: RawConfig) -> str | None:
    """Return the model of a YAML without a `model` key: `st_method` implies STMeta."""
    return "STMeta" if "st_method" in raw else None


def translate_source(raw: RawConfig, read_builtin_data: Callable[[str], RawConfig]) -> RawConfig:
    """Turn `dataset` and `city` into a catalog `source`, with the reader keys of that entry's built-in YAML."""
    source = SourceSettings.from_raw(raw)
    if source.file or not (source.dataset or source.city):
        return raw
    name = find_uctb_entry(source.dataset, source.city).name
    reader_keys = {key: item for key, item in read_builtin_data(name).items() if key in SeriesReaderConfig.model_fields}
    return reader_keys | raw | {"source": ConfigValue(name, raw["dataset" if source.dataset else "city"].source)}


def check_train_switch(raw: RawConfig) -> None:
    """Raise `InputError` if `train` is false, which in UCTB means to score a stored model."""
    if not UctbSettings.from_raw(raw).train:
        raise InputError(
            f"train is false (from {raw['train'].source}). To score a finished run, use `stcli evaluate`; "
            "to train, add -p train:true."
        )


def warn_of_merge_index(source: SourceSettings, merge_index: int, slot_minutes: int) -> None:
    """Warn if a `MergeIndex` from a UCTB file meets data that is coarser than UCTB assumes."""
    if (source.dataset or source.city) and merge_index > 1 and slot_minutes > 5:
        log.warning(
            f"UCTB's MergeIndex values assume five-minute files. This one has {slot_minutes}-minute slots, "
            f"so MergeIndex:{merge_index} makes them {merge_index * slot_minutes} minutes long."
        )
