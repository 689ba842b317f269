from hypothesis import strategies as st

texts = st.text(max_size=60)
words = st.text(min_size=1, max_size=60)

# Keys that the parsers look for, so that random JSON gets past their first check.
KEYS = """model messages role content type text tool_calls id function name arguments tool_call_id
tools parameters stream n stream_options input instructions previous_response_id call_id output
summary system max_tokens tool_use_id input_schema contents parts functionCall functionResponse args
response functionDeclarations generationConfig candidateCount systemInstruction properties items
required strict dimensions requests include store refusal response_format thinking"""
WORDS = """user assistant tool system model function function_call function_call_output message text
reasoning item_reference tool_use tool_result thinking object array custom fc_1 rs_1 json_object"""


def json_values(keys=(), words=()):
    keys, words = keys or KEYS.split(), words or WORDS.split()
    leaves = (
        st.none()
        | st.booleans()
        | st.integers(-2, 3)
        | st.sampled_from(words)
        | st.text(max_size=5)
    )
    return st.recursive(
        leaves | st.floats(allow_nan=False, allow_infinity=False),
        lambda inner: (
            st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(keys), inner, max_size=5)
        ),
        max_leaves=20,
    )


@st.composite
def mutated(draw, value, replacements):
    """The value with one part of it, at any depth, replaced or removed."""
    if not isinstance(value, dict | list) or not value or draw(st.integers(0, 7)) == 0:
        return draw(replacements)
    copy = value.copy()
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    if draw(st.integers(0, 7)) == 0:
        del copy[key]
    else:
        copy[key] = draw(mutated(value[key], replacements))
    return copy


arguments = st.dictionaries(
    texts, st.none() | st.booleans() | st.integers(-99, 99) | texts, max_size=3
)
calls = st.fixed_dictionaries({"tool": st.just("weather"), "args": arguments})
answers = (
    st.fixed_dictionaries(
        {"reply": words},
        optional={
            "reasoning": words,
            "tools": st.lists(calls, min_size=1, max_size=3),
            "usage": st.lists(st.integers(1, 10**6), min_size=2, max_size=2),
        },
    )
    | calls
)
