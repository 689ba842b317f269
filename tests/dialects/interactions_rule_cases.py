"""For each rule of the Interactions API, a request that breaks it and the nearest that does not."""

from llmstub.dialects import signatures

GEMINI_3 = "gemini-3.5-flash"
SIGNATURE = signatures.sign("0" * 20)
THOUGHT = {"type": "thought", "signature": SIGNATURE}
PNG = "iVBORw0KGgo="


def text(words="hi"):
    return {"type": "text", "text": words}


def said(*content, kind="user_input"):
    return {"type": kind, "content": list(content or [text()])}


def steps(*given, model="m", **more):
    return {"model": model, "input": [said(), *given], **more}


def signed(*given):
    return steps(*given, model=GEMINI_3)


def call(call_id="a", **more):
    return {"type": "function_call", "id": call_id, "name": "f", "arguments": {}, **more}


def result(call_id="a", **more):
    return {"type": "function_result", "call_id": call_id, "name": "f", "result": "x", **more}


def returned(*content):
    return steps(call(), result(result=list(content)))


def image(data=PNG, mime_type="image/png"):
    return {"type": "image", "data": data, "mime_type": mime_type}


def configured(model="m", **config):
    return steps(model=model, generation_config=config)


ANSWERED = steps(call(), result())
SIGNED = signed(THOUGHT, call(), result())
OUTPUT = said(kind="model_output")
FOLLOWS = "function response turn comes immediately after a function call turn"
NO_TEXT = "Missing text in content of type text."
# The guide "Moving from generateContent to Interactions" found the live API to take such results.
DISPUTED = [
    steps(call(), call("b"), result()),
    steps(call(), result(), result()),
    steps(call(), result(), result("b")),
]

RULES = {
    "interactions": [
        # "What's new in Gemini 3.5 Flash": one result for each call, with its id and name.
        (
            "tool_call_unanswered",
            DISPUTED[0],
            steps(call(), call("b"), result("b"), result()),
            "b.",
        ),
        ("tool_result_duplicated", DISPUTED[1], ANSWERED, "a again"),
        ("tool_result_orphaned", DISPUTED[2], ANSWERED, "no open call"),
        ("tool_name_invalid", signed(THOUGHT, call(), result(name="g")), SIGNED, "Invalid input"),
        # robocurve/inspect-robots#380
        (
            "tool_name_invalid",
            signed(THOUGHT, call(), result(name=None)),
            steps(call(), result(name=None), model="gemini-2.5-flash"),
            "Invalid input received",
        ),
        # evansenter/genai-rs, "Interactions API Gap Tracker"
        ("tool_result_orphaned", steps(result()), ANSWERED, FOLLOWS),
        # googleapis/js-genai#1735 and earendil-works/pi#2172
        ("signature_missing", signed({"type": "thought"}, call(), result()), SIGNED, "input[1]"),
        (
            "signature_missing",
            signed(call(), result()),
            signed(call(), result(), OUTPUT, said()),
            "invalid argument",
        ),
        (
            "signature_missing",
            signed(OUTPUT, THOUGHT, call(), result()),
            signed(OUTPUT, call(signature="skip_thought_signature_validator"), result()),
            "invalid argument",
        ),
        (
            "reasoning_altered",
            signed({**THOUGHT, "signature": SIGNATURE[:40]}, call(), result()),
            SIGNED,
            "Corrupted thought signature.",
        ),
        # The notes of clients that met these words on the live API.
        ("messages_empty", steps(input=[]), steps(input=[text()]), "Request has empty input."),
        ("content_empty", steps(input=""), steps(input=" "), NO_TEXT),
        ("content_empty", steps(said({"type": "text"})), steps(said()), NO_TEXT),
        ("content_empty", returned(text("")), returned(text()), NO_TEXT),
        (
            "content_empty",
            steps({**THOUGHT, "summary": [text("")]}, OUTPUT, said()),
            steps({**THOUGHT, "summary": []}, OUTPUT, said()),
            NO_TEXT,
        ),
        (
            "content_invalid",
            steps(input=[{"role": "user", "content": "hi"}]),
            steps(input=[{"type": "user_input", "content": "hi"}]),
            "use step_list input format instead of turn_list",
        ),
        (
            "content_invalid",
            steps(said({"type": "input_text", "text": "a"})),
            steps(said({"type": "hologram"})),
            "The value 'input_text' is not supported for 'type' at 'input[1].content[0]'",
        ),
        (
            "parameter_unsupported",
            steps(input=[{"role": "user", "parts": [{"text": "hi"}]}]),
            steps(input=text()),
            "Unknown parameter 'parts' at 'input[0]'",
        ),
        (
            "parameters_conflict",
            steps(store=False, background=True),
            steps(store=False, background=False),
            "store must be true",
        ),
        # googleapis/js-genai#1768
        (
            "parameter_unsupported",
            steps(tool_config={}),
            steps(unheard_of={}),
            "Unknown parameter 'tool_config'",
        ),
        # evansenter/genai-rs, "Enum Wire Formats"
        (
            "parameter_unsupported",
            configured("gemini-3.8-flash", thinking_level="minimal"),
            configured(GEMINI_3, thinking_level="minimal"),
            "not supported for this model",
        ),
        # "Moving from generateContent to Interactions", and the API's reference
        ("content_invalid", returned({"row": 1}), returned(), "'type' parameter is required"),
        (
            "content_invalid",
            returned(image(f"data:image/png;base64,{PNG}")),
            returned(image()),
            "corrupt base64",
        ),
        (
            "parameter_invalid",
            returned(image(mime_type="image/svg+xml")),
            returned(image()),
            "The value 'image/svg+xml' is not supported",
        ),
        (
            "parameter_invalid",
            configured(tool_choice="required"),
            configured(tool_choice="validated"),
            "The value 'required' is not supported",
        ),
        (
            "parameter_invalid",
            steps(call(arguments="{}"), result()),
            ANSWERED,
            "input[1].arguments",
        ),
        (
            "parameter_missing",
            steps(call(), result(result=None)),
            steps(call(), result(result={"text": "", "parts": 1})),
            "input[2].result",
        ),
    ]
}
