"""A convolutional-recurrent network that reads a line of text from a picture."""

from torch import nn

from summarize import summary


class TextReader(nn.Module):
    def __init__(self, alphabet=37, hidden=128):
        super().__init__()
        self.features = nn.Sequential()
        for inputs, outputs, window in ((1, 32, 2), (32, 64, 2), (64, 128, (2, 1))):
            self.features.append(nn.Conv2d(inputs, outputs, 3, padding=1))
            self.features.extend([nn.ReLU(), nn.MaxPool2d(window)])
        self.reader = nn.LSTM(128 * 4, hidden, num_layers=2, bidirectional=True, batch_first=True)
        self.letters = nn.Linear(2 * hidden, alphabet)

    def forward(self, picture):
        columns = self.features(picture).flatten(1, 2).transpose(1, 2)
        states, _ = self.reader(columns)
        return self.letters(states).log_softmax(-1)


if __name__ == "__main__":
    summary(TextReader().eval(), (1, 1, 32, 128))
