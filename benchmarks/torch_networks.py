"""Well-known architectures in PyTorch, with random weights. The first four are MLPerf Tiny's."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import nn
from torch.fx.experimental.optimization import fuse
from torchvision import models


def separable(source: int, channels: int, stride: int = 1) -> list[nn.Module]:
    depthwise = nn.Conv2d(source, source, 3, stride, padding=1, groups=source)
    return [depthwise, nn.ReLU(), nn.Conv2d(source, channels, 1), nn.ReLU()]


def classifier(channels: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes), nn.Softmax(1)]


def keyword_spotting() -> nn.Module:
    blocks = [layer for _ in range(4) for layer in separable(64, 64)]
    stem = nn.Conv2d(1, 64, (10, 4), 2, padding=(5, 1))
    return nn.Sequential(stem, nn.ReLU(), *blocks, *classifier(64, 12))


def visual_wake_words() -> nn.Module:
    widths = [8, 16, 32, 32, 64, 64, 128, 128, 128, 128, 128, 128, 256, 256]
    layers = [nn.Conv2d(3, 8, 3, 2, padding=1), nn.ReLU()]
    for source, channels in pairwise(widths):
        layers += separable(source, channels, stride=2 if 8 < source < channels else 1)
    return nn.Sequential(*layers, *classifier(256, 2))


class Residual(nn.Module):
    def __init__(self, source: int, channels: int) -> None:
        super().__init__()
        stride = channels // source
        self.first = nn.Conv2d(source, channels, 3, stride, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)
        self.shortcut = nn.Conv2d(source, channels, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return (self.second(self.first(x).relu()) + self.shortcut(x)).relu()


def resnet8() -> nn.Module:
    blocks = Residual(16, 16), Residual(16, 32), Residual(32, 64)
    return nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), *blocks, *classifier(64, 10))


def autoencoder() -> nn.Module:
    widths = [640, 128, 128, 128, 128, 8, 128, 128, 128, 128, 640]
    layers = [layer for sizes in pairwise(widths) for layer in (nn.Linear(*sizes), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def transformer() -> nn.Module:
    layers = (nn.TransformerEncoderLayer(128, 4, 256, batch_first=True) for _ in range(2))
    return nn.Sequential(*layers)


class LastOfLstm(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm, self.dense = nn.LSTM(40, 64, batch_first=True), nn.Linear(64, 12)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.dense(self.lstm(x)[0][:, -1])


def from_torchvision(name: str) -> Callable[[], nn.Module]:
    """With its batch norms folded into the convolutions, as for any deployment."""
    return lambda: fuse(models.get_model(name).eval())


PHOTOGRAPH = (1, 3, 224, 224)
NETWORKS = {
    "DS-CNN": (keyword_spotting, (1, 1, 49, 10)),
    "MobileNetV1 0.25": (visual_wake_words, (1, 3, 96, 96)),
    "ResNet-8": (resnet8, (1, 3, 32, 32)),
    "Autoencoder": (autoencoder, (1, 640)),
    "Transformer": (transformer, (1, 64, 128)),
    "LSTM": (LastOfLstm, (1, 49, 40)),
    "MobileNetV2": (from_torchvision("mobilenet_v2"), PHOTOGRAPH),
    "MobileNetV3 small": (from_torchvision("mobilenet_v3_small"), PHOTOGRAPH),
    "ResNet-18": (from_torchvision("resnet18"), PHOTOGRAPH),
    "ResNet-50": (from_torchvision("resnet50"), PHOTOGRAPH),
}


def network(name: str) -> tuple[nn.Module, torch.Tensor]:
    """With an input. He's initialization keeps the outputs of a deep network dependent on it."""
    torch.manual_seed(0)
    make, shape = NETWORKS[name]
    module = make().eval().requires_grad_(False)
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    return module, torch.randn(shape)
