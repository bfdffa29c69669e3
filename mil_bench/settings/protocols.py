"""The evaluation protocols. docs/protocols.md gives the reasons."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from mil_bench.settings.recipe import Recipe

if TYPE_CHECKING:
    from mil_bench.model.traits import Traits


@dataclass(frozen=True)
class Protocol:
    name: str
    recipe: Recipe = field(default_factory=Recipe)
    stratified: bool = True  # if not, the folds are equal slices of one permutation
    standardise: bool = True
    picks_on_test: bool = False  # it reports the first epoch with the best test accuracy, and not the last
    as_published: bool = False  # models take their `paper_recipe` and `paper_options`, and AUC ranks predicted classes
    tunes: "Protocol | None" = None  # the protocol whose folds it chooses among, after a search inside each

    @property
    def of_one_fit(self) -> "Protocol":
        return self.tunes or self

    def recipe_for(self, traits: "Traits", overrides: Mapping[str, Any]) -> Recipe:
        """Before a task has its say."""
        return replace(self.recipe, **{**self.recipe_of_model(traits), **overrides})

    def recipe_of_model(self, traits: "Traits") -> Mapping[str, Any]:
        return traits.paper_recipe if self.as_published else traits.recipe

    def options_for(self, traits: "Traits") -> Mapping[str, Any]:
        return traits.paper_options if self.as_published else {}


FAIR = Protocol("fair")
TUNED = Protocol("tuned", tunes=FAIR)
PAPER = Protocol(
    "paper",
    Recipe(epochs=100, batch_size=1, lr=1e-4, optimizer="adam", schedule="steps", shuffle=False),
    stratified=False,
    standardise=False,
    picks_on_test=True,
    as_published=True,
)
PROTOCOLS = {protocol.name: protocol for protocol in (FAIR, TUNED, PAPER)}
