"""Small networks of the kinds that run on phones, with the layers that their large relatives have."""

import torch
from torch import nn
from torch.nn import functional


def _unit(before, after, kernel, stride=1, groups=1, activation=nn.Hardswish):
    convolution = nn.Conv2d(before, after, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(after), activation())


class _InvertedResidual(nn.Module):
    def __init__(self, before, after, kernel, stride=1, activation=nn.Hardswish):
        super().__init__()
        wide = 3 * before
        self.widen = nn.Sequential(
            _unit(before, wide, 1, activation=activation), _unit(wide, wide, kernel, stride, wide, activation)
        )
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, 8, 1), nn.ReLU(), nn.Conv2d(8, wide, 1), nn.Hardsigmoid()
        )
        self.narrow = _unit(wide, after, 1, activation=nn.Identity)
        self.is_residual = before == after and stride == 1

    def forward(self, x):
        wide = self.widen(x)
        y = self.narrow(wide * self.gate(wide))
        return x + y if self.is_residual else y


class Detector(nn.Module):
    """A feature pyramid, with one head that marks pixels and one that proposes boxes."""

    def __init__(self):
        super().__init__()
        self.stem = _unit(3, 16, 3, 2)
        self.stages = nn.ModuleList(
            nn.Sequential(_InvertedResidual(before, after, 3, 2, activation), _InvertedResidual(after, after, 5))
            for before, after, activation in ((16, 24, nn.ReLU6), (24, 32, nn.SiLU), (32, 48, nn.LeakyReLU))
        )
        self.laterals = nn.ModuleList(nn.Conv2d(width, 16, 1) for width in (24, 32, 48))
        self.mask = nn.Sequential(
            nn.ConvTranspose2d(32, 16, 2, 2),
            nn.BatchNorm2d(16),
            nn.PReLU(16),
            nn.ConvTranspose2d(16, 4, 3, 2, padding=1, output_padding=1, groups=4),
            nn.Sigmoid(),
        )
        self.boxes = nn.Sequential(nn.MaxPool2d(3, 2, ceil_mode=True), nn.Conv2d(16, 12, 3, padding=2, dilation=2))

    def forward(self, image):
        x, levels = self.stem(image), []
        for stage, lateral in zip(self.stages, self.laterals, strict=True):
            x = stage(x)
            levels.append(lateral(x))
        fine, middle, coarse = levels
        middle = middle + functional.interpolate(coarse, scale_factor=2.0)
        enlarged = functional.interpolate(middle, fine.shape[2:], mode="bilinear")
        centres, extents = self.boxes(middle).permute(0, 2, 3, 1).reshape(image.shape[0], -1, 4).chunk(2, -1)
        return self.mask(torch.cat([fine, enlarged], 1)), torch.cat([centres.sigmoid(), extents.exp()], -1)


class Recogniser(nn.Module):
    """Reads a line of text, 32 pixels high and of any width."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            _unit(3, 16, 3, 2),
            _InvertedResidual(16, 24, 3, (2, 1), nn.ReLU),
            _InvertedResidual(24, 24, 5),
            _InvertedResidual(24, 32, 5, (2, 1)),
            nn.AvgPool2d((4, 2)),
        )
        self.context = nn.LSTM(32, 24, bidirectional=True)
        self.classes = nn.Linear(48, 37)

    def forward(self, image):
        columns = self.features(image).squeeze(2).permute(2, 0, 1)
        return self.classes(self.context(columns)[0]).log_softmax(-1)


def lstm():
    return nn.LSTM(12, 20, num_layers=2, batch_first=True, bidirectional=True)


def gru():
    return nn.GRU(12, 20, num_layers=2, batch_first=True, bidirectional=True)


def seeded(make, example):
    """Batch statistics are measured on the example, or the signal would fade from layer to layer."""
    torch.manual_seed(0)
    network = make()
    torch.optim.swa_utils.update_bn([torch.from_numpy(example)], network)
    return network.eval()


class Outputs(nn.Module):
    """A Hugging Face model as a function from the given keywords to its first output."""

    def __init__(self, network, *names, **settings):
        super().__init__()
        self.network, self.names, self.settings = network, names, settings

    def forward(self, *inputs):
        return self.network(**dict(zip(self.names, inputs, strict=True)), **self.settings)[0]
