from support.instruction_page import PAGE, instruction_page


def test_the_page_is_current():
    assert PAGE.read_text() == instruction_page(), "run bin/document-instructions"
