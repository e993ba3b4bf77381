import pytest

from keyspace_cron import InvalidInput
from keyspace_cron.web.tokens import Tokens, Viewer, digest

TOKEN = "Planted0123456789"
ANN = f'[ann]\ntoken = "{TOKEN}"\nrole = "admin"\n'
HUGE = "0x" + "f" * 5000


async def test_a_file_is_read_as_people_save_it_and_adds_to_the_plain_tokens(tmp_path):
    text = f"\ufeff{ANN}\n['bob@example.com']  # on call\nrole = ' Reader'\ntoken = ' {TOKEN}b '\n"
    (file := tmp_path / "tokens.toml").write_text(text, encoding="utf-8", newline="\r\n")
    assert await Tokens("a", "b", file).holders() == {
        digest("a"): Viewer("main token", can_write=True),
        digest("b"): Viewer("read token"),
        digest(TOKEN): Viewer("ann", can_write=True),
        digest(f"{TOKEN}b"): Viewer("bob@example.com"),
    }
    with pytest.raises(InvalidInput, match="same token as 'main token'"):
        Tokens(TOKEN, None, file)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("# nobody yet\n", "has no tokens; give each holder a table"),
        (TOKEN, "is not valid TOML"),
        (ANN.replace('"', "“"), "line 2"),
        (ANN + ANN, "twice"),
        (ANN + ANN.replace("ann", "bob"), "'bob': has the same token as 'ann'"),
        (ANN.replace(TOKEN, "Planted0"), "too short, at under 16 characters; make one with"),
        (ANN.replace(f'"{TOKEN}"', f'["{TOKEN}"]'), "must be one line of text"),
        (ANN.replace(TOKEN, "${ANNS_DASHBOARD_TOKEN}"), "write the token itself"),
        (ANN.replace("admin", TOKEN), 'unknown role; write role = "admin" or role = "reader"'),
        (ANN.replace('role = "admin"', ""), "has no role"),
        (ANN.replace("token", "tokn"), "unknown key 'tokn'; the keys are token and role"),
        (f"{ANN}{TOKEN} = true", "'ann': has an unknown key;"),
        ('[ann]\nrole = "admin"', "has no token"),
        (ANN.replace("ann", "ann.lee"), "quote it"),
        (ANN.replace("ann", '""'), "needs a name"),
        (ANN.replace("ann", TOKEN), "entry 1: has its token in its name"),
        (f'[{TOKEN}]\ntoken = "ann"\nrole = "admin"', "entry 1: token: is too short"),
        (f'{TOKEN} = "admin"', "entry 1: is not a table"),
        (f"[{TOKEN}]\n[{TOKEN}]", "twice (at line 2"),
        (f"ann = {{{TOKEN} = 1, {TOKEN} = 2}}", "Duplicate inline table key '***'"),
        pytest.param(ANN.replace('"admin"', HUGE), "unknown role", id="huge role"),
        pytest.param(ANN.replace(f'"{TOKEN}"', HUGE), "must be one line of text", id="huge token"),
        pytest.param(ANN.replace("role", "role" + ".a" * 990), "unknown role", id="deep role"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause_and_without_its_tokens(tmp_path, text, words):
    (file := tmp_path / "tokens.toml").write_text(text, encoding="utf-8")
    with pytest.raises(InvalidInput) as refusal:
        Tokens(None, None, file)
    message = str(refusal.value)
    assert message.startswith(str(file)) and words in message
    assert "Planted0" not in message.replace(str(file), "")


def test_contents_that_are_given_as_the_path_are_not_printed():
    with pytest.raises(InvalidInput, match=r"^the token file: cannot be read.*give the path") as refusal:
        Tokens(None, None, ANN)
    assert TOKEN not in str(refusal.value)
