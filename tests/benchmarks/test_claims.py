import json
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "claims.py"


def run(*arguments):
    command = [sys.executable, SCRIPT, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout


def test_prompts_are_written_without_labels_and_answers_decide_the_score(tmp_path):
    run("--write", tmp_path)
    refusals = json.dumps({"verdicts": [{"claim": n, "supported": False} for n in range(1, 20)]})
    for prompt in tmp_path.glob("*.prompt.txt"):
        claims = [
            line for line in prompt.read_text("utf-8").splitlines() if '{"claim":' in line[:9]
        ]
        assert {key for line in claims for key in json.loads(line)} == {
            "claim",
            "text",
            "source",
            "cites",
        }
        prompt.with_name(f"{prompt.name[:2]}.answer.json").write_text(refusals)
    score = run("--score", tmp_path)
    assert "passed as written: 0 of 57" in score
    assert "stopped: 55 of 55" in score
