import shlex
import subprocess
from pathlib import Path

import pytest

from simstudy import InputError
from simstudy.cli import main
from simstudy.engine.pools.profile import KINDS, Profile
from tests.support import write

PROFILES = Path(__file__).parents[2] / "scripts" / "cluster"
SLURM = 'kind = "slurm"\ncores = 2\nmemory = "2GB"\n'
DIRECTIVES = {
    "slurm": "#SBATCH --cpus-per-task=16",
    "pbs": "#PBS -l walltime=",
    "sge": "#$ -l h_rt=",
    "lsf": "#BSUB -n 16",
    "htcondor": "MY.DaskWorkerCores = 4",
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_shipped_profile_gives_a_safe_job_script(here, kind, capsys):
    assert main(["run", "ttest", "--cluster", str(PROFILES / f"{kind}.toml"), "--dry-run"]) == 0
    script = capsys.readouterr().out
    for part in ("tls://", "--tls-key", "--dashboard-address 127.0.0.1:0", "--nthreads 1"):
        assert part in script
    assert DIRECTIVES[kind] in script
    assert str(here / "results" / "ttest" / "logs") in script
    assert not list(here.iterdir())


def test_a_folders_name_stays_text(here):
    out = here / "it's $(touch gotcha) `touch gotcha`; x"
    profile = Profile.read(write(here / "p.toml", SLURM + "python = \"printf '%s\\\\n'\""), out)
    words = subprocess.check_output(["bash", "-c", profile.example_script()], text=True)
    assert str(out / ".keys-PRIVATE" / "key.pem") in words.splitlines()
    assert not (here / "gotcha").exists()
    directive = next(line for line in profile.example_script().splitlines() if " -o " in line)
    assert shlex.split(directive.removeprefix("#SBATCH"))[1].startswith(str(out / "logs"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SLURM.replace("slurm", "slrum"), 'Did you mean "slurm"'),
        (SLURM + 'wall_time = "1"', 'Did you mean "walltime"'),
        (SLURM + "security = false", 'unknown key "security"'),
        (SLURM + "jobs = 0", "jobs must be"),
        (SLURM + 'queue = "a\\necho"', "line break"),
        ('kind = "slurm"', "cores = 8"),
        (SLURM.replace("2GB", "lots"), "lots"),
        ("kind = slurm", "cannot be read"),
    ],
)
def test_mistakes(here, text, message):
    with pytest.raises(InputError, match=message):
        Profile.read(write(here / "p.toml", text), here).example_script()
