"""The commands of five batch systems, with the output and exit statuses of the real ones.

Run as `fake_commands.py FOLDER COMMAND ARGUMENTS...`. FOLDER has `system.json`, which says which
system this is and how it behaves today, and a file for each job. Jobs run on this machine.
"""

import json
import os
import re
import shlex
import signal
import sys
from pathlib import Path

FOLDER, COMMAND, ARGUMENTS = Path(sys.argv[1]), sys.argv[2], sys.argv[3:]
NOTICE = "Project 4711 has 250 core-hours left."

# Each system's word for a state. It leaves out of its list a job whose state has none.
WORDS = {
    "slurm": {
        "waiting": "PENDING",
        "held": "PENDING",
        "running": "RUNNING",
        "suspended": "SUSPENDED",
    },
    "pbs": {"waiting": "Q", "held": "H", "running": "R", "suspended": "S"},
    "torque": {"waiting": "Q", "held": "H", "running": "R", "suspended": "S", "ended": "C"},
    "sge": {"waiting": "qw", "held": "Eqw", "running": "r", "suspended": "S"},
    "lsf": {
        "waiting": "PEND",
        "held": "PSUSP",
        "running": "RUN",
        "suspended": "SSUSP",
        "ended": "EXIT",
    },
    "htcondor": {"waiting": "1", "held": "5", "running": "2", "suspended": "7"},
}
SUBMITTED = {
    "slurm": "Submitted batch job {}",
    "pbs": "{}.pbs01",
    "torque": "{}.head2.example.org",
    "sge": 'Your job {} ("simstudy") has been submitted',
    "lsf": "Job <{}> is submitted to default queue <normal>.",
    "htcondor": "Submitting job(s).\n1 job(s) submitted to cluster {}.",
}
UNKNOWN = {
    "slurm": ("scancel: error: Kill job error on job id {}: Invalid job id specified", 1),
    "pbs": (COMMAND + ": Unknown Job Id {}.pbs01", 153),
    "torque": (COMMAND + ": Unknown Job Id Error {}.head2.example.org", 153),
    "sge": ('denied: job "{}" does not exist', 1),
    "lsf": ("Job <{}> is not found", 255),
    "htcondor": ("Couldn't find/remove all jobs in cluster {}", 1),
}


def read(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def save(job):
    path = FOLDER / f"{job['number']}.new"
    path.write_text(json.dumps(job))
    path.replace(path.with_suffix(".json"))


def numbers():
    return sorted(path.stem for path in FOLDER.glob("[0-9]*.json"))


def listed(number):
    """A job with its `word`, or None if the system has forgotten it."""
    if not (FOLDER / f"{number}.json").exists():
        return None
    if "cluster" in SYSTEM and f"--clusters={SYSTEM['cluster']}" not in ARGUMENTS:
        return None
    job = read(number)
    if job["pid"] and (FOLDER / f"{number}.exited").exists():
        job["state"] = "ended"
    job["word"] = job.get("word") or WORDS[KIND].get(job["state"])
    return job if job["word"] else None


def named():
    """The jobs on the command line. One that is unknown makes the command fail in the end."""
    status = 0
    for number in (match[1] for each in ARGUMENTS if (match := re.match(r"(\d+)", each))):
        if job := listed(number):
            yield job
        elif KIND == "pbs" and number in numbers():  # The server keeps a history.
            print(f"{COMMAND}: {number}.pbs01 Job has finished, use -x or -H", file=sys.stderr)
            status = 35
        elif COMMAND != "condor_q":
            print(UNKNOWN[KIND][0].format(number), file=sys.stderr)
            status = UNKNOWN[KIND][1]
    sys.exit(status)


def submit():
    if SYSTEM["limit"] is not None:
        n_jobs = sum(read(number)["state"] != "ended" for number in numbers())
        if n_jobs >= SYSTEM["limit"]:
            sys.exit("Request aborted: the limit of jobs for this user is reached.")
    script = Path(ARGUMENTS[-1]).read_text() if ARGUMENTS else sys.stdin.read()
    number = str(7001 + len(numbers()))
    job = {"number": number, "state": SYSTEM["state"], "reason": SYSTEM["reason"], "pid": None}
    if job["state"] == "running":
        job["pid"] = start(number, script)
    save(job)
    where = f" on cluster {SYSTEM['cluster']}" if "cluster" in SYSTEM else ""
    print(NOTICE, SUBMITTED[KIND].format(number) + where, sep="\n")


def start(number, script):
    import subprocess

    if KIND == "htcondor":
        log = re.search(r"LogDirectory = (.*)", script)[1] + f"/worker-{number}.0.err"
        # Within HTCondor's quotes, a quote is written twice.
        quoted = re.search(r"""Arguments = "-c '(.*)'"\n""", script)[1]
        shell, script = "/bin/sh", quoted.replace("''", "'").replace('""', '"')
    else:
        log = shlex.split(re.search(r"(?m)^#\S+ -e (.*)", script)[1])[0].replace("%J", number)
        log += f"simstudy.e{number}" if log.endswith("/") else ""
        shell = "/bin/csh" if KIND == "sge" and "#$ -S /bin/bash" not in script else "/bin/bash"
    command = ["/bin/sh", "-c", '"$0" -c "$1"; touch "$2"', shell, script]
    with Path(log).open("w") as file:
        streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
        marker = f"{FOLDER}/{number}.exited"
        return subprocess.Popen([*command, marker], start_new_session=True, **streams).pid


def cancel():
    for job in named():
        if os.environ.get("SCANCEL_PARTITION", "hidden") != "hidden":
            continue
        if job["pid"] and job["state"] != "ended":
            os.killpg(job["pid"], signal.SIGKILL)
        save(job | {"state": "ended", "word": None})


def squeue():
    if "--all" in ARGUMENTS and os.environ.get("SQUEUE_PARTITION", "hidden") == "hidden":
        (form,) = (each.split("=")[1] for each in ARGUMENTS if each.startswith("--format"))
        for job in filter(None, map(listed, numbers())):
            facts = {
                "i": job["number"],
                "T": job["word"],
                "P": "hidden",
                "r": job["reason"] or "None",
            }
            print(re.sub("%(.)", lambda match, facts=facts: facts[match[1]], form))


def qstat():
    if KIND != "sge":
        assert ARGUMENTS[0] == "-f"
        for job in named():
            print(f"Job Id: {job['number']}.head2\n    Job_Name = simstudy")
            print(f"    job_state = {job['word']}\n    Hold_Types = s")
            if job["reason"]:  # Long values are folded.
                print(f"    comment = {job['reason'][:9]}\n\t{job['reason'][9:]}")
            print()
    elif ARGUMENTS[0] == "-j":
        for job in map(listed, ARGUMENTS[1].split(",")):
            print("=" * 62, f"job_number:                 {job['number']}", sep="\n")
            print(f"error reason    1:          01/02/2027 10:00:00 [500:81]: {job['reason']}")
    else:
        assert "-xml" in ARGUMENTS
        print("<?xml version='1.0'?>\n<job_info><queue_info>")
        for job in filter(None, map(listed, numbers())):
            print(f"<job_list state='x'><JB_job_number>{job['number']}</JB_job_number>")
            print(f"<state>{job['word']}</state><slots>16</slots></job_list>")
        print("</queue_info><job_info></job_info></job_info>")


def bjobs():
    assert ARGUMENTS[:3] == ["-noheader", "-o", "jobid stat"]
    for job in named():
        print(job["number"], job["word"])


def condor_q():
    assert ARGUMENTS[-4:] == ["-af", "ClusterId", "JobStatus", "HoldReason"]
    for job in named():
        print(job["number"], job["word"], job["reason"] or "undefined")


SYSTEM = read("system")
KIND = SYSTEM["kind"]
ACTIONS = {
    **dict.fromkeys(["sbatch", "qsub", "bsub", "condor_submit"], submit),
    **dict.fromkeys(["scancel", "qdel", "bkill", "condor_rm"], cancel),
    **{each.__name__: each for each in (squeue, qstat, bjobs, condor_q)},
}
with (FOLDER / "commands.log").open("a") as record:
    record.write(f"{COMMAND}\n")
if COMMAND in SYSTEM["failing"]:
    print(f"{COMMAND}: cannot connect to server (errno=111)", file=sys.stderr)
    sys.exit(255 if KIND == "lsf" else 1)
ACTIONS[COMMAND]()
