"""A DCGAN pair, and one whole training step of both."""

import torch
from torch import nn

import summarize


class Generator(nn.Sequential):
    def __init__(self, noise=100, width=32):
        widths = [noise, 4 * width, 2 * width, width]
        super().__init__()
        for inputs, outputs in zip(widths, widths[1:]):
            stride, padding = (1, 0) if inputs == noise else (2, 1)
            self.append(nn.ConvTranspose2d(inputs, outputs, 4, stride, padding, bias=False))
            self.extend([nn.BatchNorm2d(outputs), nn.ReLU()])
        self.extend([nn.ConvTranspose2d(width, 3, 4, 2, 1), nn.Tanh()])


class Discriminator(nn.Sequential):
    def __init__(self, width=32):
        super().__init__(nn.Conv2d(3, width, 4, 2, 1), nn.LeakyReLU(0.2))
        for inputs in (width, 2 * width):
            self.append(nn.Conv2d(inputs, 2 * inputs, 4, 2, 1, bias=False))
            self.extend([nn.BatchNorm2d(2 * inputs), nn.LeakyReLU(0.2)])
        self.extend([nn.Conv2d(4 * width, 1, 4), nn.Flatten(0)])


def scan_one_step(batch=16):
    torch.manual_seed(0)
    generator, discriminator = Generator(), Discriminator()
    g_optimizer = torch.optim.Adam(generator.parameters(), lr=2e-4)
    d_optimizer = torch.optim.Adam(discriminator.parameters(), lr=2e-4)
    bce = nn.BCEWithLogitsLoss()
    real, noise = torch.rand(batch, 3, 32, 32) * 2 - 1, torch.randn(batch, 100, 1, 1)

    with summarize.scan(G=generator, D=discriminator) as run:
        fake = generator(noise)

        d_optimizer.zero_grad()
        real_loss = bce(discriminator(real), torch.ones(batch))
        fake_loss = bce(discriminator(fake.detach()), torch.zeros(batch))
        (real_loss + fake_loss).backward()
        d_optimizer.step()

        g_optimizer.zero_grad()
        bce(discriminator(fake), torch.ones(batch)).backward()
        g_optimizer.step()
    return run.summary


if __name__ == "__main__":
    summarize.summary(Generator(), (16, 100, 1, 1))
    print()
    summarize.summary(Discriminator(), (16, 3, 32, 32))
    print()
    scan_one_step().show()
