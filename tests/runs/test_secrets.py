"""A run that prints all its secrets leaves none in the archive. They are made up, and put together at run time."""

import hashlib
import json
import subprocess
import tarfile

SCRIPT = """
    import os, sys
    print(dict(os.environ), sys.argv, open(".env").read(), open("train.yaml").read(), sep="\\n")
    print("length", len(os.environ["DB_PWD"]), "best", os.environ["METRIC_KEY"])
    with open(os.environ["RINGLAB_OUTPUT_DIR"] + "/train.log", "w") as file:
        file.write("accuracy " + os.environ["OWN_TOKEN"])
    sys.exit(f"failed with {sys.argv}")
"""
MARK = "hush" + "7Q"


def key(label):
    return MARK + hashlib.sha1(label.encode()).hexdigest()[:24]


def leaks(project):
    files = [path for path in project.path.glob("log_archives/**/*") if path.is_file()]
    found = [path.name for path in files if MARK in str(path) or MARK.encode() in path.read_bytes()]
    for path in project.path.glob("log_archives/**/sources.tar.gz"):
        with tarfile.open(path) as kept:
            found += [info.name for info in kept if MARK.encode() in kept.extractfile(info).read()]
    return found


def test_no_secret_reaches_the_archive_and_the_run_can_be_repeated(anywhere):
    anywhere.write("train.yaml", "lr: 1\n")
    for line in ("init -q", "add .", "-c user.name=a -c user.email=a@example.invalid commit -qm a"):
        subprocess.run(["git", *line.split()], cwd=anywhere.path, env=anywhere.env, check=True)
    anywhere.write("train.yaml", f"lr: 2\nwandb:\n  key: {key('yaml')}  # mine\n")
    anywhere.write(".env", f"ACME={key('file')}\n")
    anywhere.write("setup.sh", f"wandb login {key('script')}\n")
    anywhere.write("leak.py", SCRIPT)
    variables = {
        "AWS_SECRET_ACCESS_KEY": "/" + key("slash"),
        "HF_TOKEN_2": key("second"),
        "DB_PWD": MARK + "pw",
        "NOTIFY": f"https://hooks.slack.com/services/T1/B1/{key('hook')}",
        "OWN_TOKEN": "in-my-output",
    }
    command = [
        *("leak.py", "--wandb-key", key("flag"), "-H", f"Authorization: Bearer {key('header')}"),
        *(f"https://{key('login')}@example.invalid/a", f"https://example.invalid/a?X-Amz-Signature={key('signed')}"),
        *("--config", json.dumps({"api_key": key("json")}), "--sort-key", "accuracy"),
    ]
    typed = [f"+env.{name}={value}" for name, value in variables.items()]
    record = anywhere.run(f"name={key('flag')}", "+env.METRIC_KEY=accuracy", *typed, "--", *command, status=1)

    assert (leaks(anywhere), MARK in record["said"]) == ([], False)
    assert "length 8 best accuracy" in anywhere.log(0)
    assert "+lr: 2" in (anywhere.archive / "git.diff").read_text()
    assert (anywhere.archive / "nodes/0/outputs/train.log").read_text() == "accuracy in-my-output"

    anywhere.env |= variables
    assert "the command held a secret" in anywhere.ask("rerun", status=2)["error"]
    assert anywhere.ask("rerun", "--", *command, status=1)["rerun_of"] == record["id"]
    assert "length 8 best accuracy" in anywhere.log(0)
    assert leaks(anywhere) == []


def test_a_sweep_over_secrets_keeps_none(project):
    project.write(".env", f"ACME={key('file')}\n")
    swept = f"+env.HF_TOKEN={key('one')},{key('two')}"
    records = project.sweep(swept, "--", "sh", "-c", "echo $HF_TOKEN $0", key("file"))
    assert ([record["status"] for record in records], leaks(project)) == (["succeeded"] * 2, [])
