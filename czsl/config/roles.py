"""What a key does not decide. Each field of a run's settings says so in its own annotation."""

from collections.abc import Iterator
from enum import Flag, auto

from czsl.config.validation import Settings


class Role(Flag):
    RESUME = auto()  # it may change when a run is resumed
    EVALUATE = auto()  # it may change when a checkpoint is evaluated
    UNLISTED = auto()  # it does not tell one method from another, in a table or a reproduction's hash
    BY_CONTENT = auto()  # it says where something lies, which is then recognised by its content
    LOCAL = auto()  # it says where czsl writes, what it deletes or what it trusts, so no stored config sets it

    INCIDENTAL = RESUME | UNLISTED
    MACHINE = RESUME | EVALUATE | UNLISTED


class Keys:
    """The roles of keys inside a section whose class is elsewhere, such as the options of a backbone."""

    def __init__(self, **roles: Role) -> None:
        self.roles = roles


def keys_with(role: Role, schema: type[Settings]) -> tuple[str, ...]:
    """The dotted keys that have `role`. A section stands for all its keys."""
    return tuple(key for key, roles in _roles(schema, "") if role in roles)


def is_among(key: str, keys_or_sections: tuple[str, ...]) -> bool:
    return any(key == name or key.startswith(f"{name}.") for name in keys_or_sections)


def _roles(schema: type[Settings], prefix: str) -> Iterator[tuple[str, Role]]:
    for name, field in schema.model_fields.items():
        for note in field.metadata:
            if isinstance(note, Role):
                yield prefix + name, note
            elif isinstance(note, Keys):
                yield from ((f"{prefix}{name}.{key}", roles) for key, roles in note.roles.items())
        if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
            yield from _roles(field.annotation, f"{prefix}{name}.")
