"""One test of values and gradients for every back end, and the choice between them."""

import importlib.util
import logging
import os
import subprocess
import sys
import types
from pathlib import Path

import pytest
import torch

from bids_mrgan.errors import UsageError
from bids_mrgan.nn import MambaBlock, backends, reference
from bids_mrgan.nn.device import resolve_device

CPU = torch.device("cpu")
GPU = torch.cuda.is_available()
if not GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported


def need(package):
    if importlib.util.find_spec(package) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{package} is not installed")


@pytest.fixture
def forget_mamba_ssm():
    def forget():
        for name in [name for name in sys.modules if "mamba_ssm" in name or name == "selective_scan_cuda"]:
            del sys.modules[name]
        backends.load_backend.cache_clear()
        backends._fastest.cache_clear()

    forget()
    yield
    forget()


def mamba_ssm_on_cpu():
    """Import mamba-ssm without its CUDA parts, with its own reference in place of its kernel."""
    package = types.ModuleType("mamba_ssm")
    package.__path__ = importlib.util.find_spec("mamba_ssm").submodule_search_locations
    layer_norm = types.ModuleType("mamba_ssm.ops.triton.layer_norm")
    layer_norm._layer_norm_fwd = None
    sys.modules.update({m.__name__: m for m in (package, layer_norm, types.ModuleType("selective_scan_cuda"))})
    interface = importlib.import_module("mamba_ssm.ops.selective_scan_interface")
    interface.selective_scan_fn = interface.selective_scan_ref


@pytest.fixture(params=["numba", "triton", "mamba-ssm"])
def backend(request):
    """A mixer, and the device that it runs on."""
    if request.param == "numba":
        return backends.load_backend("numba"), "cpu"
    need(request.param.replace("-", "_"))
    if request.param == "mamba-ssm" and not GPU:
        request.getfixturevalue("forget_mamba_ssm")
        mamba_ssm_on_cpu()
    return backends.load_backend(request.param), "cuda" if GPU else "cpu"


def problem(batch, tokens, width, spread=0.2):
    """Input, weights as after some training, and a gradient."""
    torch.manual_seed(tokens)
    weights = [w.detach() + spread * torch.randn_like(w) for w in MambaBlock(width).weights]
    weights[2] = MambaBlock(width).select.detach() * 3
    weights[4] += torch.linspace(-3, 8, 2 * width)  # steps from tiny to those that wipe the state
    return torch.randn(batch, tokens, 4 * width), reference.Weights(*weights), torch.randn(batch, tokens, 2 * width)


def results(mixer, vz, weights, d_out):
    inputs = [x.clone().requires_grad_() for x in (vz, *weights)]
    with torch.autocast(vz.device.type, torch.bfloat16, enabled=vz.dtype == torch.bfloat16):
        out = mixer(inputs[0], reference.Weights(*inputs[1:]))
    return dict(zip(["out", "vz", *weights._fields], [out, *torch.autograd.grad(out, inputs, d_out)], strict=True))


def check(mixer, device, vz, weights, d_out, tolerance):
    expected = results(reference.mix, vz.double(), reference.Weights(*(w.double() for w in weights)), d_out.double())
    found = results(mixer, vz.to(device), reference.Weights(*(w.to(device) for w in weights)), d_out.to(device))
    for name, value in expected.items():
        assert (found[name].cpu() - value).abs().max() <= tolerance * value.abs().max() + 1e-12, name


def interpreted(mixer):
    return mixer.__module__.endswith("gpu.mixer") and not GPU


@pytest.mark.parametrize("shape", [(1, 1, 8), (2, 19, 10), (1, 8, 17), (2, 400, 72), (3, 50, 384)], ids=str)
def test_values_and_gradients(backend, shape):
    if interpreted(backend[0]) and shape[1] > 20:
        pytest.skip("too large for Triton's interpreter")
    check(*backend, *problem(*shape), tolerance=2e-5)


def test_bfloat16(backend):
    vz, weights, d_out = problem(1, 11, 8) if interpreted(backend[0]) else problem(2, 100, 32)
    check(*backend, vz.bfloat16(), weights, d_out.bfloat16(), tolerance=0.06)


@pytest.mark.filterwarnings("ignore:overflow encountered")
def test_large_inputs_stay_right(backend):
    vz, weights, d_out = problem(1, 9, 8)
    check(*backend, 100 * vz, weights, d_out, tolerance=1e-4)


@pytest.mark.filterwarnings("ignore:invalid value encountered")
@pytest.mark.parametrize("place", ["v", "z", *reference.Weights._fields])
def test_nan_is_not_swallowed(backend, place):
    mixer, device = backend
    vz, weights, _ = problem(1, 3, 8)
    {"v": vz[..., :16], "z": vz[..., 16:], **weights._asdict()}[place][0].fill_(torch.nan)
    assert mixer(vz.to(device), reference.Weights(*(w.to(device) for w in weights))).isnan().any()


@pytest.mark.parametrize("backend", ["numba", "triton"], indirect=True)
def test_second_derivative_is_refused(backend):
    mixer, device = backend
    vz, weights, _ = problem(1, 2, 8)
    vz = vz.to(device).requires_grad_()
    out = mixer(vz, reference.Weights(*(w.to(device) for w in weights)))
    (slope,) = torch.autograd.grad(out.square().sum(), vz, create_graph=True)
    with pytest.raises(RuntimeError, match="once_differentiable"):
        slope.sum().backward()


def test_triton_kernels_compile_for_a_gpu(tmp_path):
    """The interpreter runs plain Python that the compiler may refuse."""
    need("triton")
    command = [sys.executable, Path(__file__).with_name("compile_for_gpu.py"), "80", "384", "bfloat16"]
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    compiled = subprocess.check_output(command, env=environment, text=True).split()
    assert set(compiled) == {"convolve", "scan", "gate", "gate_backward", "scan_backward", "convolve_backward"}


@pytest.mark.parametrize("threads", [2, 5])
@pytest.mark.parametrize("openmp", [True, False])
def test_numba_gives_the_same_bits_on_any_number_of_threads(monkeypatch, threads, openmp):
    mixer, inputs = backends.load_backend("numba"), problem(7, 60, 24)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    alone = results(mixer, *inputs)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    if not openmp:
        monkeypatch.setattr("bids_mrgan.nn.cpu.threads._openmp", lambda: None)
    torch.testing.assert_close(results(mixer, *inputs), alone, rtol=0, atol=0)
    assert sys.float_info.min / 2 > 0  # denormals are back on


def test_an_error_on_any_thread_reaches_the_caller(monkeypatch):
    from bids_mrgan.nn.cpu.threads import share_out

    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    with pytest.raises(ZeroDivisionError):
        share_out(lambda tasks: [1 / (task - 5) for task in tasks], 9)


@pytest.fixture
def candidates(monkeypatch, forget_mamba_ssm):
    """Stand-ins for GPU back ends, which go through a small trial on the CPU."""
    stand_ins, load = {}, backends.load_backend
    with monkeypatch.context() as patch:
        patch.setattr(backends, "load_backend", lambda name: stand_ins.get(name) or load(name))
        patch.setattr(backends._trial.__wrapped__.__wrapped__, "__defaults__", (2, 100, 16, 1))
        yield stand_ins


@pytest.mark.parametrize(("fast", "slow"), [("triton", "mamba-ssm"), ("mamba-ssm", "triton")])
def test_the_faster_back_end_is_chosen_and_no_random_number_is_used(candidates, fast, slow):
    candidates.update({fast: backends.load_backend("numba"), slow: reference.mix})
    state = torch.get_rng_state()
    with torch.inference_mode():
        assert backends._fastest(CPU) == fast
    assert torch.equal(state, torch.get_rng_state())


def test_a_back_end_with_wrong_results_is_not_chosen(candidates):
    fused = backends.load_backend("numba")
    candidates.update({"triton": reference.mix, "mamba-ssm": lambda vz, weights: 1.2 * fused(vz, weights)})
    assert backends._fastest(CPU) == "triton"


@pytest.mark.parametrize("triton_works", [True, False])
def test_a_broken_mamba_ssm_breaks_nothing(candidates, monkeypatch, tmp_path, caplog, triton_works):
    (tmp_path / "mamba_ssm.py").write_text("raise ImportError('undefined symbol: _ZN3c104cuda')")
    monkeypatch.syspath_prepend(tmp_path)
    candidates["triton"] = reference.mix if triton_works else lambda *_: 1 / 0
    assert MambaBlock(8)(torch.randn(1, 5, 8)).isfinite().all()
    with caplog.at_level(logging.INFO, backends.log.name):
        assert backends._fastest(CPU) == ("triton" if triton_works else "reference")
    assert "undefined symbol" in caplog.text
    assert caplog.records[-1].levelname == ("INFO" if triton_works else "WARNING")


def test_devices(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert [resolve_device(name).type for name in ("auto", "cpu", "cuda")] == ["cuda", "cpu", "cuda"]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert resolve_device("CUDA:1") == torch.device("cuda", 1)
    with pytest.raises(UsageError, match="numbered 0 to 1"):
        resolve_device("cuda:2")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert backends.scan_backend(resolve_device("auto")) == "numba"
    for name in ("cuda", "cuda:0", "gpu"):
        with pytest.raises(UsageError, match=name):
            resolve_device(name)
