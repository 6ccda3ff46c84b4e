"""Stored values build their schemas on first use."""

from loadstone.stored import Stored


def test_a_whole_builds_its_parts_for_other_wholes_to_use():
    class Leaf(Stored):
        size: int

    class Tree(Stored):
        leaves: dict[str, list[Leaf | None]] = {}
        branches: list["Tree"] = []

    assert not Leaf.__pydantic_complete__
    tree = Tree.model_validate_json('{"branches": [{"leaves": {"a": [{"size": 1}]}}]}')
    assert Leaf.__pydantic_complete__
    assert tree == Tree(branches=[Tree(leaves={"a": [Leaf(size=1)]})])
