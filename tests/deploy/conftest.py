import pytest
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.nodes import ScalarNode

from loadstone.testing.project import ScratchProject


class _WithFunctions(SafeConstructor):
    """Reads `!Ref Bucket` as {"Ref": "Bucket"}."""

    def function(self, name, node):
        is_text = isinstance(node, ScalarNode)
        return {name: node.value if is_text else self.construct_sequence(node, deep=True)}


_WithFunctions.add_multi_constructor("!", _WithFunctions.function)


@pytest.fixture(scope="session")
def ecs_project(tmp_path_factory):
    project = ScratchProject(tmp_path_factory.mktemp("ecs"))
    project.call("deploy", "ecs")
    return project


@pytest.fixture(scope="session")
def stack(ecs_project):
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = _WithFunctions
    return reader.load(ecs_project.root / "deploy/ecs/stack.yaml")
