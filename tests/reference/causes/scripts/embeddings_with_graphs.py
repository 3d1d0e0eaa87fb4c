"""Embeddings go to the host, but each takes its graph along."""

from parts import Net, rows

encoder = Net(4).eval()
vectors = []
for _ in range(40):
    vectors.append(encoder(rows(512)).mean(0).cpu())
