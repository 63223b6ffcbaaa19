"""Training under mpirun, with all ranks on this machine, beside one process.

usage: ranks.py FASHION_MNIST_FOLDER
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from rust_side import require_close

# Root in a container, more ranks than cores, and the network that separate machines would use.
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe"]
MPIRUN += ["--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"]
PATIENCE = 600


def build(*targets: str) -> list[str]:
    """The programs of these cargo targets, with MPI."""
    command = ["cargo", "build", "-q", "--features", "mpi", "--message-format", "json", *targets]
    lines = subprocess.check_output(command, cwd=Path(__file__).parents[2]).splitlines()
    return [path for line in lines if (path := json.loads(line).get("executable"))]


def launch(ranks: int, command: list[str]) -> list[str]:
    return command if ranks == 1 else [*MPIRUN, "-n", str(ranks), *command]


def output(ranks: int, command: list[str], device: str = "cpu") -> list[str]:
    environment = os.environ | {"WGRAD_DEVICE": device}
    text = subprocess.check_output(launch(ranks, command), env=environment, timeout=PATIENCE)
    return text.decode().splitlines()


def check_steps(example: str, test: str) -> None:
    """The example itself fails unless all ranks end with the same bits."""
    for device in ["cpu", "gpu"]:
        runs = [output(ranks, [example], device)[:-1] for ranks in (1, 2, 3)]
        alone, *others = ([float(line.split()[1]) for line in run] for run in runs)
        for ranks, losses in enumerate(others, 2):
            difference = max(abs(a - b) for a, b in zip(alone, losses, strict=True))
            require_close(f"{len(losses)} steps of {ranks} ranks on {device}", difference, 1e-4)
            output(ranks, [test], device)


def check_lenet(wgrad: str, data: str) -> None:
    command = [wgrad, "train", "--json", "--data", data, "--model", "lenet", "--epochs", "1"]
    command += ["--no-save"]
    alone, *others = ([json.loads(line) for line in output(n, command)[1:]] for n in (1, 2, 3))
    for ranks, rows in enumerate(others, 2):
        for name, one, many in zip(["train_loss", "test_loss"], alone, rows, strict=True):
            require_close(f"lenet's {name} on {ranks} ranks", abs(one[name] - many[name]), 0.005)


def signal_rank(launcher: int, rank: int, number: signal.Signals) -> None:
    children = Path(f"/proc/{launcher}/task/{launcher}/children").read_text().split()
    os.kill(int(children[rank]), number)


def check_signal(wgrad: str, folder: Path) -> None:
    """A signal to either rank saves the run, which with no --out gets one new folder."""
    command = launch(2, [wgrad, "train", "--device", "cpu", "--epochs", "999999"])
    for rank in (0, 1):
        pipe = subprocess.PIPE
        with subprocess.Popen(command, cwd=folder, stdout=pipe, stderr=pipe, text=True) as job:
            assert job.stdout
            while (line := job.stdout.readline()) and not line.startswith("epoch"):
                pass
            signal_rank(job.pid, rank, signal.SIGTERM)
            _, errors = job.communicate(timeout=PATIENCE)
        runs = len(list((folder / "runs").iterdir()))
        if errors.count(f"saved in runs/digits-{rank + 1}/") != 1 or runs != rank + 1:
            raise SystemExit(f"a signal to rank {rank} left {runs} runs, and gave {errors}")


def check_kill(wgrad: str, folder: Path) -> None:
    train = [wgrad, "train", "--device", "cpu", "--json", "--epochs", "40", "--resume", "--out"]
    output(2, [*train, str(folder / "unbroken")])
    for name, victim, ranks in [("same", 1, 2), ("more", 0, 3), ("alone", 1, 1)]:
        command = [*train, str(folder / name)]
        with subprocess.Popen(launch(2, command), stdout=subprocess.PIPE) as job:
            assert job.stdout
            for _ in range(20):
                job.stdout.readline()
            signal_rank(job.pid, victim, signal.SIGKILL)
            if job.wait(PATIENCE) == 0:
                raise SystemExit("the job did not fail")
        _summary, first, *_, last = map(json.loads, output(ranks, command))
        lines = (folder / name / "metrics.jsonl").read_text().splitlines()
        if first["epoch"] == 1 or last["test_accuracy"] < 0.97 or len(lines) != 41:
            raise SystemExit(f"{ranks} ranks went on from {first} to {last}")
        print(f"{ranks} ranks went on from epoch {first['epoch']}")
    ends = [(folder / name / "weights.safetensors").read_bytes() for name in ("unbroken", "same")]
    if ends[0] != ends[1]:
        raise SystemExit("a kill changed the weights")


def check_errors(wgrad: str) -> None:
    """An error that all ranks meet, and one that only rank 0 does, are each told once."""
    for flags in [["--data", "absent"], ["--out", "/dev/null/run"]]:
        command = launch(3, [wgrad, "train", "--device", "cpu", *flags])
        done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        if done.returncode == 0 or done.stderr.count("error: ") != 1:
            raise SystemExit(f"{flags} gave {done}")


def main() -> None:
    (wgrad,), (example,) = build("--bin", "wgrad"), build("--example", "distributed")
    check_steps(example, build("--test", "mpi")[0])
    check_errors(wgrad)
    check_lenet(wgrad, sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        check_kill(wgrad, Path(folder))
        check_signal(wgrad, Path(folder))


if __name__ == "__main__":
    main()
