"""A table that was stored before a column was added."""

import pytest

from tokentilt.store import table_migrations, tables
from tokentilt.store.files import DamagedFileError


def test_it_opens_without_that_column_and_is_damaged_without_another(tmp_path):
    file, table = tmp_path / "skew.csv", tables.shaped("skew", [{"method": "lime", "share": 0.25}])
    tables.write_csv(file, table.drop(columns="blurred"))
    may_lack = table_migrations.added_columns(2, "skew")
    assert tables.read_csv(file, "skew", may_lack).equals(table)
    tables.write_csv(file, table.drop(columns="share"))
    with pytest.raises(DamagedFileError, match="share"):
        tables.read_csv(file, "skew", may_lack)
