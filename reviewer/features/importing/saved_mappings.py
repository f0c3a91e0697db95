"""Remember the mapping of each file shape, for later files with the same fields."""

import shlex

import msgspec
from msgspec.structs import replace

from reviewer.formats.tables.column_mapping import ColumnMapping
from reviewer.formats.tables.column_names import is_known_column_name
from reviewer.store.database import Database, read_property, write_property

_MAPPINGS_PROPERTY = "import_mappings"
_MAX_MAPPING_COUNT = 100


class SavedMappings:
    """The mappings that a project has saved, by the hash of a file's field names."""

    def __init__(self, db: Database) -> None:
        self.db = db
        self.mappings = msgspec.convert(read_property(db, _MAPPINGS_PROPERTY) or {}, dict[str, ColumnMapping])

    def apply(self, shape: str, mapping: ColumnMapping) -> ColumnMapping:
        """Return the mapping saved for `shape`, or `mapping` if there is none or it names anything itself."""
        saved_mapping = self.mappings.get(shape)
        if saved_mapping is None or replace(_drop_file_options(mapping), criterion="") != ColumnMapping():
            return mapping
        return replace(
            saved_mapping,
            raters=mapping.raters or saved_mapping.raters,
            judges=mapping.judges or saved_mapping.judges,
            criterion=mapping.criterion or saved_mapping.criterion,
            default_author=mapping.default_author,
            run=mapping.run,
            allow_repeats=mapping.allow_repeats,
        )

    def save(self, shape: str, mapping: ColumnMapping) -> None:
        mapping = _drop_file_options(mapping)
        if shape and mapping not in (ColumnMapping(), self.mappings.get(shape)):
            self.mappings = dict([*self.mappings.items(), (shape, mapping)][-_MAX_MAPPING_COUNT:])
            write_property(self.db, _MAPPINGS_PROPERTY, msgspec.to_builtins(self.mappings))


def describe_saved_mapping(mapping: ColumnMapping) -> str:
    arguments = shlex.join(_drop_file_options(mapping).to_arguments())
    return f"Read like an earlier file with these fields: {arguments}. Give other options to change that."


def _drop_file_options(mapping: ColumnMapping) -> ColumnMapping:
    """Return `mapping` without the options that are about one file's content, and not about its shape.

    That a column with a generic name, such as `label`, is a judge's says nothing about the next file.
    """
    return replace(
        mapping,
        raters=tuple(name for name in mapping.raters if not is_known_column_name(name)),
        judges=tuple(name for name in mapping.judges if not is_known_column_name(name)),
        default_author="",
        run="",
        allow_repeats=False,
    )
