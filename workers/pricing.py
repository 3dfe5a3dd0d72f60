"""What a model's tokens cost."""

from datetime import UTC, date, datetime
from functools import lru_cache

from stepward.errors import ConfigurationError
from stepward.models.release import Release
from stepward.settings import Price

FLEX = 0.5
_LONG_PROMPT = 200_000  # Some models cost more above this many input tokens.
_MILLION = 1_000_000


@lru_cache(maxsize=256)
def _listed(model: str, long: bool, day: date) -> Price | None:
    """Looking a price up costs as much as a step, so the rates are taken once a day."""
    from genai_prices import Usage, calc_price

    tokens = 2 * _LONG_PROMPT if long else 1000
    try:
        fresh = calc_price(Usage(input_tokens=tokens, output_tokens=tokens), model, provider_id="google")
        cached = calc_price(Usage(input_tokens=tokens, cache_read_tokens=tokens), model, provider_id="google")
    except LookupError:
        return None
    amounts = {"input": fresh.input_price, "output": fresh.output_price, "cached": cached.input_price}
    return Price(**{name: float(amount * _MILLION / tokens) for name, amount in amounts.items()})


class Prices:
    def __init__(self, given: dict[str, Price]) -> None:
        self._given = given

    def of(self, model: str, input_tokens: int = 0) -> Price | None:
        return self._given.get(model) or _listed(model, input_tokens > _LONG_PROMPT, datetime.now(UTC).date())

    def cost(self, model: str, input_tokens: int, cached_tokens: int, output_tokens: int) -> float:
        """Output includes thinking. A model with no known price counts as free."""
        price = self.of(model, input_tokens)
        if price is None:
            return 0
        cached = price.input if price.cached is None else price.cached
        fresh = input_tokens - cached_tokens
        return (fresh * price.input + cached_tokens * cached + output_tokens * price.output) / _MILLION

    def require(self, release: Release, *, limited: bool) -> None:
        for model in filter(None, (release.model, release.router_model)):
            if self.of(model) is None and limited:
                raise ConfigurationError(
                    f"{release.flow} has a dollar limit, but the price of {model} is not known. Give it in "
                    f'dollars for a million tokens: STEPWARD_PRICES=\'{{"{model}": {{"input": 1.5, "output": 7.5}}}}\''
                )
