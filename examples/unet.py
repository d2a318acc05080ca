"""A U-Net, whose long skip connections show as lanes and as arches."""

import torch
from torch import nn

from summarize import summary


class DoubleConv(nn.Sequential):
    def __init__(self, inputs, outputs):
        super().__init__(
            nn.Conv2d(inputs, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            nn.Conv2d(outputs, outputs, 3, padding=1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
        )


class UNet(nn.Module):
    def __init__(self, widths=(64, 128, 256, 512), classes=2):
        super().__init__()
        self.down = nn.ModuleList(map(DoubleConv, (3, *widths), widths))
        self.pool = nn.MaxPool2d(2)
        self.middle = DoubleConv(widths[-1], 2 * widths[-1])
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, stride=2) for n in widths[::-1])
        self.merge = nn.ModuleList(DoubleConv(2 * n, n) for n in widths[::-1])
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, x):
        skips = []
        for down in self.down:
            skips.append(down(x))
            x = self.pool(skips[-1])
        x = self.middle(x)
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], dim=1))
        return self.head(x)


if __name__ == "__main__":
    summary(UNet().eval(), (1, 3, 256, 256))
