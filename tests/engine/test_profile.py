import shlex
import subprocess
import sys
from pathlib import Path

import dask.config
import pytest

from simstudy import InputError
from simstudy.cli import main
from simstudy.engine.pools.profile import Profile
from simstudy.engine.pools.queues import KINDS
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


def test_the_users_jobqueue_yaml_gives_defaults(here):
    site = {
        "memory": "3GB",
        "interface": "ib0",
        "python": "/opt/python",
        "job-script-prologue": ["module load gcc"],
        "worker-extra-args": ["--resources", "GPU=1"],
        "scheduler-options": {"port": 8786},
    }
    with dask.config.set({f"jobqueue.slurm.{name}": value for name, value in site.items()}):
        profile = Profile.read(write(here / "p.toml", 'kind = "slurm"\ncores = 2'), here)
        script = profile.example_script()
        own = Profile.read(write(here / "p.toml", SLURM + 'env_extra = ["module load R"]'), here)
        assert "gcc" not in own.example_script()
        assert "\nmodule load R\n" in own.example_script()
    for part in ("--mem=3G", "\nmodule load gcc\n", "/opt/python -m", "GPU=1", "--interface ib0"):
        assert part in script
    assert (profile.options["interface"], profile.scheduler_options) == ("ib0", {"port": 8786})


READ_TWICE = """
from pathlib import Path
import dask.config
from simstudy.engine.pools.profile import Profile

with dask.config.set({"jobqueue.slurm.walltime": "02:00:00"}):
    print(Profile.read(Path("p.toml"), Path()).options["walltime"])
print(Profile.read(Path("p.toml"), Path()).options["walltime"])
"""


def test_the_defaults_return_after_a_temporary_setting(here):
    write(here / "p.toml", SLURM)
    printed = subprocess.check_output([sys.executable, "-c", READ_TWICE], text=True)
    assert printed.split() == ["02:00:00", "00:30:00"]


@pytest.mark.parametrize(("line", "shell"), [("", "/bin/bash"), ('["-S /bin/ksh"]', "/bin/ksh")])
def test_sge_is_told_the_shell(here, line, shell):
    text = SLURM.replace("slurm", "sge") + f"job_extra_directives = {line or '[]'}"
    lines = Profile.read(write(here / "p.toml", text), here).example_script().splitlines()
    assert [line for line in lines if line.startswith("#$ -S")] == [f"#$ -S {shell}"]


def test_one_text_stands_for_a_list_of_one(here):
    text = SLURM + 'job_directives_skip = "--mem"\njob_extra_directives = "--qos=long"'
    script = Profile.read(write(here / "p.toml", text), here).example_script()
    assert "#SBATCH --mem" not in script
    assert "#SBATCH --cpus-per-task=2\n#SBATCH -t 00:30:00\n#SBATCH --qos=long\n" in script


def test_a_job_with_many_workers_raises_its_own_limit_on_open_files(here):
    text = SLURM.replace("cores = 2", "cores = 128") + 'python = "ulimit -n #"'
    script = Profile.read(write(here / "p.toml", text), here).example_script()
    assert int(subprocess.check_output(["bash", "-c", f"ulimit -Sn 1024\n{script}"])) > 128 * 12


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SLURM.replace("slurm", "slrum"), 'Did you mean "slurm"'),
        (SLURM + 'wall_time = "1"', 'Did you mean "walltime"'),
        (SLURM + "security = false", 'unknown key "security"'),
        (SLURM + "jobs = 0", '"jobs" is 0, but must be'),
        (SLURM.replace("2\n", '"2"\n'), "as in cores = 8"),
        (SLURM.replace('"2GB"', "16000"), "with its unit"),
        (SLURM.replace('kind = "slurm"', ""), "Name the batch system"),
        (SLURM + 'config_name = "other"', 'no section "other"'),
        (SLURM + 'job_extra_directives = { qos = "long" }', "else a list"),
        (SLURM + "processes = 3", 'more than "cores"'),
        (SLURM + "scheduler_options = 1", "must be a table"),
        (SLURM + 'queue = "a\\necho"', "line break"),
        ('kind = "slurm"', "cores = 8"),
        (SLURM.replace("2GB", "lots"), "lots"),
        ("kind = slurm", "(?s)p.toml: .*not valid TOML.*quotes"),
    ],
)
def test_mistakes(here, text, message):
    with pytest.raises(InputError, match=message):
        Profile.read(write(here / "p.toml", text), here).example_script()
