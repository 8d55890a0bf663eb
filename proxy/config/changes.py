"""What differs between the settings in force and those of a file that was read again."""

from proxy.config.settings import ConfigError, Settings

_NEED_A_RESTART = ("server", "store")


def reloadable_changes(old: Settings, new: Settings) -> list[str]:
    """The sections that differ. Raises ConfigError, with each key, if a running instance cannot change one."""
    before = old.model_dump(by_alias=True)
    after = new.model_dump(by_alias=True)
    problems = [
        f"{section}.{key}: a change of this key needs a restart"
        for section in _NEED_A_RESTART
        for key, value in after[section].items()
        if value != before[section][key]
    ]
    if problems:
        raise ConfigError("\n".join(problems))
    return [section for section in after if after[section] != before[section]]
