"""`record` and `import` for Bedrock, Vertex AI, Ollama and the legacy Completions."""

from cloud_and_ollama_sdks import CLIENTS, each_client
from helpers import raised_by
from sdks import LOOP, plain_and_streamed

from llmstub import error


@each_client
@plain_and_streamed
def test_a_recording_replays_as_it_was_heard(cli, stub, client, stream):
    upstream = stub(*LOOP, error("rate_limit"), strict=True)
    recorder = cli.serve("--name", "rec", "--upstream", upstream.url, "--quiet", command="record")

    def play(url):
        with CLIENTS[client](url) as sdk:
            said = sdk.loop(stream)
            sdk.say("more")
            return said, str(raised_by(sdk.ask, stream))

    heard = play(recorder.url)
    cli.inline("stop", "--name", "rec")
    assert heard[0][-1].text == "All sunny. ☀️"
    assert "left out" not in (cli.folder / "steps/rec.yaml").read_text()
    assert play(cli.serve("--name", "rec", "--quiet").url) == heard
