"""Seeded damage to a SavedModel: to its graph's structure, and to its files' bytes."""

import numpy as np

from ir.importers.savedmodel import SUPPORTED_OPS, checkpoint
from tests.ir.importers.savedmodel.importing import editing

NUMBERS = [-(2**40), -(2**31), -7, -2, -1, 0, 1, 2, 3, 5, 64, 10**5, 2**31 - 1, 2**40]


def _rewire(rng, node, nodes):
    texts = [text for each in nodes for text in each.input] or ["x"]
    if node.input:
        node.input[rng.randrange(len(node.input))] = rng.choice(texts)


def _change_inputs(rng, node, nodes):
    other = rng.choice(nodes).name
    texts = [*node.input, rng.choice([other, f"^{other}", f"{other}:1", f"{other}:z:9", ""])]
    del node.input[:]
    node.input.extend(rng.sample(texts, rng.randint(len(texts) - 2, len(texts)) % (len(texts) + 1)))


def _change_op(rng, node, nodes):
    node.op = rng.choice([rng.choice(SUPPORTED_OPS), rng.choice(nodes).op])


def _change_attribute(rng, node, nodes):
    names = sorted(name for name in node.attr if name[0] != "_")
    if not names:
        return
    value, donor = node.attr[rng.choice(names)], rng.choice(nodes)
    if value.list.i:
        value.list.i[rng.randrange(len(value.list.i))] = rng.choice(NUMBERS)
    elif value.HasField("i"):
        value.i = rng.choice(NUMBERS)
    elif value.HasField("b"):
        value.b = not value.b
    elif value.HasField("f"):
        value.f = rng.choice([np.nan, np.inf, -1, 0])
    elif value.HasField("type"):
        value.type = rng.randrange(25)
    elif donor.attr and donor is not node:
        value.CopyFrom(donor.attr[rng.choice(sorted(donor.attr))])


def _change_constant(rng, node, nodes):
    constants = [each for each in nodes if each.op == "Const"]
    tensor = rng.choice(constants or nodes).attr["value"].tensor
    if tensor.tensor_shape.dim and rng.random() < 0.3:
        rng.choice(tensor.tensor_shape.dim).size = rng.choice(NUMBERS)
    elif tensor.tensor_content and len(tensor.tensor_content) % 4 == 0:
        words = np.frombuffer(tensor.tensor_content, np.int32).copy()
        words[rng.randrange(len(words))] = rng.choice(NUMBERS[1:-1])
        tensor.tensor_content = words.tobytes()
    else:
        tensor.int_val[:] = [rng.choice(NUMBERS[1:-1])]


def mutate_graph(path, rng):
    with editing(path) as model:
        functions = sorted(model.graph_def.library.function, key=lambda f: f.signature.name)
        scopes = [model.graph_def.node, *(f.node_def for f in functions)]
        for _ in range(rng.randint(1, 2)):
            (nodes,) = rng.choices(scopes, [len(scope) for scope in scopes])
            changes = [_rewire, _change_inputs, _change_op, _change_attribute, _change_constant]
            rng.choice(changes)(rng, rng.choice(nodes), nodes)
        if rng.random() < 0.1:
            ports = model.signature_def["serving_default"].inputs
            for dim in ports[rng.choice(sorted(ports))].tensor_shape.dim[-1:]:
                dim.size = rng.choice(NUMBERS)


def mutate_bytes(path, rng):
    file = rng.choice(sorted(each for each in path.rglob("*.*") if each.stat().st_size))
    data = bytearray(file.read_bytes())
    for _ in range(rng.randint(1, 3)):
        data[rng.randrange(len(data))] = rng.randrange(256)
    file.write_bytes(data[: rng.choice([None, None, rng.randrange(len(data))])])


def mutate_index_behind_its_checksum(path, rng):
    """Changes the first block and signs it again, as an attacker would."""
    file = path / "variables/variables.index"
    data = bytearray(file.read_bytes())
    signed = (n for n in range(len(data)) if data[n : n + 4] == _signature(data[:n]))
    end = next(signed)
    for _ in range(rng.randint(1, 3)):
        data[rng.randrange(end)] = rng.choice([0, 1, 2, 127, 255, rng.randrange(256)])
    data[end : end + 4] = _signature(data[:end])
    file.write_bytes(data)


def _signature(block):
    return checkpoint._checksum(bytes(block)).to_bytes(4, "little")
