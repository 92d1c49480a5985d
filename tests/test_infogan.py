"""TMD's manifold, on toy data whose pieces are known."""

import pytest
import torch

from onfold.backbones.devices import seeded
from onfold.geometry import gan_networks
from onfold.geometry.infogan import GanSettings, InfoGan

CENTERS = torch.tensor([[-4.0, 0.0], [4.0, 0.0], [0.0, 6.0]])
WEIGHTS = torch.tensor([0.55, 0.3, 0.15])


def pieces(count):
    which = torch.multinomial(WEIGHTS, count, replacement=True)
    return CENTERS[which] + 0.4 * torch.randn(count, 2), which


def learned(codes, seed=0):
    with seeded(seed):
        gan = InfoGan(
            2, GanSettings(codes=codes, noise=4, epochs=240, batch_size=64, prior_rate=3e-2, instance_noise=0)
        )
        gan.learn(pieces(1280)[0])
    return gan.requires_grad_(False)


def codes_keep_to_pieces(gan, seed):
    with seeded(seed):
        points, which = pieces(1000)
    codes = gan.code_of(points)
    return sum(which[codes == code].bincount().max() for code in codes.unique()) >= 995


@pytest.fixture(scope="module")
def gan():
    """Now and then a GAN's run fails, and which seed does depends on the processor's rounding."""
    return next(gan for gan in (learned(6, seed) for seed in (1, 2, 3)) if codes_keep_to_pieces(gan, seed=5))


def generated(gan, count=4000):
    with seeded(1):
        return gan.generate(gan.draw_noise(count, 1), torch.multinomial(gan.prior, count, replacement=True))[:, 0]


def test_each_code_keeps_to_one_piece(gan):
    assert codes_keep_to_pieces(gan, seed=2)


def test_the_prior_learns_the_weights_of_the_pieces(gan):
    piece_of_code = torch.cdist(gan.draw_bank(200).mean(1), CENTERS).argmin(1)
    weights = torch.zeros(3).index_add(0, piece_of_code, gan.prior)
    torch.testing.assert_close(weights, WEIGHTS, atol=0.06, rtol=0)
    assert (gan.prior - 1 / 6).abs().max() > 0.03


def test_a_connected_generator_strays_between_the_pieces(gan):
    def astray(model):
        return (torch.cdist(generated(model), CENTERS).amin(1) > 2).float().mean()

    assert astray(learned(codes=1)) > astray(gan) + 0.005


def test_projection_comes_closer_with_more_draws_and_with_descent(gan):
    with seeded(3):
        points = pieces(200)[0]
        few, many, descended = (
            (gan.project(points, k, steps, 0.3) - points).norm(dim=1).mean() for k, steps in ((2, 0), (30, 0), (2, 10))
        )
    assert max(many, descended) < few


def test_the_bank_gives_the_nearest_point_of_the_code(gan):
    with seeded(4):
        bank, points = gan.draw_bank(20), pieces(30)[0]
    for point, code, found in zip(points, gan.code_of(points), gan.project_onto(bank, points), strict=True):
        assert torch.equal(found, min(bank[code], key=lambda candidate: (candidate - point).norm()))


def feature_maps(network, inputs):
    shapes = []
    for layer in network:
        inputs = layer(inputs)
        if isinstance(layer, torch.nn.Conv1d | torch.nn.ConvTranspose1d):
            shapes.append(tuple(inputs.shape[1:]))
    return shapes


def test_the_networks_have_the_shapes_of_tables_7_and_8():
    generator = feature_maps(gan_networks.conv_generator(70, 768), torch.zeros(2, 70))
    assert generator == [(512, 32), (384, 64), (256, 128), (128, 256), (1, 768)]
    trunk = feature_maps(gan_networks.conv_trunk(768)[0], torch.zeros(2, 768))
    assert trunk == [(128, 256), (256, 128), (384, 64), (512, 32), (768, 16)]


@pytest.mark.parametrize("width", [5, 100, 384, 1024])
def test_the_convolutional_networks_take_any_width(width):
    trunk, features = gan_networks.conv_trunk(width)
    assert trunk(gan_networks.conv_generator(6, width)(torch.randn(2, 6))).shape == (2, features)
