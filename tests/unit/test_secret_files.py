"""Which values are secrets in the project's files and in its diff."""

import pytest

from ringlab.archive.redaction import redact_diff
from ringlab.archive.secrets import file_secrets, holds_secret
from ringlab.config.secrets import text_secrets
from tests.support.made_up_keys import HEX, MIXED, UUID, WEAK, logged

SECRET_LINES = [
    ("a.yaml", "api_key: @@  # mine"),
    ("a.yaml", "api_key:    @@   "),
    ("a.yaml", "password: with.dots!and spaces @@"),
    ("a.yaml", "db_pwd: 'a @@'\r"),
    ("a.yaml", "wandb:\n  key: @@"),
    ("a.yaml", "- token: @@"),
    ("a.yaml", "token: @@"),
    ("a.sh", "export A_SECRET=./@@"),
    ("a.sh", "DB_PASSWORD='$(@@'"),
    ("a.yaml", "# token: @@"),
    ("a.yaml", "secret: >-\n  first\n  @@\nlr: 1"),
    ("a.yaml", "password:\n  @@"),
    ("a.yaml", "password: &shared @@"),
    ("a.yaml", "api_keys:\n- @@"),
    ("a.yaml", "wandb: {api_key: @@, project: a}"),
    ("a.yaml", "- name: HF_TOKEN\n  value: @@"),
    ("a.yaml", "api_key: ${oc.env:API_KEY,@@}"),
    ("a.toml", 'api_key   = "@@"'),
    ("a.ini", "aws_secret_access_key = /@@"),
    ("a.json", '  "client_secret": "@@",'),
    ("a.sh", "export HF_TOKEN_2=@@ # mine"),
    ("a.sh", "DB_PWD=@@ python train.py"),
    ("a.sh", 'TOKEN="${HF_TOKEN:-@@}"'),
    ("a.sh", "python train.py \\\n  --wandb-key @@ \\\n  --lr 1"),
    ("Dockerfile", "ENV HF_TOKEN @@"),
    ("a.py", 'os.environ["WANDB_API_KEY"] = "@@"'),
    ("a.py", 'api_key: str = "@@"'),
    ("a.py", 'API_KEY = (\n    "@@"\n)'),
    ("a.py", 'login(token="@@")'),
    ("a.py", 'wandb.login(key="@@")'),
    ("a.py", 'os.environ.get("HF_TOKEN", "@@")'),
    ("a.py", 'parser.add_argument("--api-key", type=str, default="@@")'),
    ("a.py", 'headers = {"Authorization": "Bearer @@"}'),
]


def diff_of(name, text):
    return f"diff --git a/{name} b/{name}\n@@ -0,0 +1 @@\n" + "".join(f"+{line}\n" for line in text.split("\n"))


@pytest.mark.parametrize(("name", "template"), SECRET_LINES)
@pytest.mark.parametrize("value", [HEX, WEAK], ids=["hex", "weak"])
def test_a_secret_in_a_file_is_kept_out_of_the_diff_the_sources_and_logs(name, template, value, tmp_path):
    assert_hidden(name, template.replace("@@", value), value, tmp_path)


def assert_hidden(name, text, value, folder):
    assert value not in redact_diff(diff_of(name, text), [])
    assert holds_secret(name, text, [])
    assert value not in logged(folder, text, text_secrets(text, name.endswith(".py")))


NESTED_LINES = [
    ("a.yaml", "api_keys:\n  openai: @@"),
    ("a.yaml", "secrets:  # mine\n  user: me\n\n# old\n  wandb: '@@'"),
    ("a.yaml", "a:\n  tokens: &all\n    hub:\n      read: @@\r"),
    ("a.yaml", "credentials:\n- service: a\n  value: @@"),
    ("a.json", '{"api_keys": {\n  "a": {},\n  "openai": "@@"\n}}'),
    ("a.toml", '[tool.secrets]\nuser = "me"\nwandb = "@@"'),
    ("a.ini", "[tokens]\nhf=@@"),
    ("a.sh", "python train.py --api-keys first \\\n  @@"),
    ("a.py", 'API_KEYS: dict[str, str] = {\n    "a": None,\n    "openai": "@@",\n}'),
    ("a.py", 'tokens = dict(hf="@@")'),
    ("a.py", 'run(["x", "--api-keys", "first", "@@"])'),
]


@pytest.mark.parametrize(("name", "template"), NESTED_LINES)
def test_a_generated_value_under_a_secrets_name_in_a_file_is_hidden(name, template, tmp_path):
    assert_hidden(name, template.replace("@@", HEX), HEX, tmp_path)


def test_a_nested_key_is_hidden_in_a_hunk_that_starts_below_its_name():
    hunk = "@@ -5,2 +5,2 @@ api_keys:\n   a: b\n-  openai: {}\n run: " + HEX
    assert redact_diff(hunk.format(MIXED), []) == hunk.format("<redacted>")


PLAIN_LINES = [
    ("a.yaml", f"secrets:\n  user: me\n  client_id: {UUID}\n  file: /home/{HEX}\nrun: {HEX}\nkey: val-loss"),
    ("a.toml", f'[tokens]\nmax = 5\n[data]\nrun = "{HEX}"'),
    ("a.sh", 'A_SECRET=$other\nB_SECRET="${B_SECRET}"\nC_SECRET=$(cat file)'),
    ("a.yaml", "metric_key: accuracy\nmax_tokens: 512\ntokenizer: gpt2\neos_token: </s>\nkey: loss"),
    ("a.yaml", "api_key: ${oc.env:API_KEY}\npassword: null\ntoken: ''\nauth:\n  user: someone\nsecret:\nlr: 1"),
    ("a.sh", 'export HF_TOKEN=$(cat ~/token)\ncurl -H "Authorization: Bearer $HF_TOKEN" "$URL"\nPASSWORD="$1"'),
    ("a.py", "token = tokenizer\npassword = getpass()\nkey = 'layer10.weight'\nsorted(a, key=len)\nif a:\n    pass"),
    ("a.py", 'api_key = os.environ["API_KEY"]\nheaders = {"Authorization": f"Bearer {api_key}"}'),
    ("a.py", 'parser.add_argument("--api-key", help="Your key", default=None)\nurl = f"https://{token}@host"'),
    ("a.py", 'names = ["HF_TOKEN", "WANDB_PROJECT"]\nrun(["x", "--token", token])\ninput("Password: ")'),
    ("a.py", 'TOKENS = {"option": "canonicalizefallbacklocal"}'),
    ("id_mapping.py", "next_token = logits.argmax()"),
]


@pytest.mark.parametrize(("name", "text"), PLAIN_LINES)
def test_an_ordinary_file_is_left_alone(name, text):
    assert redact_diff(diff_of(name, text), []) == diff_of(name, text)
    assert not holds_secret(name, text, [])


def test_part_of_a_private_key_is_hidden_in_a_diff():
    assert MIXED not in redact_diff(diff_of("a.yaml", f"  {MIXED}{MIXED[:24]}"), [])


def test_the_secrets_of_the_projects_files_are_known_and_its_other_values_are_not(tmp_path):
    files = {
        ".env": f"DB_PWD=swordfish\r\nexport A_TOKEN='a {WEAK}'\nACME={HEX}\nMODEL=resnet50\nMETRIC_KEY=accuracy\n",
        "conf/a.yaml": f"api_key: {WEAK}\npassword: example\nsort_key: length\nkey: resnet50\n",
        "hf_token.txt": MIXED,
        "vocab.json": '{"password": 123456, "token": "running"}',
    }
    (tmp_path / "conf").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert set(file_secrets(tmp_path, [*files, "conf", "gone.env"])) == {"swordfish", f"a {WEAK}", HEX, WEAK, MIXED}
