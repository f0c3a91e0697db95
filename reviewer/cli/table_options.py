"""The options that `import` and `kappa` share."""

from typing import Any

import click

from reviewer.cli.options import CRITERION_NAME_TYPE, combine_options, parse_comma_list
from reviewer.core.errors import make_unknown_name_error
lazy from reviewer.formats.tables.column_mapping import ColumnMapping
lazy from reviewer.formats.tables.column_names import COLUMN_NAMES_BY_ROLE


def parse_key_value_pairs(
    _context: click.Context, option: click.Parameter, values: tuple[str, ...]
) -> dict[str, str]:
    if any("=" not in pair for pair in values):
        raise click.BadParameter(f"Write it as {option.metavar}.")
    # A value in a file may contain "=", as the verdict `A=B` does, and so may a field name.
    split = str.rpartition if option.name == "value_map" else str.partition
    return {key.strip(): value.strip() for key, _, value in (split(pair, "=") for pair in values)}


table_options = combine_options(
    click.option("--raters", metavar="A,B", multiple=True, callback=parse_comma_list,
                 help="The raters: their columns, sheets or names."),
    click.option("--judge", "judges", metavar="COLUMN", multiple=True, callback=parse_comma_list,
                 help="A judge: its column, sheet or name."),
    click.option("--criterion", type=CRITERION_NAME_TYPE, default="",
                 help="The criterion to read, or that of a table that names none."),
    click.option("--map", "fields_by_role", metavar="ROLE=FIELD", multiple=True,
                 callback=parse_key_value_pairs,
                 help="Name the id, input, output, messages, rater or value field. Nested: a.b.0."
                 " A composite key: id=A+B."),
    click.option("--value", "value_map", metavar="FROM=TO", multiple=True, callback=parse_key_value_pairs,
                 help="Read the value FROM as TO."),
    click.option("--missing", "missing_values", metavar="CODE", multiple=True, callback=parse_comma_list,
                 help="A value that means no answer."),
    click.option("--records", "records_path", metavar="PATH", default="",
                 help="Where the rows are: a path in a JSON wrapper, or a sheet."),
    click.option("--selection", type=click.Choice(["random", "targeted"]),
                 help="How the labelled traces were chosen: at random, or by hand or by a filter."),
)  # fmt: skip


def pop_column_mapping(options: dict[str, Any]) -> ColumnMapping:
    """Remove the options that are named after a field of `ColumnMapping`, and return them as one."""
    mapping = ColumnMapping(
        **{name: options.pop(name) for name in ColumnMapping.__struct_fields__ if name in options}
    )
    for role in mapping.fields_by_role.keys() - COLUMN_NAMES_BY_ROLE.keys():
        raise make_unknown_name_error("role", role, COLUMN_NAMES_BY_ROLE).prepend_location("--map")
    return mapping
