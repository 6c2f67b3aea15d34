"""Trains a two-layer graph network to tell which community each node of a random graph belongs to."""

import jax
import jax.numpy as jnp
import numpy as np

import ir
import lower
from lower import geometric

NODES, COMMUNITIES, DEGREE = 2000, 4, 10
FEATURES, HIDDEN = 16, 32
LABELLED = 200
STEPS, LEARNING_RATE = 100, 0.5


def community_graph(random: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Features, labels, sources and targets. Most edges stay in a community, and features are mostly noise."""
    labels = np.arange(NODES) % COMMUNITIES
    centres = random.normal(0, 0.25, (COMMUNITIES, FEATURES))
    features = (centres[labels] + random.normal(0, 1, (NODES, FEATURES))).astype(np.float32)
    source, anywhere = random.integers(0, NODES, (2, NODES * DEGREE // 2))
    same_community = anywhere - labels[anywhere] + labels[source]
    target = np.where(random.random(len(source)) < 0.7, same_community, anywhere)
    loops = np.arange(NODES)
    return features, labels, np.concatenate([source, target, loops]), np.concatenate([target, source, loops])


def network(source: np.ndarray, target: np.ndarray, random: np.random.Generator) -> ir.Graph:
    """Two graph convolutions, from node features to log-probabilities."""
    edges = geometric.prepare_edges(source, target)
    degrees = np.bincount(target)
    g = ir.create_context().create_graph()
    weights = g.constant(ir.f32[len(source)], (degrees[source] * degrees[target]) ** -0.5)

    def convolution(x: ir.Node, inputs: int, outputs: int, name: str) -> ir.Node:
        matrix = g.parameter(f"{name}.weight", random.normal(0, inputs**-0.5, (inputs, outputs)).astype(np.float32))
        bias = g.parameter(f"{name}.bias", np.zeros(outputs, np.float32))
        return geometric.send_ue_recv(x @ matrix, weights, edges, message_op="mul", name=name) + bias

    hidden = convolution(g.input(ir.f32[NODES, FEATURES], name="features"), FEATURES, HIDDEN, "first").relu()
    g.set_output_node(convolution(hidden, HIDDEN, COMMUNITIES, "second").log_softmax())
    return g.finalize()


def main() -> None:
    random = np.random.default_rng(0)
    features, labels, source, target = community_graph(random)
    model = lower.compile(network(source, target, random))

    def loss_and_accuracy(parameters: dict[str, jax.Array]) -> tuple[jax.Array, jax.Array]:
        """The loss on the labelled nodes, and the accuracy on all others."""
        scores = model.apply(parameters, features)
        loss = -scores[jnp.arange(LABELLED), labels[:LABELLED]].mean()
        return loss, (scores.argmax(1) == labels)[LABELLED:].mean()

    @jax.jit
    def step(parameters: dict[str, jax.Array]) -> tuple[dict[str, jax.Array], tuple[jax.Array, jax.Array]]:
        figures, gradients = jax.value_and_grad(loss_and_accuracy, has_aux=True)(parameters)
        return jax.tree.map(lambda value, gradient: value - LEARNING_RATE * gradient, parameters, gradients), figures

    print(f"{NODES} nodes, of which {LABELLED} are labelled; {len(source)} edges; {COMMUNITIES} communities")
    parameters = model.parameters
    for number in range(STEPS + 1):
        parameters, (loss, accuracy) = step(parameters)
        if number % 20 == 0:
            print(f"step {number:3}: loss {loss:.3f}, accuracy on unlabelled nodes {accuracy:.1%}")


if __name__ == "__main__":
    main()
