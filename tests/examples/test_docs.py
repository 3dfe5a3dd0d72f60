from tests.support.docs import examples


def test_the_pages_examples_run():
    names = {}
    for block in examples("docs/examples.md"):
        exec(block, names)
    assert names["outcome"].status == "completed"
