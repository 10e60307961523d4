import copy
import platform
import subprocess
import sys

import pytest
import torch
from mambapy.vim import MambaConfig, VMambaBlock
from torch import nn

from bids_mrgan.nn import Linear, MambaBlock, memory, takes_weight_decay
from bids_mrgan.nn.device import autocast


def relative_error(found, expected):
    return ((found.cpu() - expected).norm() / expected.norm()).item()


def mambapy_twin(block):
    """mambapy's mixer, and for each of our parameters the views of its own that correspond."""
    peer = VMambaBlock(MambaConfig(d_model=len(block.norm.weight), n_layers=1))
    places = {
        "conv": ("conv1d{}.weight", lambda w: w[:, 0].T),
        "conv_bias": ("conv1d{}.bias", lambda w: w),
        "select": ("x_proj{}.weight", lambda w: w),
        "step": ("dt_proj{}.weight", lambda w: w.T),
        "step_bias": ("dt_proj{}.bias", lambda w: w),
        "A_log": ("A_log{}", lambda w: w),
        "D": ("D{}", lambda w: w),
    }
    pairs = [(name, ..., peer.get_parameter(name), lambda w: w) for name in ("in_proj.weight", "out_proj.weight")]
    for ours, (theirs, view) in places.items():
        pairs += [(ours, way, peer.get_parameter(theirs.format(end)), view) for way, end in enumerate(["", "_b"])]
    for ours, way, theirs, view in pairs:
        view(theirs.data).copy_(block.get_parameter(ours).data[way])
    return peer, pairs


@pytest.mark.parametrize(("width", "tokens"), [(20, 33), (64, 400)])
def test_block_matches_mambapy_in_values_and_gradients(width, tokens):
    torch.manual_seed(0)
    block = MambaBlock(width)
    for parameter in block.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    (peer, pairs), norm = mambapy_twin(block), copy.deepcopy(block.norm)
    x, d_out = torch.randn(2, tokens, width, requires_grad=True), torch.randn(2, tokens, width)
    x_peer = x.detach().requires_grad_()
    found, expected = block(x), x_peer + peer(norm(x_peer))
    torch.autograd.backward([found, expected], [d_out, d_out])
    assert relative_error(found - x, expected - x) < 1e-5
    assert relative_error(x.grad - d_out, x_peer.grad - d_out) < 1e-5
    assert relative_error(block.norm.weight.grad, norm.weight.grad) < 1e-5
    for ours, way, theirs, view in pairs:
        assert relative_error(block.get_parameter(ours).grad[way], view(theirs.grad)) < 1e-5, ours


def test_published_sizes_and_initial_values():
    assert [sum(p.numel() for p in MambaBlock(width).parameters()) for width in (384, 256)] == [1_043_328, 482_560]
    block = MambaBlock(64, depth=4)
    steps = nn.functional.softplus(block.step_bias)
    assert 0.00099 < steps.min() < 0.002 and 0.05 < steps.max() < 0.101
    torch.testing.assert_close(block.A_log.exp(), torch.arange(1.0, 17).expand(2, 128, 16))
    assert block.out_proj.weight.abs().max().item() == pytest.approx(128**-0.5 / 2, rel=0.01)


def test_spectral_block_has_unit_norms_and_a_fixed_depth_factor():
    torch.manual_seed(0)
    deep, shallow = MambaBlock(16, depth=9, spectral=True).eval(), MambaBlock(16, spectral=True).eval()
    shallow.load_state_dict(deep.state_dict())
    for layer in (deep.in_proj, deep.out_proj):
        assert torch.linalg.matrix_norm(layer.weight, 2).item() == pytest.approx(1, abs=0.05)
    x = torch.randn(2, 10, 16)
    assert relative_error(3 * (deep(x) - x), shallow(x) - x) < 1e-4


def test_only_weight_matrices_decay():
    names = {
        name
        for name, parameter in nn.Sequential(MambaBlock(8)).named_parameters()
        if takes_weight_decay(name, parameter)
    }
    assert names == {"0.conv", "0.select", "0.step", "0.in_proj.weight", "0.out_proj.weight"}


def test_a_sample_does_not_depend_on_its_batch():
    block, x = MambaBlock(48), torch.randn(17, 100, 48)
    x[0] = torch.nan
    with torch.inference_mode():
        torch.testing.assert_close(block(x[5:6]), block(x)[5:6], rtol=0, atol=1e-6)


def test_other_precisions_layouts_and_empty_batches():
    block, x = MambaBlock(16), torch.randn(2, 16, 30).mT
    expected = copy.deepcopy(block).double()(x.double()) - x
    assert relative_error(block(x) - x, expected) < 1e-5
    with torch.autocast("cpu", torch.bfloat16):
        assert block(x.bfloat16()).dtype == torch.float32
        assert relative_error(block(x) - x, expected) < 0.02
    assert block(x[:0]).shape == (0, 30, 16)


def test_training_keeps_no_states():
    block, x, kept = MambaBlock(384), torch.randn(2, 400, 384, requires_grad=True), {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        block(x)
    assert sum(kept.values()) < 9 * x.nbytes + 8 * 1_043_328  # the states alone are 64 times x


@pytest.mark.parametrize("shape", [(1, 1, 5), (3, 50, 37), (4, 37)], ids=str)
def test_linear_matches_torch(shape):
    ours, plain = Linear(shape[-1], 21), nn.Linear(shape[-1], 21)
    plain.load_state_dict(ours.state_dict())
    x, d_out = torch.randn(shape, requires_grad=True), torch.randn(*shape[:-1], 21)
    found, expected = ([m(x), *torch.autograd.grad(m(x), [x, m.weight, m.bias], d_out)] for m in (ours, plain))
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_stack_trained_on_a_gpu_gives_the_same_results_on_a_cpu():
    torch.manual_seed(0)
    stack = nn.Sequential(*(MambaBlock(384, depth=24) for _ in range(24))).cuda()
    optimizer, x, losses = torch.optim.Adam(stack.parameters(), 1e-3), torch.randn(4, 400, 384, device="cuda"), []
    for _ in range(20):
        with autocast(x.device):
            losses.append((stack(x) - x.roll(1, 1)).square().mean())
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 2
    with torch.no_grad():
        single = stack(x)
        with autocast(x.device):
            mixed = stack(x)
        expected = stack.cpu()(x.cpu())
    print(f"float32: {relative_error(single, expected):.1e}, mixed: {relative_error(mixed, expected):.1e}")
    assert relative_error(single, expected) < 1e-5
    assert relative_error(mixed, expected) < 2e-2


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
def test_freed_memory_is_reused_without_page_faults():
    code = """
import resource, runpy, sys
with runpy.run_path(sys.argv[1])["reusing_memory"]():
    for _ in range(3):
        print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
        len([bytearray(b"x") * 2**22 for _ in range(20)])
"""
    output = subprocess.check_output([sys.executable, "-c", code, memory.__file__])
    start, first, second = map(int, output.split())
    assert second - first < (first - start) / 10
