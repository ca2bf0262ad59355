"""The recipe's [metrics] section."""

from pdtrain.recipe.keys import Section


class Metrics(Section, frozen=True, kw_only=True):
    pass
