"""OpenAI's legacy Completions and moderations, through its SDK."""

import openai
import pytest
from sdks import SDKS

from llmstub import error

TEXT = "one two three four"


@pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")
def test_legacy_completions_plain_streamed_and_in_a_batch(llmstub):
    llmstub.load(*[f"reply:{TEXT}"] * 3, error("rate_limit"), strict=True)
    with SDKS["chat"](llmstub.url) as sdk:
        create = sdk.client.completions.create
        plain = create(model="m", prompt="a")
        usage = {"include_usage": True}
        *chunks, last = create(model="m", prompt="a", stream=True, stream_options=usage)
        batch = create(model="m", prompt=["a", "b"], n=2)
        with pytest.raises(openai.RateLimitError):
            create(model="m", prompt="a")
    assert (plain.choices[0].text, plain.choices[0].finish_reason) == (TEXT, "stop")
    assert "".join(chunk.choices[0].text for chunk in chunks) == TEXT
    assert (chunks[-1].choices[0].finish_reason, last.usage) == ("stop", plain.usage)
    assert [(choice.index, choice.text) for choice in batch.choices] == [*enumerate([TEXT] * 4)]
    assert [request.warnings for request in llmstub.requests] == [[]] * 4


def test_moderations_flag_only_what_a_rule_names_and_spend_no_step(llmstub):
    rule = {
        "when": {"path": "/v1/moderations", "contains": "fight"},
        "reply": "violence, self-harm",
    }
    llmstub.load("reply:first", "reply:second", rules=[rule], strict=True)
    with SDKS["chat"](llmstub.url) as sdk:
        clean = sdk.client.moderations.create(input=["a", "b"]).results
        (hit,) = sdk.client.moderations.create(input=[{"type": "text", "text": "a fight"}]).results
        assert sdk.ask(False).text == "first"
    assert [result.flagged for result in (*clean, hit)] == [False, False, True]
    flagged = {name for name, is_hit in hit.categories.to_dict().items() if is_hit}
    assert flagged == {"violence", "self-harm"}
    assert hit.category_scores.violence > 0.5 > hit.category_scores.hate
    openai.types.Moderation.model_validate(hit.to_dict())
