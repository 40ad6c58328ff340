import json
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.cli import ptxrw
from support.demo_rules import BUG, DEATH, FIXABLE, FIXED, UNDECIDED, UNFIXABLE
from support.kernels import REGISTERS, kernel, line_of

from ptxrw import InputError, lint

TEXTS = [kernel(f"mov.u32 %r2, {number};\n{UNFIXABLE}") for number in range(6)]


class CountingPool(ThreadPoolExecutor):
    tasks = 0

    def submit(self, task):
        self.tasks += 1
        return super().submit(task)


def test_processes_give_the_same_report_and_do_not_linger():
    assert lint(*TEXTS, jobs=2) == lint(*TEXTS)
    assert multiprocessing.active_children() == []


def test_a_large_module_is_shared_out_by_function():
    bodies = [UNFIXABLE, "", UNDECIDED, UNFIXABLE, UNFIXABLE]
    functions = "".join(f".entry f{number}() {{\n{REGISTERS}\n{body}\nret;\n}}\n" for number, body in enumerate(bodies))
    text = kernel(UNFIXABLE, before=f"// {'padding ' * 160_000}\n{functions}")
    with CountingPool(1) as pool:
        shared_out = lint(text, executor=pool)
    assert (pool.tasks, len(shared_out.findings), len(shared_out.not_checked)) == (3, 4, 1)
    assert shared_out == lint(text)


@pytest.mark.parametrize("jobs", [1, 3])
def test_the_first_fault_of_syntax_is_named_whichever_share_meets_one(jobs):
    bodies = ["", "add.u32 %r1,, 1;", "mov.u32 %r1 2;" + " ret;" * 50]
    functions = "".join(f".entry f{number}() {{\n{REGISTERS}\n{body}\n}}\n" for number, body in enumerate(bodies))
    text = kernel("", before=f"// {'padding ' * 160_000}\n{functions}")
    with ThreadPoolExecutor(1) as pool, pytest.raises(InputError, match="found `,`") as raised:
        lint(text, executor=pool, jobs=jobs)
    assert raised.value.line == line_of(text, ",,")


@pytest.mark.parametrize(("fault", "jobs", "cause"), [(DEATH, 2, "died"), (BUG, 2, "planted"), (BUG, 1, "planted")])
def test_an_internal_error_in_one_file_loses_nothing_else(write, fault, jobs, cause):
    paths = [write("a.ptx", UNFIXABLE), write("b.ptx", fault), write("c.ptx", UNFIXABLE, UNFIXABLE)]
    outcome = ptxrw("lint", *paths, "-j", jobs, "--format", "sarif")
    (run,) = json.loads(outcome.stdout)["runs"]
    (invocation,) = run["invocations"]
    (notification,) = invocation["toolExecutionNotifications"]
    assert (outcome.exit_code, len(run["results"]), invocation["executionSuccessful"]) == (70, 3, False)
    assert cause in notification["message"]["text"]
    assert notification["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "b.ptx"


def test_an_internal_error_in_one_file_leaves_the_others_fixed(write):
    outcome = ptxrw("fix", "--in-place", write("a.ptx", BUG), path := write("b.ptx", FIXABLE), "-j", 1)
    assert (outcome.exit_code, FIXED in path.read_text()) == (70, True)


def test_progress_counts_files():
    calls = []
    lint(*TEXTS[:2], progress=lambda done, total: calls.append((done, total)))
    assert calls == [(0, 2), (1, 2), (2, 2)]


def test_a_dask_cluster_serves_as_the_executor():
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    no_dashboard = {"scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=1, processes=False, **loopback, **no_dashboard) as cluster:
        client = cluster.get_client()
        report = lint(*TEXTS, kernel("?"), executor=client.get_executor())
        client.close()
    assert report.findings == lint(*TEXTS).findings
    assert [error.line for error in report.errors] == [8]
