import pytest

from tests.support.pages import Page


def page_with(tmp_path, code, swaps=None):
    (tmp_path / "page.md").write_text(f"# Title\n\n```sh\n{code}\n```\n\n```sh\necho other\n```\n")
    return Page(tmp_path / "page.md", swaps)


@pytest.mark.parametrize(
    "address", ["https://shop.example/a", "db1.internal:9000", "localhost:8080/a", "http://127.0.0.1:8000/a"]
)
def test_a_block_with_an_address_that_was_not_swapped_is_withheld(tmp_path, address):
    page = page_with(tmp_path, f"echo first {address} ours", {"ours": "127.0.0.1:1234"})
    with pytest.raises(AssertionError, match="swap these"):
        page.block("first")


def test_a_block_is_swapped_and_the_others_count_as_unused(tmp_path):
    page = page_with(tmp_path, "echo http://shop.internal/a", {"shop.internal": "127.0.0.1:1234"})
    assert page.block("shop") == "echo http://127.0.0.1:1234/a\n"
    assert page.unused == ["echo other\n"]


async def test_exports_carry_over_and_a_failing_line_fails_its_block(terminal):
    await terminal.run("export WORD=kept; say() { echo $WORD; }")
    assert await terminal.run("say") == "kept\n"
    with pytest.raises(AssertionError):
        await terminal.run("false | cat\ntrue")
