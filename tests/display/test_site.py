import re
import subprocess
import sys
from pathlib import Path

import bimodal

ROOT = Path(__file__).parents[2]


def test_the_site_builds_without_warnings_and_has_every_public_name(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    reference = (tmp_path / "api" / "index.html").read_text("utf-8")
    documented = set(re.findall(r'id="bimodal\.(?:\w+\.)*?(\w+)"', reference))
    assert set(bimodal.__all__) - documented == set()
