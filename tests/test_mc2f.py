"""MC²F's maths against oracles."""

import gudhi
import gudhi.hera
import numpy as np
import pytest
import torch
import toy
from hypothesis import given
from hypothesis import strategies as st
from torchdiffeq import odeint

import onfold
from onfold.backbones.devices import seeded
from onfold.defenses.mc2f import PairBatch
from onfold.geometry import distances
from onfold.geometry.flow import RiemannianFlow
from onfold.geometry.geodesic import solve_geodesics
from onfold.geometry.metric import StratifiedMetric
from onfold.geometry.persistence import death_times, diagram_distance
from onfold.geometry.reduction import Reduction


def random_flow(dimension):
    with seeded(0):
        flow = RiemannianFlow(StratifiedMetric(dimension, 3, 2, 0.5), dimension, 16, steps=8)
        for parameter in flow.parameters():
            parameter.data.normal_(std=0.4)
    return flow.double()


def cloud(seed, count, dimension=3):
    return torch.tensor(np.random.default_rng(seed).normal(size=(count, dimension)))


def test_the_metrics_shortcuts_agree_with_its_matrix():
    metric, points, vectors = random_flow(9).metric, cloud(0, 20, 9), cloud(1, 20, 9)
    matrix = metric(points)
    assert torch.linalg.eigvalsh(matrix).min() >= 0.5 - 1e-9
    torch.testing.assert_close(metric.log_det(points), matrix.logdet())
    torch.testing.assert_close(
        metric.squared_length(points, vectors), torch.einsum("ni,nij,nj->n", vectors, matrix, vectors)
    )


@torch.no_grad()
def test_the_density_integrates_to_one_over_the_riemannian_volume():
    flow, axis = random_flow(2), torch.linspace(-9, 9, 181).double()
    grid = torch.cartesian_prod(axis, axis)
    assert (flow.log_density(grid).exp() * flow.metric(grid).det().sqrt()).sum() * 0.1**2 == pytest.approx(1, abs=2e-3)


def test_the_log_density_is_the_integral_of_the_riemannian_divergence_by_autograd():
    flow, start = random_flow(3), cloud(2, 5)

    def derivative(time, state):
        with torch.enable_grad():
            points = state[:, :-1].detach().requires_grad_()
            velocity, volume = flow.field(time, points, flow.field.coupling())[0], flow.metric(points).det().sqrt()
            # div_G f = Σᵢ ∂ᵢ(√det G fⁱ) / √det G
            parts = (
                torch.autograd.grad((volume * velocity[:, i]).sum(), points, retain_graph=True)[0][:, i]
                for i in range(3)
            )
            return torch.column_stack([velocity, sum(parts) / volume]).detach()

    end = odeint(derivative, torch.nn.functional.pad(start, (0, 1)), torch.tensor([0.0, 1.0]).double(), rtol=1e-7)[-1]
    base = torch.distributions.Normal(0, 1).log_prob(end[:, :-1]).sum(1) - flow.metric(end[:, :-1]).logdet() / 2
    torch.testing.assert_close(flow.log_density(start), base + end[:, -1], atol=1e-3, rtol=0)


def test_a_density_does_not_depend_on_its_batch():
    flow, points = random_flow(4), 3 * cloud(3, 9, 4)
    torch.testing.assert_close(flow.log_density(points), torch.cat([flow.log_density(point[None]) for point in points]))


def solve(starts, squared_length, shortfall, **options):
    defaults = {"segments": 16, "max_steps": 4000, "stiffness": 200.0, "tolerance": 1e-12}
    return solve_geodesics(torch.tensor(starts).double(), squared_length, shortfall, **defaults | options)


def flat(points, vectors):
    return vectors.square().sum(-1)


def outside_unit_ball(ends):
    return ends.norm(dim=1) - 1


def test_geodesics_are_straight_under_the_identity():
    paths = solve([[3.0, 4.0], [0.1, 0.2]], flat, outside_unit_ball)
    assert paths.converged.all()
    expected = torch.lerp(torch.tensor([3.0, 4.0]), torch.tensor([0.6, 0.8]), torch.linspace(0, 1, 17)[:, None])
    torch.testing.assert_close(paths.waypoints[0].float(), expected, atol=0.03, rtol=0)
    assert paths.energy[1] == 0


def test_geodesics_of_the_hyperbolic_plane_are_circles():
    # From (-1, 1), the nearest point of the line x = 0 is (0, √2), along the circle of radius √2.
    paths = solve([[-1.0, 1.0]], lambda at, v: v.square().sum(-1) / at[..., 1] ** 2, lambda ends: -ends[:, 0])
    torch.testing.assert_close(paths.waypoints[0].norm(dim=1), torch.full((17,), 2**0.5).double(), atol=0.01, rtol=0)
    assert paths.energy.sqrt().item() == pytest.approx(np.arcsinh(1), abs=0.01)


def test_the_solver_keeps_to_its_cap_and_says_when_it_has_not_converged():
    calls = []
    paths = solve([[30.0, 4.0]], flat, lambda ends: calls.append(1) or outside_unit_ball(ends) ** 3, max_steps=2)
    assert len(calls) == 3
    assert not paths.converged.any()


def gudhi_diagram(points):
    tree = gudhi.RipsComplex(points=points.numpy()).create_simplex_tree(max_dimension=1)
    tree.compute_persistence(min_persistence=-1)
    diagram = tree.persistence_intervals_in_dimension(0)
    return diagram[np.isfinite(diagram[:, 1])]


@given(st.integers(0, 999), st.integers(2, 20), st.integers(2, 20), st.floats(0.1, 6))
def test_diagrams_and_their_distance_agree_with_gudhi(seed, first_size, second_size, scale):
    first, second = cloud(seed, first_size), scale * cloud(seed + 1, second_size)
    np.testing.assert_allclose(death_times(first).sort().values, np.sort(gudhi_diagram(first)[:, 1]))
    expected = gudhi.hera.wasserstein_distance(gudhi_diagram(first), gudhi_diagram(second), order=1, delta=1e-4)
    assert diagram_distance(death_times(first), death_times(second)).item() == pytest.approx(expected, rel=1e-3)


def test_equal_points_merge_at_zero():
    assert sorted(death_times(torch.tensor([[0.0], [0.0], [2.0]])).tolist()) == [0, 2]


@given(st.integers(0, 999))
def test_fisher_rao_is_twice_the_arccosine_and_smooth_at_zero(seed):
    first, second = cloud(seed, 4).log_softmax(1).requires_grad_(), cloud(seed + 1, 4).log_softmax(1)
    torch.testing.assert_close(distances.fisher_rao(first, second), 2 * ((first + second) / 2).exp().sum(1).acos())
    assert torch.autograd.grad(distances.fisher_rao(first, first.detach()).sum(), first)[0].isfinite().all()


def test_the_reduction_loses_nothing_and_sees_the_residual():
    points, reduction = (cloud(0, 200, 6) * torch.tensor([5, 4, 1, 1, 1, 1])).float(), Reduction(6, 2)
    reduction.learn(points)
    torch.testing.assert_close(reduction.restore(reduction(points), points), points, atol=1e-4, rtol=0)
    assert reduction(torch.tensor([[0.0, 0, 0, 0, 0, 40]]))[0, -1] > 4


def test_local_dimension_finds_the_dimension_of_a_plane_in_space():
    basis = cloud(0, 4, 20)
    assert distances.local_dimension(cloud(1, 200, 4) @ basis / 2, cloud(2, 4000, 4) @ basis).mean() == pytest.approx(
        4, abs=0.7
    )


def test_distances_between_samples_grow_with_a_shift():
    first, second = cloud(0, 150).numpy(), cloud(1, 150).numpy()
    assert distances.wasserstein(first, first + np.array([3, 4, 0])) == pytest.approx(5)
    assert abs(distances.mmd(first, second)) < 0.01 < distances.mmd(first, second + 1)
    assert distances.jensen_shannon(first, second) < 0.1
    assert distances.jensen_shannon(first, second + 50) == pytest.approx(1)


def test_hsic_sees_dependence_that_is_not_linear():
    first, second = cloud(0, 200, 1), cloud(1, 200, 1)
    assert distances.hsic(first, first.square()) > 10 * distances.hsic(first, second)


@pytest.fixture(scope="module")
def fitted(plain):
    settings = toy.QUICK["mc2f"] | {"training_steps": 120}
    return onfold.fit(plain, toy.rows(400, seed=1), defense="mc2f", settings=settings).stages.defenses["mc2f"]


@pytest.fixture(scope="module")
def odd(plain):
    return plain.backbone.encode([f"{good} {bad} zzz" for good in toy.PRAISE for bad in toy.BLAME])


@pytest.mark.parametrize(
    ("loss", "reaches"), [("likelihood", {"field", "metric"}), ("topology", {"field"}), ("causal", {"field", "metric"})]
)
def test_each_loss_trains_the_parts_that_it_should(fitted, plain, odd, loss, reaches):
    fitted.requires_grad_(True).zero_grad()
    points = fitted.reduction(odd.embeddings)
    latent, log_density = fitted.flow(points)
    losses = {
        "likelihood": lambda: fitted.likelihood_loss(points, log_density, points.roll(1, 0) - points),
        "topology": lambda: fitted.topology_loss(points, latent),
        "causal": lambda: fitted.causal_loss(PairBatch(odd.embeddings, -odd.logits), plain.backbone),
    }
    losses[loss]().backward(inputs=list(fitted.flow.parameters()))
    trained = {name.split(".")[0] for name, p in fitted.flow.named_parameters() if p.grad is not None and p.grad.any()}
    fitted.requires_grad_(False)
    assert trained == reaches


def test_the_learned_metric_bends_geodesics_and_they_raise_the_density(fitted, odd):
    points = fitted.reduction(odd.embeddings)
    eigenvalues = torch.linalg.eigvalsh(fitted.flow.metric(points))
    assert (eigenvalues[:, -1] / eigenvalues[:, 0]).median() > 2
    paths = fitted.geodesics(odd.embeddings)
    moved = paths.energy > 0
    length = paths.waypoints.diff(dim=1).norm(dim=2).sum(1)
    assert (length / (paths.ends - points).norm(dim=1))[moved].max() > 1.001
    assert (fitted.flow.log_density(paths.ends) > fitted.flow.log_density(points))[moved].all()


@pytest.mark.parametrize("loss", ["likelihood", "topology", "causal"])
def test_each_loss_can_be_switched_off(plain, loss):
    def suspicion(**weights):
        guard = onfold.fit(plain, toy.rows(100), defense="mc2f", settings=toy.QUICK["mc2f"] | weights)
        return guard.predict(["good bad"])[0].suspicion

    assert abs(suspicion(**{f"{loss}_weight": 0}) - suspicion()) > 1e-4
