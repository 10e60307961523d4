import os

from bids_mrgan.atlas.store import AtlasStore
from bids_mrgan.workflows.runtime import resources


def test_the_allocation_is_the_lowest_limit(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    limits = {"cpu.max": [["max", "100000"], ["350000", "100000"]], "memory.max": [["max"], [str(900 << 20)]]}
    monkeypatch.setattr(resources, "_cgroup", limits.get)
    for variable in ("SLURM_CPUS_PER_TASK", "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_NODE"):
        monkeypatch.delenv(variable, raising=False)
    assert (resources.allocated_cpus(), resources.allocated_mem_mb()) == (4, 900)
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "200")
    assert (resources.allocated_cpus(), resources.allocated_mem_mb()) == (3, 600)


def test_without_a_writable_home_caches_move_but_the_atlas_does_not(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path / "home"), "TRITON_CACHE_DIR": "mine"})
    before = AtlasStore.at()
    resources.prepare_environment(tmp_path / "work")
    assert AtlasStore.at() == before
    assert os.environ["MPLCONFIGDIR"].startswith(str(tmp_path / "work"))
    assert os.environ["TRITON_CACHE_DIR"] == "mine"
