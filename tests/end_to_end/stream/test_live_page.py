"""docs/live.md, as it is written there. The sandbox makes its port the test's own."""

import json
import re
import subprocess
from pathlib import Path

from tests.support.sandbox import sandboxed
from tests.support.site import Job, until

PAGE = (Path(__file__).parents[3] / "docs" / "live.md").read_text()


@sandboxed("curl", "awk")
def test_the_answers_to_curl_follow_the_files(tmp_path):
    (tmp_path / "live.toml").write_text(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])
    logs, start, ask, change, stop = re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)
    answers = tmp_path / "answers"
    options = {"cwd": tmp_path, "stdin": subprocess.PIPE, "text": True, "bufsize": 1}
    with open(answers, "w") as file, subprocess.Popen(["bash", "-e"], stdout=file, **options) as sh:

        def lead_of_i3():
            before = answers.read_text().count("}")
            print("ask", file=sh.stdin)
            until(lambda: sh.poll() is not None or answers.read_text().count("}") > before)
            i3, i7 = json.loads(re.findall(r"{.*?}", answers.read_text())[-1])["predictions"]
            return i3 - i7

        print(logs, start, ask, sep="", file=sh.stdin)
        until(lambda: sh.poll() is not None or "}" in answers.read_text())
        until(lambda: lead_of_i3() > 0.4)
        print(change, file=sh.stdin)
        until(lambda: lead_of_i3() < -0.2)
        print(stop, "wait $!", file=sh.stdin)
    assert (sh.returncode, Job(tmp_path / "jobs/live").result["state"]) == (0, "stopped")
