import pytest

from beamload.transforms.options.pushdown import IN_BIGQUERY
from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.records.errors import UsageError
from beamload.transforms.warehouses.bigquery.source_formats import SourceFormat
from beamload.transforms.warehouses.teradata.sampling import check_reading


class WithANewOption(ReadOptions):
    trim: bool = True


@pytest.mark.parametrize("check", [check_reading, lambda r: SourceFormat.of(["gs://b/a.csv"], r)])
def test_an_option_that_a_warehouse_was_not_taught_is_refused(check):
    check(WithANewOption.of(trim=True, schema="a:INT64", if_no_files="skip", split_size=9))
    with pytest.raises(UsageError, match="--trim"):
        check(WithANewOption.of(trim=False))


def test_the_options_that_warehouses_take_exist():
    assert {*IN_BIGQUERY} <= {*ReadOptions.names()}
