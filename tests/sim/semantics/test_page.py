from tools import document_instructions


def test_the_page_is_current():
    """If not, run `python -m tools.document_instructions`."""
    assert document_instructions.PAGE.read_text() == document_instructions.page()
