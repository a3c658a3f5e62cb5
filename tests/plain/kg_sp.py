"""KG-SP's two classifiers."""


def probabilities(model, x):
    l_a = model.attribute_classifier(model.embedders["attribute"](x).relu())
    l_o = model.object_classifier(model.embedders["object"](x).relu())
    return l_a.softmax(dim=1), l_o.softmax(dim=1)


def loss(model, batch):
    p_a, p_o = probabilities(model, batch.tokens[:, 0])
    return -sum(p_a[i, a].log() + p_o[i, o].log() for i, (a, o) in enumerate(batch.pairs)) / len(batch.pairs)


def scores(model, tokens, pairs):
    p_a, p_o = probabilities(model, tokens[:, 0])
    return p_a[:, pairs[:, 0]] * p_o[:, pairs[:, 1]]
