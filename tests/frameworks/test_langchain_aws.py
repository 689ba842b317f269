"""LangChain on Bedrock's `invoke`, which reads the usage from headers and a stream's last chunk."""

import operator
from functools import reduce

import pytest


@pytest.mark.usefixtures("aws_keys")
def test_chat_bedrock_reports_the_scripted_usage(llmstub):
    from langchain_aws import ChatBedrock

    step = {"reply": "one two", "usage": {"prompt": 70, "completion": 9, "cached": 30}}
    llmstub.load(step, step)
    model = ChatBedrock(model="us.anthropic.claude-sonnet-4-6", region="us-east-1")
    for answer in (model.invoke("hi"), reduce(operator.add, model.stream("hi"))):
        usage = answer.usage_metadata
        assert (answer.text, usage["input_tokens"], usage["output_tokens"]) == ("one two", 70, 9)
        assert usage["input_token_details"]["cache_read"] == 30
