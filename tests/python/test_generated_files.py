import pytest

from packlane import _core
from tools.codegen import architectures_table, encodings_table, option_types


def test_the_table_of_types_is_current():
    if not any(entry["has_kernels"] for entry in _core.formats()):
        pytest.skip("this build has no tuned kernels")
    page = encodings_table.PAGE.read_text()
    assert f"\n\n{encodings_table.table()}\n" in page, "run: python -m tools.codegen.encodings_table"


def test_the_table_of_architectures_is_current():
    page = architectures_table.PAGE.read_text()
    assert f"\n\n{architectures_table.table()}\n" in page, "run: python -m tools.codegen.architectures_table"


def test_the_type_of_the_compile_options_is_current():
    assert option_types.MODULE.read_text() == option_types.source(), (
        "run: python -m tools.codegen.option_types"
    )
