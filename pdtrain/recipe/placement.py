"""The keys of [cluster] that a scheduler reads."""

from pdtrain.recipe.keys import Section


class Placement(Section, frozen=True, kw_only=True):
    pass
