"""What a model's tokens cost."""

import time
from functools import lru_cache

from stepward.errors import ConfigurationError
from stepward.models.release import Release
from stepward.settings import Price

FLEX = 0.5
_LONG_PROMPT = 200_000  # Some models cost more above this many input tokens.
_MILLION = 1_000_000


@lru_cache(maxsize=256)
def _listed(model: str, long: bool, day: float) -> Price | None:
    """Looking a price up costs as much as a step, so the rates are taken once a day."""
    from genai_prices import Usage, calc_price

    name = model.rpartition("/")[2]  # The SDK also takes models/NAME and Vertex's longer paths.
    tokens = 2 * _LONG_PROMPT if long else 1000
    try:
        fresh = calc_price(Usage(input_tokens=tokens, output_tokens=tokens), name, provider_id="google")
        cached = calc_price(Usage(input_tokens=tokens, cache_read_tokens=tokens), name, provider_id="google")
    except LookupError:
        return None
    amounts = {"input": fresh.input_price, "output": fresh.output_price, "cached": cached.input_price}
    return Price(**{name: float(amount * _MILLION / tokens) for name, amount in amounts.items()})


class Prices:
    def __init__(self, given: dict[str, Price], *, capped: bool = False) -> None:
        """With a daily cap, every model needs a price."""
        self._given = given
        self._capped = capped

    def of(self, model: str, input_tokens: int = 0) -> Price | None:
        return self._given.get(model) or _listed(model, input_tokens > _LONG_PROMPT, time.time() // 86400)

    def cost(self, model: str, input_tokens: int, cached_tokens: int, output_tokens: int) -> float:
        """Output includes thinking. A model with no known price counts as free."""
        price = self.of(model, input_tokens)
        if price is None:
            return 0
        cached = price.input if price.cached is None else price.cached
        fresh = max(0, input_tokens - cached_tokens)
        return (fresh * price.input + cached_tokens * cached + output_tokens * price.output) / _MILLION

    def require(self, release: Release, *, limited: bool) -> None:
        for model in filter(None, (release.model, release.router_model)):
            if self.of(model) is None and (limited or self._capped):
                need = f"{release.flow} has a dollar limit" if limited else "STEPWARD_DAILY_USD is set"
                raise ConfigurationError(
                    f"{need}, but the price of {model} is not known. Give it in dollars for a million "
                    f'tokens: STEPWARD_PRICES=\'{{"{model}": {{"input": 1.5, "output": 7.5}}}}\''
                )
