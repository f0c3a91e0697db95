"""Build minimal XLSX files."""

import io
import zipfile
from string import ascii_uppercase

_NAMESPACE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def build_xlsx(sheets, extra_rows=""):
    """Return a workbook with the rows of each of `sheets`, by name. `extra_rows` is XML for the first."""

    def format_row(number, cells):
        cell_elements = (
            f'<c r="{letter}{number}" t="inlineStr"><is><t>{cell}</t></is></c>'
            for letter, cell in zip(ascii_uppercase, cells, strict=False)
        )
        return f'<row r="{number}">{"".join(cell_elements)}</row>'

    def format_relationship(relationship_id, kind, target):
        return f'<Relationship Id="{relationship_id}" Type="{_NAMESPACE}/{kind}" Target="{target}"/>'

    buffer = io.BytesIO()
    names_by_id = dict(enumerate(sheets, 1))
    sheet_elements = "".join(
        f'<sheet name="{name}" sheetId="{sheet_id}" r:id="r{sheet_id}"/>'
        for sheet_id, name in names_by_id.items()
    )
    relationships = "".join(
        format_relationship(f"r{sheet_id}", "worksheet", f"worksheets/{sheet_id}.xml")
        for sheet_id in names_by_id
    )
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
        root_relationship = format_relationship("r", "officeDocument", "xl/workbook.xml")
        archive.writestr("_rels/.rels", f"<Relationships>{root_relationship}</Relationships>")
        archive.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns:r="{_NAMESPACE}"><sheets>{sheet_elements}</sheets></workbook>',
        )
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{relationships}</Relationships>")
        for sheet_id, name in names_by_id.items():
            rows = "".join(format_row(number, cells) for number, cells in enumerate(sheets[name], 1))
            rows += extra_rows if sheet_id == 1 else ""
            archive.writestr(
                f"xl/worksheets/{sheet_id}.xml", f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
            )
    return buffer.getvalue()
