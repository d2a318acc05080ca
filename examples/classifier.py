"""A model with a shape error. `summary` names the line, and a mend that it has tried.

summarize examples/classifier.py:Classifier -i 1x3x32x32
"""

from torch import nn

from summarize import ForwardError, summary


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 16, 5)
        self.pool = nn.MaxPool2d(2)
        self.fc = nn.Linear(16 * 16 * 16, 10)

    def forward(self, x):
        x = self.pool(self.conv(x).relu())
        x = x.flatten(1)
        return self.fc(x)


if __name__ == "__main__":
    try:
        summary(Classifier(), (1, 3, 32, 32))
    except ForwardError as error:
        print(error)
